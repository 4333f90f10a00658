"""Operators that read at positions given by a tensor."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require
from camshaft.compiler.ir.compute import cast, where
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, lowers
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
    if isinstance(positions.op, Literal) and 0 not in shape:
        position = int(positions.op.value)
        require(extent + position if position < 0 else extent - 1 - position, f"position {position} to exist")
        return views.view(
            source, shape, lambda at: (*at[:axis], position + extent * (position < 0), *at[end:])
        )
    positions = views.reshape(wrapped(positions, extent), positions.shape + (1,) * (len(shape) - end))
    return views.gather(source, shape, lambda at: (*at[:axis], positions, *at[end:]))
