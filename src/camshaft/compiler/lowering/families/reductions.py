"""The Reduce family, ArgMax and ArgMin."""

import math
from collections.abc import Sequence

from camshaft.compiler.ir.assumptions import require
from camshaft.compiler.ir.compute import cast, elementwise, equal, logical_not, mean, reduce, where, widen
from camshaft.compiler.ir.ordering import position_of_largest, sort_keys
from camshaft.compiler.ir.sources import iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import squeeze
from camshaft.compiler.lowering.registry import Node, from_front, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import bounds
from camshaft.core.shapes import Shape, flatten, volume

_COMBINERS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMax": "max", "ReduceMin": "min"}


def _axes(node: Node) -> list[int]:
    if axes := node.ints(1, "axes"):
        return [from_front(axis, node[0].rank) for axis in axes]
    return [] if node.get("noop_with_empty_axes") else list(range(node[0].rank))


def _as_real(source: Tensor) -> Tensor:
    return widen(source) if source.dtype.is_float else cast(source, DType.FLOAT64)


def _finished(node: Node, result: Tensor, axes: Sequence[int]) -> Tensor:
    result = cast(result, node[0].dtype)
    return result if node.get("keepdims", 1) else squeeze(result, axes)


@lowers(*_COMBINERS)
def fold(node: Node) -> Tensor:
    return reduce(node[0], _COMBINERS[node.op], _axes(node), node.get("keepdims", 1))


@lowers("ReduceMean")
def reduce_mean(node: Node) -> Tensor:
    return mean(node[0], _axes(node), node.get("keepdims", 1))


def norm(source: Tensor, order: int, axes: Sequence[int]) -> Tensor:
    """The Lp norm over `axes`, which stay. It is not rounded to a half type."""
    source = widen(source)
    if order == 1:
        return reduce(elementwise("abs", source), "add", axes)
    if order == 2:
        return elementwise("sqrt", reduce(source * source, "add", axes))
    powers = elementwise("pow", elementwise("abs", source), order)
    return elementwise("pow", reduce(powers, "add", axes), 1 / order)


@lowers("ReduceL1", "ReduceL2")
def reduce_norm(node: Node) -> Tensor:
    axes = _axes(node)
    result = norm(node[0], 1, axes) if node.op == "ReduceL1" else norm(_as_real(node[0]), 2, axes)
    return _finished(node, result, axes)


@lowers("ReduceSumSquare")
def reduce_sum_square(node: Node) -> Tensor:
    source, axes = widen(node[0]), _axes(node)
    return _finished(node, reduce(source * source, "add", axes), axes)


@lowers("ReduceLogSum")
def reduce_log_sum(node: Node) -> Tensor:
    axes = _axes(node)
    return _finished(node, elementwise("log", reduce(_as_real(node[0]), "add", axes)), axes)


@lowers("ReduceLogSumExp")
def reduce_log_sum_exp(node: Node) -> Tensor:
    source, axes = _as_real(node[0]), _axes(node)
    peak = reduce(source, "max", axes)
    shift = where(elementwise("abs", peak) < math.inf, peak, 0)
    total = reduce(elementwise("exp", source - shift), "add", axes)
    return _finished(node, elementwise("log", total) + shift, axes)


def positions_along(shape: Shape, axes: Sequence[int]) -> Tensor:
    """Each element's row-major position among `axes`."""
    extents = [shape[axis] for axis in axes]
    dtype = DType.INT32 if bounds(volume(extents))[1] < 2**31 else DType.INT64
    return iota(shape, lambda at: flatten([at[axis] for axis in axes], extents), dtype)


def is_extreme(source: Tensor, combine: str, axes: Sequence[int]) -> Tensor:
    """Where `source` equals its maximum or minimum over `axes`. A NaN is both."""
    source = widen(source)
    found = equal(source, reduce(source, combine, axes))
    return found | logical_not(equal(source, source)) if source.dtype.is_float else found


def _key(source: Tensor, combine: str) -> Tensor:
    """32-bit integers that are largest where `is_extreme` holds."""
    if combine == "min" and source.dtype.is_float:
        return sort_keys(widen(source) * -1)[0]
    return sort_keys(widen(source), largest_first=combine == "max")[0]


def position_of_extreme(source: Tensor, combine: str, axes: Sequence[int], last: bool = False) -> Tensor:
    """Where among `axes`, which stay, the first or the last maximum or minimum lies."""
    positions = positions_along(source.shape, axes)
    if source.dtype.itemsize <= 4 and positions.dtype is DType.INT32:
        return position_of_largest(_key(source, combine), positions, axes, last)
    found = is_extreme(source, combine, axes)
    if last:
        return reduce(where(found, positions, 0), "max", axes)
    return reduce(where(found, positions, volume(source.shape[axis] for axis in axes) - 1), "min", axes)


@lowers("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Tensor:
    source, axis = node[0], node.axis()
    require(source.shape[axis] - 1, "an axis that is not empty")
    combine = "max" if node.op == "ArgMax" else "min"
    result = cast(position_of_extreme(source, combine, [axis], node.get("select_last_index")), DType.INT64)
    return result if node.get("keepdims", 1) else squeeze(result, [axis])
