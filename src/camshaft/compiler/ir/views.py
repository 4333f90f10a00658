"""Builds tensors that only move elements about."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.assumptions import require, require_equal, rests_on_counts, seems_equal
from camshaft.compiler.ir.sources import folded, full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.core.index import Dim, counts_in, never_negative, total
from camshaft.core.shapes import Coordinates, Shape, flatten, unflatten, volume

T = TypeVar("T")
IndexMap = Callable[[Coordinates], Iterable[Dim]]


def view(
    source: Tensor,
    shape: Iterable[Dim],
    index: IndexMap,
    *,
    fill: p.Number | None = None,
    where: IndexMap = lambda at: (),
    inverse: IndexMap | None = None,
    partial: bool = False,
) -> Tensor:
    """The tensor whose element at `at` is `source[index(at)]`.

    Without `fill`, the index must lie inside the source. With it, that is the value wherever the
    index lies outside or any of `where(at)` is negative.
    """
    shape = tuple(shape)
    if 0 in shape or 0 in source.shape:
        return full(shape, fill or 0, source.dtype)
    at = p.axes(shape)
    place = tuple(index(at))
    assert len(place) == source.rank
    guards: tuple[Dim, ...] = ()
    if fill is None and rests_on_counts() and counts_in((shape, source.shape, place)):
        fill = 0
    if fill is not None:
        above = (extent - 1 - value for value, extent in zip(place, source.shape, strict=True))
        guards = tuple(dict.fromkeys(g for g in (*place, *above, *where(at)) if not never_negative(g)))
        if any(never_negative(-1 - guard) for guard in guards):
            return full(shape, fill, source.dtype)
    if isinstance(source.op, p.Literal) and (not guards or source.op.value == fill):
        return full(shape, source.op.value, source.dtype)
    if not guards and shape == source.shape and place == at:
        return source
    undo = None if inverse is None or guards else tuple(inverse(p.axes(source.shape)))
    return Tensor(
        p.View(place, guards, (fill if guards else 0) or 0, undo, partial), (source,), shape, source.dtype
    )


def transpose(source: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return view(
        source,
        (source.shape[axis] for axis in order),
        lambda at: (at[order.index(axis)] for axis in range(source.rank)),
        inverse=lambda at: (at[axis] for axis in order),
    )


def move_axis(source: Tensor, axis: int, to: int) -> Tensor:
    order = list(range(source.rank))
    order.insert(to % source.rank, order.pop(axis))
    return transpose(source, order)


def reshape(source: Tensor, shape: Iterable[Dim]) -> Tensor:
    shape = tuple(shape)
    require_equal(volume(source.shape), volume(shape), "as many elements as its new shape has")
    return view(
        source,
        shape,
        lambda at: _regroup(at, shape, source.shape),
        inverse=lambda at: _regroup(at, source.shape, shape),
    )


def _regroup(at: Coordinates, shape: Shape, new_shape: Shape) -> Coordinates:
    """The same element's coordinates in `new_shape`. Axes that do not mix are kept apart."""
    ends = {volume(new_shape[:end]): end for end in range(len(new_shape) + 1)}
    regrouped: list[Dim] = []
    start = 0
    for end in range(1, len(shape) + 1):
        new_end = len(new_shape) if end == len(shape) else ends.get(volume(shape[:end]))
        if new_end is not None:
            regrouped += unflatten(
                flatten(at[start:end], shape[start:end]), new_shape[len(regrouped) : new_end]
            )
            start = end
    return (*regrouped, *[0] * (len(new_shape) - len(regrouped)))


def squeeze(source: Tensor, axes: Iterable[int]) -> Tensor:
    dropped = {axis % source.rank for axis in axes}
    return reshape(source, (extent for axis, extent in enumerate(source.shape) if axis not in dropped))


