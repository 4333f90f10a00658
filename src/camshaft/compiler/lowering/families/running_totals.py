"""Cumulative sums and products."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.ordering import scan, shifted
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, from_front, lowers
from camshaft.core.shapes import Coordinates


@lowers("CumSum", "CumProd")
def cumulative(node: Node) -> Tensor:
    source, axes = node[0], node.ints(1) or []
    require_equal(len(axes), 1, "one axis")
    axis, combine = from_front(axes[0], source.rank), "add" if node.op == "CumSum" else "mul"

    def mirrored(at: Coordinates) -> Coordinates:
        return views.replaced(at, axis, source.shape[axis] - 1 - at[axis])

    def directed(tensor: Tensor) -> Tensor:
        return views.view(tensor, tensor.shape, mirrored, inverse=mirrored) if node.get("reverse") else tensor

    terms = shifted(directed(source), axis, combine) if node.get("exclusive") else directed(source)
    return directed(scan(terms, combine, axis))


@lowers("LogCumSumExp")
def log_cumulative_sum_exp(node: Node) -> Tensor:
    return scan(node[0], "logaddexp", node.axis())
