"""Matrix products and determinants."""

from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, elementwise, equal, where, widen
from camshaft.compiler.ir.quantised import contract
from camshaft.compiler.ir.sources import full, iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import gather, move_axis, narrow, reshape, squeeze, unsqueeze
from camshaft.compiler.lowering.families.reductions import position_of_extreme
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.dtypes import DType

_LARGEST_DETERMINANT = 32
"""Elimination is written out, with a few launches for each row."""


def product(left: Tensor, right: Tensor, tf32: bool) -> Tensor:
    """NumPy's `left @ right`."""
    if right.rank == 1:
        return squeeze(product(left, unsqueeze(right, [1]), tf32), [-1])
    if left.rank == 1:
        return squeeze(product(unsqueeze(left, [0]), right, tf32), [-2])
    right = move_axis(right, -1, -2)
    if right.rank == 2:
        return contract(left, right, 0, 1, tf32)  # One tall product, rather than a batch of short ones.
    rank = max(left.rank, right.rank)
    left, right = (reshape(t, (1,) * (rank - t.rank) + t.shape) for t in (left, right))
    return contract(left, right, rank - 2, 1, tf32)


@lowers("MatMul")
def mat_mul(node: Node) -> Tensor:
    return product(node[0], node[1], node.allow_tf32)


@lowers("Gemm")
def gemm(node: Node) -> Tensor:
    left = move_axis(node[0], -1, -2) if node.get("transA") and node[0].rank > 1 else node[0]
    right = move_axis(node[1], 0, 1) if node.get("transB") else node[1]
    result, bias = _scaled(product(left, right, node.allow_tf32), node.get("alpha", 1)), node.optional(2)
    return result if bias is None or node.get("beta") == 0 else result + _scaled(bias, node.get("beta", 1))


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return tensor
    return (
        tensor * factor if tensor.dtype.is_float else cast(cast(tensor, DType.FLOAT64) * factor, tensor.dtype)
    )


@lowers("Det")
def determinant(node: Node) -> Tensor:
    """Gaussian elimination with partial pivoting."""
    matrix = widen(node[0])
    require(matrix.rank - 2, "an input of at least two axes")
    side = require_equal(matrix.shape[-2], matrix.shape[-1], "square matrices")
    if not isinstance(side, int) or side > _LARGEST_DETERMINANT:
        raise NoLowering(f"its matrices are dynamic or have more than {_LARGEST_DETERMINANT} rows")
    result = full((*matrix.shape[:-2], 1, 1), 1, matrix.dtype)
    for rest in reversed(range(side)):
        best = position_of_extreme(elementwise("abs", narrow(matrix, -1, 0, 1)), "max", [matrix.rank - 2])
        below = iota((rest, 1), lambda at: at[0] + 1, best.dtype)
        top, others = _rows(matrix, best), _rows(matrix, where(equal(below, best), 0, below))
        pivot = narrow(top, -1, 0, 1)
        result *= where(best > 0, pivot * -1, pivot)
        multiples = narrow(others, -1, 0, 1) / where(equal(pivot, 0), 1, pivot)
        matrix = narrow(others, -1, 1, rest) - multiples * narrow(top, -1, 1, rest)
    return cast(squeeze(result, [-2, -1]), node[0].dtype)


def _rows(matrix: Tensor, numbers: Tensor) -> Tensor:
    return gather(matrix, (*numbers.shape[:-1], matrix.shape[-1]), lambda at: (*at[:-2], numbers, at[-1]))
