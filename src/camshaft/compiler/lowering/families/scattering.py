"""Operators that write at positions given by a tensor. An update that falls outside is dropped."""

import functools
import math
import operator
from collections.abc import Sequence

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, elementwise, equal, reduce, where, widen
from camshaft.compiler.ir.ordering import scatter
from camshaft.compiler.ir.primitives import axes
from camshaft.compiler.ir.sources import full, iota
from camshaft.compiler.ir.symbolic import NotSymbolic, expression_of
from camshaft.compiler.ir.tensor import Operand, Tensor
from camshaft.compiler.lowering.families.gathering import wrapped
from camshaft.compiler.lowering.families.reductions import positions_along
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, Var, bounds, never_negative, substitute, variables
from camshaft.core.shapes import Coordinates, Shape, volume

_MOST_PAIRS = 1 << 32
"""No atomic multiplies, so a product compares every place with every update."""


@lowers("ScatterElements", "Scatter")
def scatter_elements(node: Node) -> Tensor:
    data, positions, axis = node[0], node[1], node.axis()
    updates = _shaped(node[2], positions.shape)
    require_equal(data.rank, positions.rank, "indices of its data's rank")
    for other in set(range(data.rank)) - {axis}:
        require(
            data.shape[other] - positions.shape[other], "indices no larger than its data on the other axes"
        )
    entries = [iota(positions.shape, operator.itemgetter(other)) for other in range(data.rank)]
    return _updated(data, updates, views.replaced(entries, axis, positions), node.get("reduction", "none"))


@lowers("ScatterND")
def scatter_nd(node: Node) -> Tensor:
    data, tuples = node[0], node[1]
    *outer, length = tuples.shape
    if not isinstance(length, int) or not length:
        raise NoLowering("the last axis of its indices is dynamic or empty")
    require(data.rank - length, "no more indices than its data has axes")
    updates = _shaped(node[2], (*outer, *data.shape[length:]))
    entries = [views.select(tuples, -1, entry) for entry in range(length)]
    return _updated(data, updates, entries, node.get("reduction", "none"))


