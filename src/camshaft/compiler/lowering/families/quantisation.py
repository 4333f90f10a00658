"""Quantising, dequantising, and products of quantised integers, which are summed exactly in 32 bits."""

import numpy as np
import onnx_ir as ir

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import (
    cast,
    clip,
    elementwise,
    equal,
    maximum,
    minimum,
    reduce,
    reinterpret,
    where,
    widen,
)
from camshaft.compiler.ir.primitives import Literal, Map, MatMul, View
from camshaft.compiler.ir.quantised import centred, dequantised, loaded
from camshaft.compiler.ir.sources import full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, move_axis, replaced, reshape, view
from camshaft.compiler.lowering.families.casts import converted
from camshaft.compiler.lowering.families.convolution import convolve, with_bias
from camshaft.compiler.lowering.families.linear import product
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.compiler.lowering.windows import slides_of, windows
from camshaft.core.dtypes import DType
from camshaft.core.index import ceil_div
from camshaft.core.shapes import volume

_WHOLE_NUMBERS_ONLY = 1.5 * 2**23
"""Adding this to a small FP32 rounds it to even, and leaves that integer in the low bits."""
_LONGEST_EPILOGUE = 24


def _type_in(node: Node, attribute: str, default: DType) -> DType:
    return DType.of(ir.DataType(node.get(attribute)).numpy()) if node.get(attribute) else default


