"""Makes readers of equal tensors read the same one."""

from collections.abc import Hashable

import numpy as np

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.graph import Graph
from camshaft.compiler.ir.tensor import Tensor
from camshaft.core.index import variables

_LARGEST_COMPARED = 1 << 16
"""Bytes. Tables and masks repeat from layer to layer; weights do not, and are slow to hash."""


def share_equal_tensors(graph: Graph) -> None:
    first: dict[Hashable, Tensor] = {}
    same_as: dict[Tensor, Tensor] = {}
    for tensor in graph.ordered():
        tensor.inputs = tuple(same_as[source] for source in tensor.inputs)
        key = (_identity(tensor.op), tensor.inputs, tensor.shape, tensor.dtype)
        same_as[tensor] = tensor if _repeats_itself(tensor) else first.setdefault(key, tensor)
    graph.outputs.update({name: same_as[tensor] for name, tensor in graph.outputs.items()})


def _repeats_itself(tensor: Tensor) -> bool:
    """Whether it is arithmetic on broadcasts, like coordinates. Shared, it would be stored in full."""
    operands = [source.op for source in tensor.inputs if not isinstance(source.op, p.Literal)]
    views = [op for op in operands if isinstance(op, p.View)]
    if not isinstance(tensor.op, p.Map) or len(views) < len(operands):
        return False
    used = {name for op in views for value in (*op.index, *op.guards) for name in variables(value)}
    return any(not variables(axis) <= used for axis in p.axes(tensor.shape))


def _identity(op: p.Primitive) -> Hashable:
    if isinstance(op, p.Constant) and op.array.nbytes <= _LARGEST_COMPARED:
        return np.ascontiguousarray(op.array).tobytes()
    return repr(op) if isinstance(op, p.Literal) else op  # 0.0 and -0.0 compare equal.
