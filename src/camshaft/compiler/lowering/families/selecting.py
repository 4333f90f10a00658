"""Operators that pick elements by their values. How many there are may be a count on the device."""

import functools
import math
import operator

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import count_of, require, require_equal
from camshaft.compiler.ir.compute import cast, equal, logical_not, maximum, minimum, where, widen
from camshaft.compiler.ir.ordering import (
    largest_positions,
    scan,
    scatter,
    sort_keys,
    suppress,
    true_positions,
)
from camshaft.compiler.ir.sources import full, iota
from camshaft.compiler.ir.symbolic import NotSymbolic, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core import index
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds
from camshaft.core.shapes import Shape, volume

_MOST_COLUMNS = 16
"""Of the slices that Unique compares. Each takes a sort."""


def _countable(length: Dim) -> Dim:
    if bounds(length)[1] >= 2**31:
        raise NoLowering("it picks among 2^31 elements or more")
    return length


def _flat(source: Tensor) -> Tensor:
    return views.reshape(source, [_countable(volume(source.shape))])


def _taken(source: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    """The slices of `axis` at a vector of positions."""
    shape, spread = (
        views.replaced(source.shape, axis, positions.shape[0]),
        views.along(positions, axis, source.rank),
    )
    return views.gather(source, shape, lambda at: (*at[:axis], spread, *at[axis + 1 :]))


def _coordinates(flat: Tensor, shape: Shape) -> list[Tensor]:
    """Row-major positions as a tensor for each axis."""
    found: list[Tensor] = []
    for extent in reversed(shape[1:]):
        above = flat / index.maximum(extent, 1)
        flat, found = above, [flat - above * extent, *found]
    return [flat, *found]


def _stacked(vectors: list[Tensor], axis: int) -> Tensor:
    return views.concat([views.unsqueeze(cast(vector, DType.INT64), [axis]) for vector in vectors], axis)


@lowers("TopK")
def top_k(node: Node) -> list[Tensor]:
    axis = node.axis(-1)
    source = views.move_axis(node[0], axis, -1)
    counts = _wanted(node, source.shape[-1])
    require_equal(len(counts), 1, "one value of k")
    require(counts[0], "a k that is not negative")
    require(_countable(source.shape[-1]) - counts[0], "at least k elements")
    # A condition on counts is checked only after the run, which must be safe until then.
    count = (
        index.clamp(counts[0], 0, source.shape[-1]) if index.counts_in((*counts, source.shape)) else counts[0]
    )
    positions = largest_positions(sort_keys(source, node.get("largest", 1)), count)
    results = views.picked_along(source, positions, -1), cast(positions, DType.INT64)
    return [views.move_axis(result, -1, axis) for result in results]


def _wanted(node: Node, length: Dim) -> list[Dim]:
    k = node.optional(1)
    if k is None or k.known is not Known.FROM_DATA:
        return node.sizes(1, "k") or []
    # Every k that is out of range is counted as one too many, which the run then reports.
    k = views.reshape(k, ())
    return [count_of(cast(where((k < 0) | (k > length), length + 1, k), DType.INT32), _countable(length) + 1)]


@lowers("NonZero")
def non_zero(node: Node) -> Tensor:
    source = node[0]
    return _stacked(_coordinates(true_positions(cast(_flat(source), DType.BOOL)), source.shape), 0)


@lowers("Compress")
def compress(node: Node) -> Tensor:
    source, axis = (node[0], node.axis()) if "axis" in node.attributes else (_flat(node[0]), 0)
    flags = _flat(node[1])
    flags = views.narrow(flags, 0, 0, index.minimum(flags.shape[0], source.shape[axis]))
    return _taken(source, true_positions(flags), axis)


@lowers("Unique")
def unique(node: Node) -> list[Tensor]:
    source, axis = (node[0], node.axis()) if "axis" in node.attributes else (_flat(node[0]), 0)
    length, width = _countable(source.shape[axis]), volume(views.replaced(source.shape, axis, 1))
    if not isinstance(width, int) or not 0 < width <= _MOST_COLUMNS:
        raise NoLowering(f"its slices do not have a fixed size of 1 to {_MOST_COLUMNS} elements")
    rows = views.reshape(views.move_axis(source, axis, 0), (length, width))
    columns = (views.select(rows, 1, column) for column in range(width))
    keys = [key for column in columns for key in sort_keys(column, largest_first=False)]
    order, steps = largest_positions(keys, length), iota([length], lambda at: at[0], DType.INT32)
    previous = _taken(order, steps - 1)
    repeats = functools.reduce(
        operator.and_, (equal(_taken(key, order), _taken(key, previous)) for key in keys)
    )
    is_new = logical_not(repeats & (steps > 0))

    starts = true_positions(is_new)
    following = iota(starts.shape, lambda at: at[0] + 1, DType.INT32)
    counts = where(following < starts.shape[0], _taken(starts, following), length) - starts
    firsts = _taken(order, starts)
    inverse = _unpermuted(scan(cast(is_new, DType.INT32), "add", 0) - 1, order)
    if not node.get("sorted", 1):
        by_arrival = largest_positions(sort_keys(firsts, largest_first=False), starts.shape[0])
        firsts, counts = _taken(firsts, by_arrival), _taken(counts, by_arrival)
        inverse = _taken(_unpermuted(following - 1, by_arrival), inverse)
    return [
        _taken(source, firsts, axis),
        *(cast(vector, DType.INT64) for vector in (firsts, inverse, counts)),
    ]


def _unpermuted(values: Tensor, order: Tensor) -> Tensor:
    return scatter(full(values.shape, 0, values.dtype), values, lambda at: [order])


@lowers("NonMaxSuppression")
def non_max_suppression(node: Node) -> Tensor:
    require_equal(node[0].rank, 3, "boxes of three axes")
    require_equal(node[1].rank, 3, "scores of three axes")
    corners, (images, classes, boxes) = _corners(node), node[1].shape
    for extent, wanted in zip(node[0].shape, (images, boxes, 4), strict=True):
        require_equal(extent, wanted, "four coordinates for each box that has scores")
    _countable(images * classes * boxes)

    def scalar(position: int, default: float, dtype: DType) -> Tensor:
        return views.reshape(cast(node.optional(position) or full((), default, dtype), dtype), ())

    allowed = scalar(2, 0, DType.INT64)
    try:
        most = index.clamp(sizes_in(allowed)[0], 0, boxes)
    except NotSymbolic:
        most = boxes
    if 0 in (images, classes, most):
        return full((0, 3), 0, DType.INT64)
    scores = views.reshape(widen(node[1]), (images * classes, boxes))
    scores = where(scores > scalar(4, -math.inf, scores.dtype), scores, -math.inf)
    order = largest_positions(sort_keys(scores), boxes)
    spread = views.unsqueeze(order, [-1])
    corners = views.gather(corners, (*order.shape, 4), lambda at: (at[0] // classes, spread, at[2]))
    kept = suppress(views.picked_along(scores, order, 1), corners, scalar(3, 0, corners.dtype), most)

    found = true_positions(_flat((kept >= 0) & (iota(kept.shape, lambda at: at[1]) < allowed)))
    image, label, _ = _coordinates(found, (images, classes, most))
    box = _taken(_flat(views.picked_along(order, kept, 1)), found)
    return _stacked([image, label, box], 1)


def _corners(node: Node) -> Tensor:
    """Each box as its two lows and its two highs."""
    first, second = (views.narrow(widen(node[0]), 2, start, 2) for start in (0, 2))
    if node.get("center_point_box"):
        return views.concat([first - second / 2, first + second / 2], 2)
    return views.concat([minimum(first, second), maximum(first, second)], 2)
