"""Builds tensors whose elements depend on an order: scans, scatters, sorts and suppression."""

from collections.abc import Callable, Iterable

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.sources import folded
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import broadcast, with_lookups
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim
from camshaft.core.shapes import Coordinates


def scan(source: Tensor, combine: str, axis: int) -> Tensor:
    axis %= source.rank
    if source.shape[axis] == 1:
        return source
    return folded(Tensor(p.Scan(combine, axis), (source,), source.shape, source.dtype))


def scatter(
    base: Tensor,
    updates: Tensor,
    index: Callable[[Coordinates], Iterable[Dim | Tensor]],
    combine: str | None = None,
) -> Tensor:
    """`base` with `updates[at]` written at `index(at)`, whose tensors broadcast to the updates."""
    if 0 in updates.shape:
        return base
    place, ranges, positions = with_lookups(index(p.axes(updates.shape)), base.shape)
    inputs = (base, updates, *(broadcast(tensor, updates.shape) for tensor in positions))
    return folded(Tensor(p.Scatter(place, ranges, combine), inputs, base.shape, base.dtype))


def largest_positions(source: Tensor, count: Dim) -> Tensor:
    """Where the `count` largest elements of the last axis are. There must be that many."""
    return folded(Tensor(p.Sort(), (source,), (*source.shape[:-1], count), DType.INT32))


def suppress(scores: Tensor, corners: Tensor, limit: Tensor, most: Dim) -> Tensor:
    return folded(Tensor(p.Suppress(), (scores, corners, limit), (scores.shape[0], most), DType.INT32))
