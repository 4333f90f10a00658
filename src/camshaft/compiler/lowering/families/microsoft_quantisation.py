"""ONNX Runtime's own quantised operators. Each is a standard one between two roundings."""

import dataclasses
from collections.abc import Sequence

from camshaft.compiler.ir.compute import cast
from camshaft.compiler.ir.quantised import dequantised
from camshaft.compiler.ir.sources import full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, move_axis, reshape
from camshaft.compiler.lowering.families.quantisation import dequantize_linear, quantize_linear
from camshaft.compiler.lowering.registry import LOWERINGS, Node, lowers
from camshaft.core.dtypes import DType

_DOMAIN = "com.microsoft"

lowers("QuantizeLinear", domain=_DOMAIN)(quantize_linear)
lowers("DequantizeLinear", domain=_DOMAIN)(dequantize_linear)


def _expanded(node: Node, position: int, axis: int = 0) -> Tensor:
    """The operand at `position`, whose scale and zero point follow it."""
    values = node[position]
    settings = (node.optional(position + 2) or full((), 0, values.dtype), node[position + 1])
    return dequantised(
        values,
        *(along(s, axis, values.rank) if s.shape not in ((), (1,)) else reshape(s, ()) for s in settings),
    )


def _in_floats(node: Node, op: str, operands: Sequence[Tensor], opset: int = 13) -> Tensor:
    result = LOWERINGS["", op](dataclasses.replace(node, op=op, opset=opset, inputs=tuple(operands)))
    first = result if isinstance(result, Tensor) else result[0]
    assert isinstance(first, Tensor)
    return first


def _rounded(node: Node, values: Tensor, position: int, dtype: DType) -> Tensor:
    zero = node.optional(position + 1) or full((), 0, dtype)
    return quantize_linear(dataclasses.replace(node, inputs=(values, node[position], zero), attributes={}))


@lowers("QLinearAdd", "QLinearMul", domain=_DOMAIN)
def binary(node: Node) -> Tensor:
    result = _in_floats(node, node.op.removeprefix("QLinear"), [_expanded(node, 0), _expanded(node, 3)])
    return _rounded(node, result, 6, node[0].dtype)


@lowers("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", domain=_DOMAIN)
@lowers("QLinearAveragePool", "QLinearGlobalAveragePool", domain=_DOMAIN)
def unary(node: Node) -> Tensor:
    source, channels_last = _expanded(node, 0), node.get("channels_last")
    source = move_axis(source, -1, 1) if channels_last else source
    result = _in_floats(node, node.op.removeprefix("QLinear"), [source], node.get("opset", 13))
    return _rounded(node, move_axis(result, 1, -1) if channels_last else result, 3, node[0].dtype)


@lowers("QLinearConcat", domain=_DOMAIN)
def concat(node: Node) -> Tensor:
    pieces = [_expanded(node, position) for position in range(2, len(node.inputs), 3)]
    return _rounded(node, _in_floats(node, "Concat", pieces), 0, node[2].dtype)


@lowers("QGemm", domain=_DOMAIN)
def gemm(node: Node) -> Tensor:
    result = _in_floats(
        node, "Gemm", [_expanded(node, 0), _expanded(node, 3, 0 if node.get("transB") else 1)]
    )
    if (bias := node.optional(6)) is not None:
        result += cast(bias, DType.FLOAT32) * (node[1] * node[4] * node.get("alpha", 1.0))
    return result if node.optional(7) is None else _rounded(node, result, 7, node[0].dtype)