def unsqueeze(source: Tensor, axes: Iterable[int]) -> Tensor:
    axes, shape = list(axes), list(source.shape)
    for axis in sorted(axis % (source.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(source, shape)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along `axis` of a tensor of `rank` axes."""
    return reshape(vector, (volume(vector.shape), *[1] * (rank - 1 - axis % rank)))


def broadcast_shape(*shapes: Shape) -> Shape:
    result = []
    for aligned in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        extent: Dim = 1
        for other in aligned:
            if not seems_equal(other, 1):
                extent = other if extent == 1 else require_equal(extent, other, "shapes that broadcast")
            else:
                require_equal(other, 1, "shapes that broadcast")
        result.append(extent)
    return tuple(reversed(result))


def broadcast(source: Tensor, shape: Iterable[Dim]) -> Tensor:
    shape = tuple(shape)
    added = len(shape) - source.rank
    require(added, "shapes that broadcast")
    repeats = [seems_equal(extent, 1) for extent in source.shape]
    for extent, wanted, repeated in zip(source.shape, shape[added:], repeats, strict=True):
        require_equal(extent, 1 if repeated else wanted, "shapes that broadcast")
    only_renames = seems_equal(volume(shape), volume(source.shape)) and all(
        extent == 1 for extent, repeated in zip(shape, [True] * added + repeats, strict=True) if repeated
    )
    return view(
        source,
        shape,
        lambda at: (0 if repeated else value for value, repeated in zip(at[added:], repeats, strict=True)),
        inverse=(lambda at: (*[0] * added, *at)) if only_renames else None,
    )


def narrow(source: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Tensor:
    """`length` elements of `axis`, from `start`."""
    axis %= source.rank
    return view(
        source,
        replaced(source.shape, axis, length),
        lambda at: replaced(at, axis, start + at[axis] * step),
        inverse=(lambda at: replaced(at, axis, at[axis] - start)) if step == 1 else None,
        partial=True,
    )


def select(source: Tensor, axis: int, position: Dim) -> Tensor:
    """One element of `axis`, which is dropped."""
    return squeeze(narrow(source, axis, position, 1), [axis])


def pad(source: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: p.Number = 0) -> Tensor:
    """Negative amounts crop."""
    shape = (total(parts) for parts in zip(before, source.shape, after, strict=True))
    return view(source, shape, lambda at: (a - b for a, b in zip(at, before, strict=True)), fill=fill)


def concat(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first = pieces[0]
    axis %= first.rank
    pieces = [piece for piece in pieces if piece.shape[axis] != 0] or [first]
    shape = list(pieces[0].shape)
    for piece in pieces:
        for other, extent in enumerate(piece.shape):
            if other != axis:
                shape[other] = require_equal(shape[other], extent, "inputs that agree on the other axes")
    pieces = [broadcast(piece, replaced(shape, axis, piece.shape[axis])) for piece in pieces]
    if len(pieces) == 1:
        return pieces[0]
    shape[axis] = total(piece.shape[axis] for piece in pieces)
    joined = Tensor(p.Concat(axis), tuple(pieces), tuple(shape), first.dtype)
    return folded(_as_rotation(joined, axis) or joined)


def _as_rotation(joined: Tensor, axis: int) -> Tensor | None:
    """Exporters spell `roll` as a tensor's tail joined to its head, which is a view."""
    if len(joined.inputs) != 2 or not all(isinstance(piece.op, p.View) for piece in joined.inputs):
        return None
    tail, head = joined.inputs
    (source,), shift, extent = head.inputs, head.shape[axis], joined.shape[axis]
    if tail.inputs != (source,) or source.shape != joined.shape:
        return None
    for piece, start in ((tail, shift), (head, 0)):
        at = p.axes(piece.shape)
        if not isinstance(piece.op, p.View) or piece.op.guards:
            return None
        if piece.op.index != replaced(at, axis, at[axis] + start):
            return None

    def rotated(by: Dim) -> IndexMap:
        return lambda at: replaced(at, axis, (at[axis] + by) % extent)

    return view(source, source.shape, rotated(shift), inverse=rotated(extent - shift))


def gather(
    source: Tensor, shape: Iterable[Dim], index: Callable[[Coordinates], Iterable[Dim | Tensor]]
) -> Tensor:
    """Like `view`, but an entry of the index may be an integer tensor that broadcasts to `shape`.

    Such a position is clamped to its axis, so no data can make a kernel read outside a buffer.
    """
    shape = tuple(shape)
    if 0 in shape or 0 in source.shape:
        return full(shape, 0, source.dtype)
    if isinstance(source.op, p.Literal):
        return full(shape, source.op.value, source.dtype)
    place, ranges, positions = with_lookups(index(p.axes(shape)), source.shape)
    inputs = (source, *(broadcast(tensor, shape) for tensor in positions))
    return folded(Tensor(p.Gather(place, ranges), inputs, shape, source.dtype))


def picked_along(source: Tensor, positions: Tensor, axis: int) -> Tensor:
    """NumPy's `take_along_axis`, for positions that are not negative."""
    axis %= source.rank
    return gather(source, positions.shape, lambda at: (*at[:axis], positions, *at[axis + 1 :]))


def with_lookups(index: Iterable[Dim | Tensor], shape: Shape) -> tuple[Coordinates, Shape, list[Tensor]]:
    """An index into `shape` with a variable for each tensor in it; their extents; and the tensors."""
    entries = list(index)
    looked_up = {axis: entry for axis, entry in enumerate(entries) if isinstance(entry, Tensor)}
    ranges = tuple(shape[axis] for axis in looked_up)
    names = iter(p.lookups(ranges))
    place = tuple(next(names) if isinstance(entry, Tensor) else entry for entry in entries)
    return place, ranges, list(looked_up.values())


def replaced(values: Sequence[T], axis: int, value: T) -> tuple[T, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
