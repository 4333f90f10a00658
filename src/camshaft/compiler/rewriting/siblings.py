"""Merges products of one tensor with different weights, such as Q, K and V, into one wider product."""

from collections import defaultdict
from collections.abc import Hashable

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.graph import Graph
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import concat, narrow
from camshaft.core.index import Dim

_MOST_SIBLINGS = 4
"""More would keep many layers' results alive at once, to save little."""
_WHOLE_VECTOR = 8
"""Elements of 16 bits or more. Bytes need twice as many."""


def merge_sibling_products(graph: Graph) -> None:
    families: dict[Hashable, list[Tensor]] = defaultdict(list)
    for tensor in graph.ordered():
        if _has_plain_weights(tensor):
            families[tensor.op, tensor.inputs[0]].append(tensor)
    for family in families.values():
        for start in range(0, len(family), _MOST_SIBLINGS):
            if len(siblings := family[start : start + _MOST_SIBLINGS]) > 1:
                _merge(siblings)


def _has_plain_weights(tensor: Tensor) -> bool:
    op = tensor.op
    if not isinstance(op, p.MatMul) or op.feeds_attention or not isinstance(tensor.inputs[1].op, p.Constant):
        return False
    vector = _WHOLE_VECTOR * (2 if tensor.inputs[1].dtype.itemsize == 1 else 1)
    return tensor.rank == op.batch_axes + op.row_axes + 1 and tensor.shape[-1] % vector == 0


def _merge(siblings: list[Tensor]) -> None:
    first = siblings[0]
    assert isinstance(first.op, p.MatMul)
    weights = concat([sibling.inputs[1] for sibling in siblings], first.op.batch_axes)
    shape = (*first.shape[:-1], weights.shape[first.op.batch_axes])
    merged = Tensor(first.op, (first.inputs[0], weights), shape, first.dtype, first.origin)
    start: Dim = 0
    for sibling in siblings:
        sibling.become(narrow(merged, -1, start, sibling.shape[-1]))
        start += sibling.shape[-1]
