"""Builds tensors whose elements depend on an order: scans, scatters, sorts and suppression."""

from collections.abc import Callable, Iterable, Sequence

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import count_of
from camshaft.compiler.ir.compute import cast, elementwise, equal, reduce, reinterpret, where, widen
from camshaft.compiler.ir.scalar import identity_of
from camshaft.compiler.ir.sources import folded, full, iota, value_of
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds, ceil_div, minimum, never_negative
from camshaft.core.shapes import Coordinates, volume

_LONGEST_SCAN = 1 << 14
"""One block walks each row, so a few rows longer than this are cut into pieces."""
_PIECE = 1 << 11
_MANY_ROWS = 256

_SELECTED_SPANS = (4096, 8192)
"""What a block holds in registers, by preference and at most."""
_NOT_WORTH_SELECTING = 128
_COMPARED_SPANS = (256, 1024)
"""How many keys are each compared with all the others, when merges follow and when none does."""
_MOST_MERGED_RUNS = 16
_LOW_HALF = (1 << 32) - 1


def scan(source: Tensor, combine: str, axis: int) -> Tensor:
    """The running fold along `axis`, each element included in its own result."""
    axis %= source.rank
    length, rows = source.shape[axis], volume(views.replaced(source.shape, axis, 1))
    if length == 1:
        return source
    if combine == "add" and isinstance(source.op, p.Literal):  # Detectors number their pixels this way.
        counted = cast(iota(source.shape, lambda at: at[axis] + 1), source.dtype.arithmetic)
        return cast(counted * source.op.value, source.dtype)
    if bounds(length)[1] <= _LONGEST_SCAN or bounds(rows)[0] >= _MANY_ROWS:
        return folded(Tensor(p.Scan(combine, axis), (source,), source.shape, source.dtype))
    count, before, after = ceil_div(length, _PIECE), source.shape[:axis], source.shape[axis + 1 :]
    pieces = views.view(
        widen(source),
        (*before, count, _PIECE, *after),
        lambda at: (*at[:axis], at[axis] * _PIECE + at[axis + 1], *at[axis + 2 :]),
        fill=identity_of(combine, source.dtype),
    )
    carried = scan(shifted(reduce(pieces, combine, [axis + 1]), axis, combine), combine, axis)
    result = cast(elementwise(combine, carried, scan(pieces, combine, axis + 1)), source.dtype)
    return views.narrow(views.reshape(result, (*before, count * _PIECE, *after)), axis, 0, length)


def shifted(source: Tensor, axis: int, combine: str) -> Tensor:
    """`source` one step further along `axis`, so that its scan leaves each element out of its own result."""
    fill = identity_of(combine, source.dtype)
    return views.view(source, source.shape, lambda at: views.replaced(at, axis, at[axis] - 1), fill=fill)


def true_positions(flags: Tensor) -> Tensor:
    """Where a vector is true. Unless that is known at build time, its length is a count."""
    (length,) = flags.shape
    positions, ones = iota([length], lambda at: at[0], DType.INT32), cast(flags, DType.INT32)
    if isinstance(flags.op, p.Literal):
        return views.narrow(positions, 0, 0, length * bool(flags.op.value))
    so_far = scan(ones, "add", 0)
    places = where(flags, so_far - 1, -1)
    packed = scatter(full([length], 0, DType.INT32), positions, lambda at: [places])
    tally = (
        views.select(so_far, 0, length - 1) if never_negative(length - 1) else reduce(ones, "add", [0], False)
    )
    count = int(value_of(tally)) if tally.known is Known.AT_BUILD else count_of(tally, length)
    return views.narrow(packed, 0, 0, count)


def scatter(
    base: Tensor,
    updates: Tensor,
    index: Callable[[Coordinates], Iterable[Dim | Tensor]],
    combine: str | None = None,
) -> Tensor:
    """`base` with `updates[at]` written at `index(at)`, whose tensors broadcast to the updates.

    `combine` may be add, max or min. Without it, no two updates may share a place.
    """
    dtype = base.dtype
    if 0 in updates.shape:
        return base
    # Atomics take 32 or 64 bits, and compare only integers as we do.
    if combine in ("max", "min") and dtype.is_float:
        keys = (_as_ordered_integers(tensor, nan_is_largest=combine == "max") for tensor in (base, updates))
        return reinterpret(_flip_negatives(scatter(next(keys), next(keys), index, combine)), dtype)
    if combine and dtype.itemsize < 4:
        wide = DType.FLOAT32 if dtype.is_float else DType.INT32
        return cast(scatter(cast(base, wide), cast(updates, wide), index, combine), dtype)
    place, ranges, positions = views.with_lookups(index(p.axes(updates.shape)), base.shape)
    inputs = (base, updates, *(views.broadcast(tensor, updates.shape) for tensor in positions))
    return folded(Tensor(p.Scatter(place, ranges, combine), inputs, base.shape, dtype))


