"""Operators that read at positions given by a tensor."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import is_speculating, require, require_equal
from camshaft.compiler.ir.compute import cast, where
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.sources import iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim


def wrapped(positions: Tensor, extent: Dim) -> Tensor:
    """Positions counted from the start, where negative ones counted back from `extent`."""
    positions = cast(positions, DType.INT64)
    return where(positions < 0, positions + extent, positions)


@lowers("Gather")
def gather(node: Node) -> Tensor:
    source, positions, axis = node[0], node[1], node.axis()
    extent, end = source.shape[axis], axis + positions.rank
    shape = source.shape[:axis] + positions.shape + source.shape[axis + 1 :]
    if (
        isinstance(positions.op, Literal)
        and 0 not in shape
        and (isinstance(extent, int) or not is_speculating())
    ):
        position = int(positions.op.value)
        require(extent + position if position < 0 else extent - 1 - position, f"position {position} to exist")
        return views.view(
            source, shape, lambda at: (*at[:axis], position + extent * (position < 0), *at[end:])
        )
    positions = views.reshape(wrapped(positions, extent), positions.shape + (1,) * (len(shape) - end))
    return views.gather(source, shape, lambda at: (*at[:axis], positions, *at[end:]))


@lowers("GatherElements")
def gather_elements(node: Node) -> Tensor:
    source, positions, axis = node[0], node[1], node.axis()
    require_equal(source.rank, positions.rank, "indices of its data's rank")
    for other in set(range(source.rank)) - {axis}:
        require(
            source.shape[other] - positions.shape[other], "indices no larger than its data on the other axes"
        )
    return views.picked_along(source, wrapped(positions, source.shape[axis]), axis)


@lowers("GatherND")
def gather_nd(node: Node) -> Tensor:
    source, tuples, batch_axes = node[0], node[1], node.get("batch_dims", 0)
    *outer, length = tuples.shape
    if not isinstance(length, int):
        raise NoLowering("the last axis of its indices is dynamic")
    require(source.rank - batch_axes - length, "no more indices than its data has axes")
    for axis in range(batch_axes):
        require_equal(source.shape[axis], outer[axis], "inputs that agree on the batch axes")
    inner = source.shape[batch_axes + length :]
    entries = [
        views.reshape(
            wrapped(views.select(tuples, -1, entry), source.shape[batch_axes + entry]),
            (*outer, *[1] * len(inner)),
        )
        for entry in range(length)
    ]
    return views.gather(source, (*outer, *inner), lambda at: (*at[:batch_axes], *entries, *at[len(outer) :]))


@lowers("ReverseSequence")
def reverse_sequence(node: Node) -> Tensor:
    source = node[0]
    batch_axis = from_front(node.get("batch_axis", 1), source.rank)
    time_axis = from_front(node.get("time_axis", 0), source.rank)
    lengths, times = (
        views.along(node[1], batch_axis, source.rank),
        iota(source.shape, lambda at: at[time_axis]),
    )
    return views.picked_along(source, where(times < lengths, lengths - 1 - times, times), time_axis)
