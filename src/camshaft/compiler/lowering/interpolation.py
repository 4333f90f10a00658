"""Reading an image between its pixels, which resizing and every kind of sampling share."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from camshaft.compiler.ir.compute import cast, clip, elementwise, where, widen
from camshaft.compiler.ir.primitives import axes
from camshaft.compiler.ir.sources import iota
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.ir.views import along, broadcast, gather, pad
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim
from camshaft.core.shapes import Coordinates, Shape

CUBIC_SHARPNESS = -0.75


@dataclass(frozen=True)
class Tap:
    """A pixel along one axis, and its share of the result. A lone tap has no weight."""

    position: Tensor
    weight: Tensor | None = None


def per_element(coordinates: Tensor, shape: Shape) -> Tensor:
    """`coordinates` at the shape of the result that they help to compute.

    What is then derived from them is read once, so the planner keeps it in the result's kernel,
    where it still takes only the lanes that it varies along. Constants stay small and fold to tables.
    """
    return coordinates if coordinates.known is Known.AT_BUILD else broadcast(coordinates, shape)


def steps_along(shape: Shape, axis: int, dtype: DType) -> Tensor:
    """Each element's position on `axis`. It broadcasts to `shape`."""
    steps = cast(iota([shape[axis]], lambda at: at[0], DType.INT32), dtype)
    return per_element(along(steps, axis, len(shape)), shape)


def split_coordinate(coordinate: Tensor) -> tuple[Tensor, Tensor]:
    """The pixel at or before `coordinate`, and the distance from it."""
    floor = elementwise("floor", coordinate)
    return cast(floor, DType.INT32), coordinate - floor


def linear_taps(coordinate: Tensor) -> list[Tap]:
    pixel, fraction = split_coordinate(coordinate)
    return [Tap(pixel, 1 - fraction), Tap(pixel + 1, fraction)]


def cubic_taps(coordinate: Tensor, sharpness: float = CUBIC_SHARPNESS) -> list[Tap]:
    pixel, fraction = split_coordinate(coordinate)
    return [
        Tap(pixel - 1, _cubic_tail(fraction + 1, sharpness)),
        Tap(pixel, _cubic_peak(fraction, sharpness)),
        Tap(pixel + 1, _cubic_peak(1 - fraction, sharpness)),
        Tap(pixel + 2, _cubic_tail(2 - fraction, sharpness)),
    ]


def cubic_weight(distance: Tensor, sharpness: float) -> Tensor:
    """Keys' kernel."""
    tail = where(distance < 2, _cubic_tail(distance, sharpness), 0)
    return where(distance <= 1, _cubic_peak(distance, sharpness), tail)


def _cubic_peak(x: Tensor, a: float) -> Tensor:
    return ((a + 2) * x - (a + 3)) * x * x + 1


def _cubic_tail(x: Tensor, a: float) -> Tensor:
    return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a


def near_image(coordinate: Tensor, extent: Dim | Tensor) -> Tensor:
    """Pulls in a coordinate whose taps all miss the image, so that it fits an integer and still misses."""
    return clip(coordinate, -3, extent + 2)


def is_inside(position: Tensor, extent: Dim | Tensor) -> Tensor:
    return (position >= 0) & (position < extent)


def gather_or_zero(
    source: Tensor, shape: Shape, index: Callable[[Coordinates], Iterable[Dim | Tensor]]
) -> Tensor:
    """Like `gather`, but zero wherever a looked-up position lies outside its axis.

    It reads a view with a zero at each end of those axes, which is where such positions are clamped.
    That becomes the load's mask, and unlike a weight of zero it hides an infinite neighbour.
    """
    entries = list(index(axes(shape)))
    margins = [int(isinstance(entry, Tensor)) for entry in entries]
    shifted = [entry + margin for entry, margin in zip(entries, margins, strict=True)]
    return gather(pad(source, margins, margins), shape, lambda _: shifted)


def blend(read: Callable[..., Tensor], taps: Sequence[Sequence[Tap]]) -> Tensor:
    """The weighted sum, widened, of `read(*positions)` over every choice of one tap for each axis."""
    if not taps:
        return widen(read())
    terms = []
    for tap in taps[0]:
        value = blend(functools.partial(read, tap.position), taps[1:])
        terms.append(value if tap.weight is None else value * cast(tap.weight, value.dtype))
    return functools.reduce(Tensor.__add__, terms)
