"""Gives every buffer its place. Those that are never alive together share the arena's memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from camshaft.compiler.ir.primitives import Constant
from camshaft.compiler.ir.tensor import Tensor
from camshaft.core.index import bounds
from camshaft.engine.blob import Blob
from camshaft.engine.plan import ALIGNMENT, Buffer, Space


@dataclass(frozen=True)
class Lifetime:
    nbytes: int
    first: int
    last: int
    """The first and last steps that touch the buffer."""


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def pack(lifetimes: Sequence[Lifetime]) -> list[int]:
    """An offset for each buffer: largest first, each into the lowest gap that holds it."""
    offsets = [0] * len(lifetimes)
    alive_at: dict[int, list[int]] = {}
    for number in sorted(range(len(lifetimes)), key=lambda number: -lifetimes[number].nbytes):
        buffer = lifetimes[number]
        steps = range(buffer.first, buffer.last + 1)
        neighbours = {other for step in steps for other in alive_at.get(step, ())}
        for other in sorted(neighbours, key=offsets.__getitem__):
            if offsets[other] >= offsets[number] + buffer.nbytes:
                break
            offsets[number] = max(offsets[number], offsets[other] + aligned(lifetimes[other].nbytes))
        for step in steps:
            alive_at.setdefault(step, []).append(number)
    return offsets


class Memory:
    """Numbers a plan's buffers as its steps ask for them, in order."""

    def __init__(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> None:
        self.weights: list[Blob] = []
        self._step = 0
        self._buffers: list[Buffer] = []
        self._lifetimes: dict[int, Lifetime] = {}
        self._numbers = {
            tensor: self._add(space, place, _most_bytes(tensor))
            for space, tensors in ((Space.INPUT, inputs), (Space.OUTPUT, outputs))
            for place, tensor in enumerate(tensors)
        }

    def next_step(self) -> None:
        self._step += 1

    def buffer_of(self, tensor: Tensor) -> int:
        """The tensor's buffer, which lives at least until this step."""
        if tensor not in self._numbers:
            if isinstance(tensor.op, Constant):
                self._numbers[tensor] = self._add(Space.WEIGHT, len(self.weights), _most_bytes(tensor))
                self.weights.append(
                    Blob(np.ascontiguousarray(tensor.op.array).reshape(-1).view(np.uint8).data)
                )
            else:
                self._numbers[tensor] = self.temporary(_most_bytes(tensor))
        number = self._numbers[tensor]
        if number in self._lifetimes:
            self._lifetimes[number] = replace(self._lifetimes[number], last=self._step)
        return number

    def number_of(self, tensor: Tensor) -> int:
        """Of the buffer that it has already."""
        return self._numbers[tensor]

    def temporary(self, nbytes: int) -> int:
        number = self._add(Space.ARENA, 0, nbytes)
        self._lifetimes[number] = Lifetime(nbytes, self._step, self._step)
        return number

    def counters(self, nbytes: int) -> int:
        """Launches run one after another and each leaves its counters at zero, so all share them."""
        return self._add(Space.COUNTERS, 0, nbytes)

    def packed(self) -> tuple[Buffer, ...]:
        offsets = dict(zip(self._lifetimes, pack(list(self._lifetimes.values())), strict=True))
        return tuple(replace(b, place=offsets.get(number, b.place)) for number, b in enumerate(self._buffers))

    def _add(self, space: Space, place: int, nbytes: int) -> int:
        self._buffers.append(Buffer(space, place, nbytes))
        return len(self._buffers) - 1


def end_of(space: Space, buffers: Sequence[Buffer]) -> int:
    return max((aligned(b.place + b.nbytes) for b in buffers if b.space is space), default=0)


def _most_bytes(tensor: Tensor) -> int:
    return math.prod(max(bounds(extent)[1], 0) for extent in tensor.shape) * tensor.dtype.itemsize