def _for_each_element(node: Node, values: Tensor) -> Tensor:
    """A scale or a zero point, be it for the tensor, an axis or blocks, shaped to broadcast."""
    if volume(values.shape) == 1:
        return reshape(values, ())
    shape, axis, block = node[0].shape, node.axis(1), node.get("block_size")
    if not block:
        return along(values, axis, len(shape))
    require_equal(values.rank, len(shape), "a scale for each block")
    for given, wanted in zip(values.shape, replaced(shape, axis, ceil_div(shape[axis], block)), strict=True):
        require_equal(given, wanted, "a scale for each block")
    return view(values, shape, lambda at: replaced(at, axis, at[axis] // block))


def _zero_point(node: Node, position: int, dtype: DType = DType.UINT8) -> Tensor:
    return node.optional(position) or full((), 0, dtype)


def _quantised(steps: Tensor, zero: Tensor) -> Tensor:
    """Rounded to even, moved by `zero`, and saturated to its type."""
    limits = np.iinfo(zero.dtype.numpy)
    if zero.dtype.itemsize <= 2 and steps.dtype.arithmetic is DType.FLOAT32:
        # Conversions run at a quarter of the rate of additions, and would bound an 8-bit kernel.
        shift = cast(zero, DType.FLOAT32)
        rounded = clip(widen(steps), limits.min - shift, limits.max - shift) + _WHOLE_NUMBERS_ONLY
        return cast(reinterpret(rounded, DType.INT32) + cast(zero, DType.INT32), zero.dtype)
    steps = elementwise("round", cast(steps, DType.FLOAT64))
    return cast(clip(steps + cast(zero, steps.dtype), limits.min, limits.max), zero.dtype)


def _requantised_quickly(values: Tensor, scale: float, zero: Tensor) -> Tensor:
    """`_quantised(values / scale, zero)`, but for ties, in two instructions that include any ReLU."""
    assert isinstance(zero.op, Literal)
    limits = np.iinfo(zero.dtype.numpy)
    low, high = limits.min - zero.op.value, limits.max - zero.op.value
    match values.op, [source.op for source in values.inputs]:
        case Map("max"), [_, Literal(0)] if high > 0:
            values, low = values.inputs[0], 0
    share = widen(values) * loaded(full((), 1 / scale / (high - low), DType.FLOAT32), values)
    share = elementwise("saturate", share - low / (high - low) if low else share)
    rounded = share * (high - low) + (_WHOLE_NUMBERS_ONLY + low + zero.op.value)
    return cast(reinterpret(rounded, DType.INT32), zero.dtype)


def _follows_a_product(tensor: Tensor) -> bool:
    """Whether it is in a product's epilogue, where the order of a sum has decided its last bit."""
    for _ in range(_LONGEST_EPILOGUE):
        if not isinstance(tensor.op, Map | View):
            break
        tensor = max(tensor.inputs, key=lambda source: (source.known, source.op != Map("dequantise")))
    return isinstance(tensor.op, MatMul)


@lowers("QuantizeLinear")
def quantize_linear(node: Node) -> Tensor:
    zero = _zero_point(node, 2, _type_in(node, "output_dtype", DType.UINT8))
    scale, zero = _for_each_element(node, node[1]), _for_each_element(node, zero)
    # Opset 23 is the first to say in what type to divide.
    precision = _type_in(node, "precision", scale.dtype if node.opset >= 23 else DType.FLOAT32)
    precision = precision if precision.is_float else DType.FLOAT64
    steps = cast(widen(cast(node[0], precision)) / loaded(widen(cast(scale, precision)), node[0]), precision)
    match precision, scale.op, zero.op:
        case DType.FLOAT32, Literal(step), Literal() if step > 0 and _follows_a_product(node[0]):
            if zero.dtype in (DType.INT8, DType.UINT8):
                return _requantised_quickly(node[0], step, zero)
            steps = widen(node[0]) * loaded(full((), 1 / step, DType.FLOAT32), node[0])
    if zero.dtype.is_integer:
        return _quantised(steps, zero)
    return converted(node, steps if zero.op == Literal(0) else steps + cast(zero, steps.dtype), zero.dtype)


@lowers("DequantizeLinear")
def dequantize_linear(node: Node) -> Tensor:
    scale, zero = _for_each_element(node, node[1]), _for_each_element(node, _zero_point(node, 2))
    return cast(dequantised(node[0], zero, scale), _type_in(node, "output_dtype", scale.dtype))


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> list[Tensor]:
    values, axes = node[0], range(node[0].rank)
    low = minimum(reduce(values, "min", axes, keep=False), 0)
    high = maximum(reduce(values, "max", axes, keep=False), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = _quantised(0 - low / scale, full((), 0, DType.UINT8))
    return [_quantised(values / scale, zero), scale, zero]


def _on_axis(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector has an entry for each element of `axis`. Any other shape broadcasts as it is."""
    if values.rank != 1:
        return values
    return reshape(values, ()) if values.shape == (1,) else along(values, axis, rank)


def _matrix_product(left: Tensor, left_zero: Tensor, right: Tensor, right_zero: Tensor) -> Tensor:
    return product(centred(left, _on_axis(left_zero, 0, 2)), centred(right, right_zero), tf32=False)


def _convolution(node: Node, image_zero: Tensor, weights: Tensor, weights_zero: Tensor) -> Tensor:
    image, groups = centred(node[0], image_zero), node.get("group", 1)
    require_equal(image.shape[1], weights.shape[1] * groups, "as many input channels as its weights have")
    filters = move_axis(centred(weights, _on_axis(weights_zero, 0, weights.rank)), 1, -1)
    patches = windows(image, slides_of(node, image.shape[2:], weights.shape[2:]), fill=0)
    return convolve(patches, filters, groups, tf32=False)


def _requantised(node: Node, sums: Tensor, left_scale: Tensor, right_scale: Tensor) -> Tensor:
    factor = widen(left_scale) * widen(right_scale) / widen(reshape(node[6], ()))
    return _quantised(cast(sums, factor.dtype) * factor, reshape(node[7], ()))


@lowers("MatMulInteger")
def mat_mul_integer(node: Node) -> Tensor:
    return _matrix_product(node[0], _zero_point(node, 2), node[1], _zero_point(node, 3))


@lowers("ConvInteger")
def conv_integer(node: Node) -> Tensor:
    return _convolution(node, _zero_point(node, 2), node[1], _zero_point(node, 3))


@lowers("QLinearMatMul")
def q_linear_mat_mul(node: Node) -> Tensor:
    sums = _matrix_product(node[0], node[2], node[3], node[5])
    return _requantised(node, sums, _on_axis(node[1], 0, 2), node[4])


@lowers("QLinearConv")
def q_linear_conv(node: Node) -> Tensor:
    sums = with_bias(_convolution(node, node[2], node[3], node[5]), node.optional(8))
    return _requantised(node, sums, node[1], _on_axis(node[4], 1, sums.rank))
