"""Matrix products."""

from camshaft.compiler.ir.compute import cast, matmul
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import move_axis, reshape, squeeze, unsqueeze
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.dtypes import DType


def product(left: Tensor, right: Tensor, tf32: bool) -> Tensor:
    """NumPy's `left @ right`."""
    if right.rank == 1:
        return squeeze(product(left, unsqueeze(right, [1]), tf32), [-1])
    if left.rank == 1:
        return squeeze(product(unsqueeze(left, [0]), right, tf32), [-2])
    right = move_axis(right, -1, -2)
    if right.rank == 2:
        return matmul(left, right, 0, 1, tf32)  # One tall product, rather than a batch of short ones.
    rank = max(left.rank, right.rank)
    left, right = (reshape(t, (1,) * (rank - t.rank) + t.shape) for t in (left, right))
    return matmul(left, right, rank - 2, 1, tf32)


@lowers("MatMul")
def mat_mul(node: Node) -> Tensor:
    return product(node[0], node[1], node.allow_tf32)


@lowers("Gemm")
def gemm(node: Node) -> Tensor:
    left = move_axis(node[0], 0, 1) if node.get("transA") else node[0]
    right = move_axis(node[1], 0, 1) if node.get("transB") else node[1]
    result, bias = _scaled(product(left, right, node.allow_tf32), node.get("alpha", 1)), node.optional(2)
    return result if bias is None or node.get("beta") == 0 else result + _scaled(bias, node.get("beta", 1))


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return tensor
    return (
        tensor * factor if tensor.dtype.is_float else cast(cast(tensor, DType.FLOAT64) * factor, tensor.dtype)
    )
