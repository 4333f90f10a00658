"""Softmax and its relatives."""

from collections.abc import Sequence

from camshaft.compiler.ir.compute import cast, elementwise, equal, reduce, where, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.families.reductions import position_of_extreme, positions_along
from camshaft.compiler.lowering.registry import Node, lowers


def softmax(source: Tensor, axes: Sequence[int]) -> Tensor:
    weights = elementwise("exp", _below_peak(source, axes))
    return cast(weights * (1 / reduce(weights, "add", axes)), source.dtype)


def log_softmax(source: Tensor, axes: Sequence[int]) -> Tensor:
    """A peak's weight of 1 is kept out of the sum, where it would swamp a confident row's remainder."""
    shifted = _below_peak(source, axes)
    is_peak = equal(shifted, 0)
    remainder = reduce(where(is_peak, 0, elementwise("exp", shifted)), "add", axes)
    other_peaks = reduce(cast(is_peak, shifted.dtype), "add", axes) - 1
    return cast(shifted - elementwise("log1p", remainder + other_peaks), source.dtype)


def _below_peak(source: Tensor, axes: Sequence[int]) -> Tensor:
    scores = widen(source)
    return scores - reduce(scores, "max", axes)


def _axes(node: Node) -> Sequence[int]:
    # Before opset 13 the axis began a block of axes that were normalised together.
    return [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)


@lowers("Softmax", "LogSoftmax")
def softmax_node(node: Node) -> Tensor:
    return (softmax if node.op == "Softmax" else log_softmax)(node[0], _axes(node))


@lowers("Hardmax")
def hardmax(node: Node) -> Tensor:
    source, axes = node[0], _axes(node)
    winners = equal(positions_along(source.shape, axes), position_of_extreme(source, "max", axes))
    return cast(winners, source.dtype)
