"""Where the batch lies in a tensor, which need not be an axis of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from camshaft.core.dtypes import Array


@dataclass(frozen=True)
class Place:
    axis: int
    outer: int = 1
    """The axis may merge several, as in tokens x batch x heads. This counts those before the batch."""

    def elements_outside(self, shape: Sequence[int]) -> int:
        """No reshape changes this."""
        return math.prod(shape[: self.axis]) * self.outer

    def half(self, doubled: Array, which: int) -> Array:
        """One of the two batches that were joined to make `doubled`."""
        before, size, after = (
            doubled.shape[: self.axis],
            doubled.shape[self.axis],
            doubled.shape[self.axis + 1 :],
        )
        halves = doubled.reshape(*before, self.outer, 2, size // self.outer // 2, *after)
        half: Array = halves.take(which, self.axis + 1)
        return half.reshape(*before, size // 2, *after)


def doubled_axis(old: Sequence[int], new: Sequence[int]) -> int | None:
    """The one axis in which the shapes differ, if it has doubled."""
    if len(old) != len(new):
        return None
    unequal = [axis for axis in range(len(old)) if old[axis] != new[axis]]
    return unequal[0] if len(unequal) == 1 and new[unequal[0]] == 2 * old[unequal[0]] else None


def places_after_reshape(outside: int, batch: int, shape: Sequence[int], inferred: int | None) -> list[Place]:
    """Where the batch can be, likeliest first. `inferred` is the axis that the Reshape gives as -1.

    There is a choice only for a batch of 1, which fits between any two axes.
    """
    places = []
    for axis, size in enumerate(shape):
        before = math.prod(shape[:axis])
        if before and outside and outside % before == 0 and (before * size) % (outside * batch) == 0:
            places.append(Place(axis, outside // before))

    def likelihood(place: Place) -> tuple[bool, ...]:
        is_own_axis = place.outer == 1 and shape[place.axis] == batch
        # The last axis holds features, which no layer would merge with the batch.
        return is_own_axis, place.axis < len(shape) - 1, place.axis == inferred, place.outer == 1

    return sorted(places, key=likelihood, reverse=True)