@lowers("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    source, kernel = node[0], node.get("kernel_shape")
    strides, pads = node.get("strides", [1] * len(kernel)), node.get("pads", [0] * 2 * len(kernel))
    shape = node.sizes(2) or [*source.shape[:2]] + [
        (extent - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axis + len(kernel)]
        for axis, extent in enumerate(source.shape[2:])
    ]
    empty = full([volume(shape)], 0, source.dtype)
    return views.reshape(_updated(empty, source, [_shaped(node[1], source.shape)], "none"), shape)


@lowers("TensorScatter")
def tensor_scatter(node: Node) -> Tensor:
    cache, axis = node[0], node.axis(-2)
    room, length = cache.shape[axis], node[1].shape[axis]
    update = _shaped(node[1], views.replaced(cache.shape, axis, length))
    require(room - length, "an update no longer than its cache")
    starts = views.along(node.optional(2) or full([1], 0, DType.INT64), 0, cache.rank)
    steps = views.along(iota([room], lambda at: at[0]), axis, cache.rank) - starts
    if node.get("mode") == "circular":
        steps = _floor_divided(steps, room)[1]
    written = views.picked_along(update, views.broadcast(steps, cache.shape), axis)
    return where((steps >= 0) & (steps < length), written, cache)


def _shaped(updates: Tensor, shape: Shape) -> Tensor:
    need = "updates that match its indices"
    require_equal(updates.rank, len(shape), need)
    for extent, wanted in zip(updates.shape, shape, strict=True):
        require_equal(extent, wanted, need)
    return views.broadcast(updates, shape)


def _updated(data: Tensor, updates: Tensor, entries: Sequence[Tensor], reduction: str) -> Tensor:
    """`entries` give positions on the first axes of `data`, and have the first axes of `updates`."""
    if 0 in updates.shape + data.shape:
        return data
    if reduction == "none" and (assigned := _with_slice_assigned(data, updates, entries)):
        return assigned
    entries = list(map(wrapped, entries, data.shape))
    match reduction:
        case "none":
            return _overwritten(data, updates, entries)
        case "add" | "max" | "min":
            return _combined(data, updates, entries, reduction)
        case "mul":
            return _multiplied(data, updates, entries)
        case "mean":
            return _averaged(data, updates, entries)
    raise NoLowering(f"its reduction, {reduction!r}, is unknown")


def _trailing(tensor: Tensor, rank: int) -> Tensor:
    """`tensor` as the first axes of one with `rank`."""
    return views.unsqueeze(tensor, range(tensor.rank, rank))


def _combined(data: Tensor, updates: Tensor, entries: Sequence[Tensor], combine: str) -> Tensor:
    positions = [_trailing(entry, updates.rank) for entry in entries]
    return scatter(data, updates, lambda at: (*positions, *at[entries[0].rank :]), combine)


def _overwritten(data: Tensor, updates: Tensor, entries: Sequence[Tensor]) -> Tensor:
    """Each place reads the last update that names it, as on the CPU.

    So the result never varies from run to run, and constant positions leave only a gather.
    """
    outer, indexed = entries[0].shape, len(entries)
    numbers = positions_along(outer, range(len(outer)))
    last = _trailing(
        _combined(full(data.shape[:indexed], -1, numbers.dtype), numbers, entries, "max"), data.rank
    )
    listed = views.reshape(updates, (volume(outer), *data.shape[indexed:]))
    return where(last >= 0, views.gather(listed, data.shape, lambda at: (last, *at[indexed:])), data)


def _with_slice_assigned(data: Tensor, updates: Tensor, entries: Sequence[Tensor]) -> Tensor | None:
    """`data[a:b, c, d:e:f] = updates`, by addressing alone, if that is what the entries spell."""
    outer = axes(entries[0].shape)
    try:
        places = [expression_of(entry, outer) for entry in entries]
    except NotSymbolic:
        return None
    slices: list[tuple[Dim, Dim, int]] = []
    for place, extent in zip(places, data.shape, strict=False):
        along = next((axis for axis in outer if axis in variables(place)), 0)
        start, second = (
            substitute(place, {along: n}) if isinstance(along, Var) else place + n for n in (0, 1)
        )
        step = second - start
        if not isinstance(step, int) or step < 1 or place != start + step * along:
            return None
        if not never_negative(start) and not never_negative(-1 - place):
            return None
        slices.append((along, start if never_negative(start) else start + extent, step))
    used = [along for along, _, _ in slices if isinstance(along, Var)]
    if len(used) != len(set(used)) or set(used) != {axis for axis in outer if isinstance(axis, Var)}:
        return None

    def origin(at: Coordinates) -> Coordinates:
        found = {
            along: (value - start) // step for value, (along, start, step) in zip(at, slices, strict=False)
        }
        return (*(found[axis] if isinstance(axis, Var) else 0 for axis in outer), *at[len(slices) :])

    def is_hit(at: Coordinates) -> list[Dim]:
        misses = [
            (value - start) % step if isinstance(along, Var) else value - start
            for value, (along, start, step) in zip(at, slices, strict=False)
        ]
        return [sign * miss for miss in misses for sign in (1, -1)]

    inside, values = (
        views.view(tensor, data.shape, origin, fill=0, where=is_hit)
        for tensor in (full(updates.shape, True, DType.BOOL), updates)
    )
    return where(inside, values, data)


def _multiplied(data: Tensor, updates: Tensor, entries: Sequence[Tensor]) -> Tensor:
    count, indexed = volume(entries[0].shape), len(entries)
    if bounds(volume(data.shape) * count)[1] > _MOST_PAIRS:
        raise NoLowering("it has too many updates to multiply")
    matches = (
        equal(views.along(entry, 0, data.rank + 1), iota(data.shape, operator.itemgetter(axis)))
        for axis, entry in enumerate(entries)
    )
    listed = views.reshape(widen(updates), (count, *[1] * indexed, *data.shape[indexed:]))
    product = reduce(where(functools.reduce(operator.and_, matches), listed, 1), "mul", [0], keep=False)
    return data & product if data.dtype is DType.BOOL else cast(widen(data) * product, data.dtype)


def _averaged(data: Tensor, updates: Tensor, entries: Sequence[Tensor]) -> Tensor:
    """The mean of each element and its updates, with no sum that can overflow. Integers round down."""
    dtype = DType.FLOAT64 if data.dtype.is_float else DType.INT64
    ones = (full(shape, 1, dtype) for shape in (data.shape[: len(entries)], entries[0].shape))
    counts = _trailing(_combined(next(ones), next(ones), entries, "add"), data.rank)

    def total(function: str, operand: int | float) -> Tensor:
        wide = data.dtype if data.dtype is DType.UINT64 else dtype
        base, terms = (cast(elementwise(function, cast(t, wide), operand), dtype) for t in (data, updates))
        return _combined(base, terms, entries, "add")

    if data.dtype.is_float:
        mean = total("mul", 1) / counts
        if data.dtype is dtype:
            mean = where(elementwise("abs", mean) < math.inf, mean, total("mul", 2.0**-32) / counts * 2.0**32)
        return cast(mean, data.dtype)
    high, rest = _floor_divided(total("shift_right", 32), counts)
    return cast(high * (1 << 32) + (rest * (1 << 32) + total("and", (1 << 32) - 1)) / counts, data.dtype)


def _floor_divided(value: Tensor, divisor: Operand) -> tuple[Tensor, Tensor]:
    """Python's `divmod`, for a positive divisor."""
    quotient, rest = value / divisor, elementwise("fmod", value, divisor)
    return where(rest < 0, quotient - 1, quotient), where(rest < 0, rest + divisor, rest)
