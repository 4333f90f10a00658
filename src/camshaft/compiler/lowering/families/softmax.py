"""Softmax and its relatives."""

from collections.abc import Sequence

from camshaft.compiler.ir.compute import cast, elementwise, equal, reduce, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.families.reductions import position_of_extreme, positions_along
from camshaft.compiler.lowering.registry import Node, lowers


def softmax(source: Tensor, axes: Sequence[int], log: bool = False) -> Tensor:
    scores = widen(source)
    shifted = scores - reduce(scores, "max", axes)
    weights = elementwise("exp", shifted)
    total = reduce(weights, "add", axes)
    return cast(shifted - elementwise("log", total) if log else weights * (1 / total), source.dtype)


def _axes(node: Node) -> Sequence[int]:
    # Before opset 13 the axis began a block of axes that were normalised together.
    return [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)


@lowers("Softmax", "LogSoftmax")
def softmax_node(node: Node) -> Tensor:
    return softmax(node[0], _axes(node), log=node.op == "LogSoftmax")


@lowers("Hardmax")
def hardmax(node: Node) -> Tensor:
    source, axes = node[0], _axes(node)
    winners = equal(positions_along(source.shape, axes), position_of_extreme(source, "max", axes))
    return cast(winners, source.dtype)
