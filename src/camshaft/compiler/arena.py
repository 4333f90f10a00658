"""Packs buffers into one allocation, sharing memory between those that are never alive together."""

from collections.abc import Sequence
from dataclasses import dataclass

from camshaft.engine.plan import ALIGNMENT


@dataclass(frozen=True)
class Lifetime:
    nbytes: int
    first: int
    last: int
    """The first and last launches that touch the buffer."""


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def pack(lifetimes: Sequence[Lifetime]) -> list[int]:
    """An offset for each buffer: largest first, each into the lowest gap that holds it."""
    offsets = [0] * len(lifetimes)
    alive_at: dict[int, list[int]] = {}
    for number in sorted(range(len(lifetimes)), key=lambda number: -lifetimes[number].nbytes):
        buffer = lifetimes[number]
        launches = range(buffer.first, buffer.last + 1)
        neighbours = {other for launch in launches for other in alive_at.get(launch, ())}
        for other in sorted(neighbours, key=offsets.__getitem__):
            if offsets[other] >= offsets[number] + buffer.nbytes:
                break
            offsets[number] = max(offsets[number], offsets[other] + aligned(lifetimes[other].nbytes))
        for launch in launches:
            alive_at.setdefault(launch, []).append(number)
    return offsets
