"""What the primitives mean, in NumPy. It folds constants, and is the first oracle in tests."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.scalar import FUNCTIONS, identity_of
from camshaft.compiler.ir.tensor import Tensor, in_dependency_order
from camshaft.core import index
from camshaft.core.dtypes import Array
from camshaft.core.index import Dim, Var
from camshaft.core.shapes import Sizes, concrete, flatten


def evaluate(results: Iterable[Tensor], inputs: Mapping[str, Array], sizes: Sizes) -> list[Array]:
    """The value of each result. As in a kernel, half types are rounded only by casts and at the end."""
    results = list(results)
    ordered = in_dependency_order(results)
    uses_left = Counter([*results, *(source for tensor in ordered for source in tensor.inputs)])
    values: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for tensor in ordered:
            if isinstance(tensor.op, p.Input):
                values[tensor] = inputs[tensor.op.name]
                continue
            value = _compute(tensor.op, tensor, [values[source] for source in tensor.inputs], sizes)
            values[tensor] = np.broadcast_to(value, concrete(tensor.shape, sizes))
            for source in tensor.inputs:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del values[source]
        return [np.asarray(values[result], result.dtype.numpy, order="C") for result in results]


def _widened(tensor: Tensor, values: list[Array]) -> list[Array]:
    return [
        np.asarray(v, source.dtype.arithmetic.numpy) for source, v in zip(tensor.inputs, values, strict=True)
    ]


def _grid(tensor: Tensor, sizes: Sizes) -> dict[Var, Any]:
    """The symbols' values, and each axis variable as a range that broadcasts against the others."""
    ranges = np.indices(concrete(tensor.shape, sizes), sparse=True)
    pairs = zip(p.axes(tensor.shape), ranges, strict=True)
    return {**sizes, **{axis: values for axis, values in pairs if isinstance(axis, Var)}}


@functools.singledispatch
def _compute(op: p.Primitive, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    raise TypeError(f"{type(op).__name__} cannot be evaluated")


@_compute.register
def _constant(op: p.Constant, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return op.array


@_compute.register
def _literal(op: p.Literal, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return np.array(op.value, tensor.dtype.arithmetic.numpy)


@_compute.register
def _iota(op: p.Iota, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return np.asarray(index.evaluate(op.value, _grid(tensor, sizes))).astype(tensor.dtype.numpy)


@_compute.register
def _extents(op: p.Extents, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return np.array(concrete(op.values, sizes), tensor.dtype.numpy).reshape(concrete(tensor.shape, sizes))


@_compute.register
def _map(op: p.Map, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    if op.function == "cast":
        return values[0].astype(tensor.dtype.numpy)
    return FUNCTIONS[op.function].numpy(*_widened(tensor, values))


@_compute.register
def _view(op: p.View, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    (source,), grid = values, _grid(tensor, sizes)
    place = flatten(op.index, tensor.inputs[0].shape)
    if not op.guards and (strided := _as_strided(source, place, tensor, sizes)) is not None:
        return strided
    picked = _take(source, index.evaluate(place, grid))
    for guard in op.guards:
        picked = np.where(index.evaluate(guard, grid) >= 0, picked, np.array(op.fill).astype(source.dtype))
    return picked


def _as_strided(source: Array, place: Dim, tensor: Tensor, sizes: Sizes) -> Array | None:
    """The view without a copy, if it is linear. Repacking weights is mostly this."""
    steps = dict(index.terms(index.substitute(place, sizes)))
    start = steps.pop((), 0)
    strides = [steps.pop((axis,), 0) if isinstance(axis, Var) else 0 for axis in p.axes(tensor.shape)]
    if steps or not source.size:
        return None
    flat = np.ascontiguousarray(source).reshape(-1)[start:]
    byte_strides = [stride * flat.itemsize for stride in strides]
    as_bits = flat.view(f"u{flat.itemsize}")  # as_strided knows only NumPy's own types.
    return np.lib.stride_tricks.as_strided(as_bits, concrete(tensor.shape, sizes), byte_strides).view(
        flat.dtype
    )


def _take(source: Array, places: Any) -> Any:
    return np.take(source, places, mode="clip") if source.size else np.zeros(np.shape(places), source.dtype)


@_compute.register
def _gather(op: p.Gather, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    grid = _grid(tensor, sizes)
    for name, extent, positions in zip(p.lookups(op.extents), op.extents, values[1:], strict=True):
        if isinstance(name, Var):
            grid[name] = np.clip(positions.astype(np.int64), 0, index.evaluate(extent, sizes) - 1)
    return _take(values[0], index.evaluate(flatten(op.index, tensor.inputs[0].shape), grid))


@_compute.register
def _concat(op: p.Concat, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return np.concatenate(_widened(tensor, values), op.axis)


@_compute.register
def _reduce(op: p.Reduce, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    (source,) = _widened(tensor, values)
    combine: Any = FUNCTIONS[op.combine].numpy
    # Row-major order makes NumPy add pairwise along the last axis, whatever view came before.
    source = np.ascontiguousarray(source)
    return combine.reduce(
        source, op.axes, dtype=source.dtype, keepdims=True, initial=identity_of(op.combine, tensor.dtype)
    )


@_compute.register
def _matmul(op: p.MatMul, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    def as_matrices(operand: Array) -> Array:
        depth_from = operand.ndim - op.depth_axes
        groups = (
            operand.shape[: op.batch_axes],
            operand.shape[op.batch_axes : depth_from],
            operand.shape[depth_from:],
        )
        return np.ascontiguousarray(operand).reshape([math.prod(group) for group in groups])

    left, right = map(as_matrices, _widened(tensor, values))
    return (left @ right.swapaxes(1, 2)).reshape(concrete(tensor.shape, sizes))
