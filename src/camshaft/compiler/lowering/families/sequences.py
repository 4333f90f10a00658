"""Sequences whose length is known at build time, which become so many separate tensors."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.sources import extents
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, NoLowering, Value, lowers
from camshaft.core.index import Dim, total


def _position(node: Node, operand: int, default: int, last: int) -> int:
    length = len(node.sequence(0))
    (position,) = node.ints(operand) or [default]
    position += length * (position < 0)
    require(min(position, last - position), "a position inside its sequence")
    return position


@lowers("SequenceEmpty", "SequenceConstruct")
def construct(node: Node) -> list[Value]:
    return [tuple(node.tensors)]


@lowers("SequenceLength")
def length(node: Node) -> Tensor:
    return extents([len(node.sequence(0))], ())


@lowers("SequenceAt")
def element_at(node: Node) -> Tensor:
    return node.sequence(0)[_position(node, 1, 0, len(node.sequence(0)) - 1)]


@lowers("SequenceInsert")
def insert(node: Node) -> list[Value]:
    items = node.sequence(0)
    position = _position(node, 2, len(items), len(items))
    return [(*items[:position], node[1], *items[position:])]


@lowers("SequenceErase")
def erase(node: Node) -> list[Value]:
    items = node.sequence(0)
    position = _position(node, 1, -1, len(items) - 1)
    return [(*items[:position], *items[position + 1 :])]


@lowers("ConcatFromSequence")
def concat(node: Node) -> Tensor:
    items, axis = node.sequence(0), node.get("axis")
    require(len(items) - 1, "a sequence that is not empty")
    return views.concat(
        [views.unsqueeze(item, [axis]) if node.get("new_axis") else item for item in items], axis
    )


@lowers("SplitToSequence")
def split(node: Node) -> list[Value]:
    source, axis, given = node[0], node.axis(), node.optional(1)
    extent = source.shape[axis]
    lengths: list[Dim] = node.sizes(1) or [1]
    if given is None or given.rank == 0:
        if not isinstance(extent, int) or not isinstance(chunk := lengths[0], int):
            raise NoLowering("the length of its sequence depends on a size")
        lengths = [min(chunk, extent - start) for start in range(0, extent, chunk)]
    require_equal(total(lengths), extent, "parts that add up to its axis")
    parts = (views.narrow(source, axis, total(lengths[:part]), size) for part, size in enumerate(lengths))
    keeps_axis = given is not None or node.get("keepdims", 1)
    return [tuple(part if keeps_axis else views.squeeze(part, [axis]) for part in parts)]
