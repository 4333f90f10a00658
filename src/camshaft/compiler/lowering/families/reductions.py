"""The Reduce family."""

from camshaft.compiler.ir.compute import mean, reduce
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, from_front, lowers

_COMBINERS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMax": "max", "ReduceMin": "min"}


def _axes(node: Node) -> list[int]:
    if axes := node.ints(1, "axes"):
        return [from_front(axis, node[0].rank) for axis in axes]
    return [] if node.get("noop_with_empty_axes") else list(range(node[0].rank))


@lowers(*_COMBINERS)
def fold(node: Node) -> Tensor:
    return reduce(node[0], _COMBINERS[node.op], _axes(node), node.get("keepdims", 1))


@lowers("ReduceMean")
def reduce_mean(node: Node) -> Tensor:
    return mean(node[0], _axes(node), node.get("keepdims", 1))