def _as_ordered_integers(source: Tensor, nan_is_largest: bool = True) -> Tensor:
    """Floats as integers of their width that compare as they do."""
    bits = reinterpret(source, DType(f"int{8 * source.dtype.itemsize}"))
    nan = identity_of("min" if nan_is_largest else "max", bits.dtype)
    return where(equal(source, source), _flip_negatives(bits), nan)


def _flip_negatives(bits: Tensor) -> Tensor:
    return where(bits < 0, elementwise("xor", bits, identity_of("min", bits.dtype)), bits)


def sort_keys(source: Tensor, largest_first: bool = True) -> list[Tensor]:
    """32-bit integers that order the elements, the most significant first. NaN exceeds any number."""
    if source.dtype.is_float:
        source = _as_ordered_integers(source)
        source = where(equal(source, -1), 0, source)  # The two zeros are equal.
    wide = cast(source, DType.INT64)
    halves = [elementwise("shift_right", wide, 32), wide] if source.dtype.itemsize == 8 else [wide]
    keys = []
    for number, half in enumerate(halves):
        unsigned = number > 0 or source.dtype.is_unsigned
        key = cast((half & _LOW_HALF) - (1 << 31) if unsigned else half, DType.INT32)
        keys.append(key if largest_first else -1 - key)
    return keys


def largest_positions(keys: Sequence[Tensor], count: Dim) -> Tensor:
    """Where along the last axis the `count` largest are: the largest first, and equals in order.

    There must be that many. Each of the 32-bit `keys` settles the ties of the one before.
    """
    key, *lesser = keys
    if 0 in (*key.shape, count):
        return full((*key.shape[:-1], count), 0, DType.INT32)
    if lesser:
        order = largest_positions(lesser, key.shape[-1])
        return views.picked_along(order, largest_positions([views.picked_along(key, order, -1)], count), -1)
    # With its position in the low half no key equals another, and nothing else has to move with it.
    packed = cast(key, DType.INT64) * (1 << 32) + (_LOW_HALF - iota(key.shape, lambda at: at[-1]))
    best = _sorted(*_shortlist(packed, bounds(count)[1]), bounds(count)[1])
    return views.narrow(cast(_LOW_HALF - (best & _LOW_HALF), DType.INT32), -1, 0, count)


def position_of_largest(key: Tensor, positions: Tensor, axes: Sequence[int], last: bool) -> Tensor:
    """In one pass, so that whatever the 32-bit `key` is computed from need not be stored."""
    place = cast(positions, DType.INT64)
    packed = cast(key, DType.INT64) * (1 << 32) + (place if last else _LOW_HALF - place)
    best = reduce(packed, "max", axes) & _LOW_HALF
    return cast(best if last else _LOW_HALF - best, DType.INT32)


def _shortlist(keys: Tensor, wanted: int) -> tuple[Tensor, int]:
    """Few enough keys to sort, among them the `wanted` largest, and the most that there can be in a row."""
    most = bounds(keys.shape[-1])[1]
    usual, longest = _SELECTED_SPANS
    while most > max(2 * wanted, _NOT_WORTH_SELECTING) and 2 * wanted <= longest:
        span = usual if 16 * wanted <= usual and most > longest else min(most, longest)
        keys, most = _keep_largest(p.Select(span, wanted), keys, most)
    return keys, most


def _sorted(keys: Tensor, most: int, wanted: int) -> Tensor:
    before_merging, alone = _COMPARED_SPANS
    run, span = 1, most if most <= alone else before_merging
    while True:
        is_last, kept = span >= most, min(span, wanted)
        keys, most = _keep_largest(p.Sort(span, kept, run), keys, most)
        if is_last:
            return keys
        run, span = kept, min(kept * _MOST_MERGED_RUNS, most)


def _keep_largest(op: p.Select | p.Sort, keys: Tensor, most: int) -> tuple[Tensor, int]:
    def survivors(length: Dim) -> Dim:
        if op.kept == op.span:
            return length
        if most <= op.span:
            return minimum(length, op.kept)
        return length // op.span * op.kept + minimum(length % op.span, op.kept)

    shape = (*keys.shape[:-1], survivors(keys.shape[-1]))
    return folded(Tensor(op, (keys,), shape, keys.dtype)), bounds(survivors(most))[1]


def suppress(scores: Tensor, corners: Tensor, limit: Tensor, most: Dim) -> Tensor:
    return folded(Tensor(p.Suppress(), (scores, corners, limit), (scores.shape[0], most), DType.INT32))
