"""What the primitives mean, in NumPy. It folds constants, and is the first oracle in tests."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.scalar import FUNCTIONS, converted, identity_of
from camshaft.compiler.ir.tensor import Tallies, Tensor, in_dependency_order
from camshaft.core import index
from camshaft.core.dtypes import Array
from camshaft.core.index import Dim, Var
from camshaft.core.shapes import Shape, Sizes, concrete, flatten


def evaluate(
    results: Iterable[Tensor], inputs: Mapping[str, Array], sizes: Sizes, tallies: Tallies | None = None
) -> list[Array]:
    """The value of each result. As in a kernel, half types are rounded only by casts and at the end."""
    results, sizes = list(results), dict(sizes)
    ordered = in_dependency_order(results, tallies=tallies)
    uses_left = Counter([*results, *(source for tensor in ordered for source in tensor.inputs)])
    values: dict[Tensor, Array] = {}
    with np.errstate(all="ignore"):
        for tensor in ordered:
            if isinstance(tensor.op, p.Input):
                value = inputs[tensor.op.name]
            else:
                value = _compute(tensor.op, tensor, [values[source] for source in tensor.inputs], sizes)
            values[tensor] = np.broadcast_to(value, concrete(tensor.shape, sizes))
            sizes |= {count: int(value) for count, tally in (tallies or {}).items() if tally is tensor}
            for source in tensor.inputs:
                uses_left[source] -= 1
                if not uses_left[source]:
                    del values[source]
        return [np.asarray(values[result], result.dtype.numpy, order="C") for result in results]


def _widened(tensor: Tensor, values: list[Array]) -> list[Array]:
    return [
        np.asarray(v, source.dtype.arithmetic.numpy) for source, v in zip(tensor.inputs, values, strict=True)
    ]


def _grid(shape: Shape, sizes: Sizes) -> dict[Var, Any]:
    """The symbols' values, and each axis variable as a range that broadcasts against the others."""
    ranges = np.indices(concrete(shape, sizes), sparse=True)
    pairs = zip(p.axes(shape), ranges, strict=True)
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
    return np.asarray(index.evaluate(op.value, _grid(tensor.shape, sizes))).astype(tensor.dtype.numpy)


@_compute.register
def _extents(op: p.Extents, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    return np.array(concrete(op.values, sizes), tensor.dtype.numpy).reshape(concrete(tensor.shape, sizes))


@_compute.register
def _map(op: p.Map, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    if op.function == "cast":
        return converted(values[0], tensor.dtype)
    return FUNCTIONS[op.function].numpy(*_widened(tensor, values))


@_compute.register
def _view(op: p.View, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    (source,), grid = values, _grid(tensor.shape, sizes)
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
    if steps or not source.size or 0 in concrete(tensor.shape, sizes):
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
    grid = _grid(tensor.shape, sizes)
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
    if tensor.dtype.is_integer:  # Doubles hold such sums exactly, and only they have a fast product.
        left, right = left.astype(np.float64), right.astype(np.float64)
    sums = (left @ right.swapaxes(1, 2)).astype(tensor.dtype.arithmetic.numpy, copy=False)
    return sums.reshape(concrete(tensor.shape, sizes))


@_compute.register
def _attention(op: p.Attention, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    scores, columns = _widened(tensor, values)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)
    return (np.nan_to_num(weights) if op.empty_rows_are_zero else weights) @ columns.swapaxes(-1, -2)


@_compute.register
def _scan(op: p.Scan, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    (source,) = _widened(tensor, values)
    combine: Any = FUNCTIONS[op.combine].numpy
    return combine.accumulate(source, op.axis, dtype=source.dtype)


@_compute.register
def _scatter(op: p.Scatter, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    result, updates, *found = _widened(tensor, values)
    grid, kept = _grid(tensor.inputs[1].shape, sizes), np.ones(updates.shape, bool)
    for name, extent, positions in zip(p.lookups(op.extents), op.extents, found, strict=True):
        kept &= (positions >= 0) & (positions < index.evaluate(extent, sizes))
        grid |= {name: positions.astype(np.int64)} if isinstance(name, Var) else {}
    places = np.broadcast_to(index.evaluate(flatten(op.index, tensor.shape), grid), kept.shape)[kept]
    flat = result.flatten()
    if op.combine is None:
        flat[places] = updates[kept]
    else:
        combine: Any = FUNCTIONS[op.combine].numpy
        combine.at(flat, places, updates[kept])
    return flat.reshape(result.shape)


@_compute.register
def _largest(op: p.Select | p.Sort, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    def largest(keys: Array) -> Array:
        order = np.argsort(~keys)[..., : op.kept]
        return np.take_along_axis(keys, order if isinstance(op, p.Sort) else np.sort(order), -1)

    (source,) = values
    spans = np.split(source, range(op.span, source.shape[-1], op.span), -1)
    return np.concatenate([largest(keys) for keys in spans], -1)


@_compute.register
def _suppress(op: p.Suppress, tensor: Tensor, values: list[Array], sizes: Sizes) -> Any:
    all_scores, all_corners, limit = _widened(tensor, values)
    result = np.full(concrete(tensor.shape, sizes), -1, tensor.dtype.numpy)
    for kept, scores, corners in zip(result, all_scores, all_corners, strict=True):
        lows, highs = corners[:, :2], corners[:, 2:]
        areas, left = (highs - lows).prod(-1), scores > -np.inf
        for place in range(len(kept)):
            if not left.any():
                break
            best = kept[place] = np.where(left, scores, -np.inf).argmax()
            shared = np.maximum(np.minimum(highs, highs[best]) - np.maximum(lows, lows[best]), 0).prod(-1)
            left &= ~(shared / (areas + areas[best] - shared) > limit)
            left[best] = False
    return result
