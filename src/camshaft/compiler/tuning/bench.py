"""Runs one kernel at a time on a GPU, on random data, to time its tactics and compare their results."""

from __future__ import annotations

import contextlib
import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from camshaft.compiler.codegen.templates.base import Scratch
from camshaft.compiler.kernel import Access, Kernel, Slot
from camshaft.compiler.memory import aligned
from camshaft.core.dtypes import Array, DType
from camshaft.core.index import evaluate
from camshaft.core.shapes import Sizes
from camshaft.engine.plan import Program
from camshaft.runtime.cuda.driver import Gpu, Memory

_CACHE_FLUSH_BYTES = 128 << 20
_RANDOM_ELEMENTS = 1 << 20
_SAMPLE_BYTES = 64 << 10
_MICROSECONDS_PER_ROUND = 400
_MOST_REPEATS = 16
_ROUNDS = 5


@dataclass(frozen=True)
class Trial:
    microseconds: float
    results: list[Array]
    """The start, middle and end of each buffer that the kernel writes."""

    def agrees_with(self, other: Trial) -> bool:
        return all(map(_agree, self.results, other.results))


def _agree(left: Array, right: Array) -> bool:
    dtype, left, right = DType.of(left.dtype), left.astype(np.float64), right.astype(np.float64)
    finite = np.abs(left[np.isfinite(left)])
    scale = float(finite.mean()) if finite.size else 0.0
    # Summing in another order can tip a rounding or a comparison in the odd element.
    rtol = 0.125 if dtype is DType.FLOAT8 else 0.02  # In 8 bits that is a whole step.
    atol = max(0.02 * scale, dtype in (DType.INT8, DType.UINT8))
    return bool(np.isclose(left, right, rtol, atol, equal_nan=True).mean() >= 0.999)


class Bench(contextlib.AbstractContextManager["Bench"]):
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._stream = gpu.stream()
        self._flush = gpu.allocate(_CACHE_FLUSH_BYTES)
        self._pools: dict[DType | None, Memory] = {}

    def __exit__(self, *exception: object) -> None:
        for resource in (*self._pools.values(), self._flush, self._stream):
            resource.close()

    def run(
        self, kernel: Kernel, sizes: Sizes, program: Program, blocks: int, scratch: Sequence[Scratch]
    ) -> Trial:
        """Times a kernel much as an engine meets it: activations in the cache, weights not."""
        stream, symbols = self._stream, [sizes[symbol] for symbol in program.symbols]
        arguments = self._arguments(kernel.slots, sizes, scratch)
        for address, count in zip(
            arguments[0][len(kernel.slots) - len(kernel.counts) :], kernel.counts, strict=False
        ):
            stream.upload(address, np.array([sizes[count]], np.int32))
        with self._gpu.load(program) as function:

            def launch(repeats: int) -> None:
                for pointers in arguments[:repeats]:
                    stream.launch(function, blocks, pointers, symbols)

            launch(1)
            results = [
                self._sample(address, slot, sizes)
                for address, slot in zip(arguments[0], kernel.slots, strict=False)
                if slot.access is Access.WRITE
            ]
            rough = self._microseconds(lambda: launch(1))
            repeats = min(max(round(_MICROSECONDS_PER_ROUND / rough), 2), _MOST_REPEATS)
            with stream.capture(lambda: launch(repeats)) as graph:
                rounds = [self._microseconds(lambda: stream.replay(graph)) for _ in range(_ROUNDS)]
        return Trial(statistics.median(rounds) / repeats, results)

    def _microseconds(self, enqueue: Callable[[], None]) -> float:
        # The flush also keeps the GPU busy while the host enqueues, so launch latency is not timed.
        self._stream.fill(self._flush.address, 0, self._flush.nbytes)
        return max(self._stream.milliseconds(enqueue) * 1000, 0.1)

    def _arguments(self, slots: Sequence[Slot], sizes: Sizes, scratch: Sequence[Scratch]) -> list[list[int]]:
        """Pointers for each repeat. Only the weights differ from one to the next."""
        lengths = [aligned(_nbytes(slot, sizes)) for slot in slots]
        copies = [
            _MOST_REPEATS if s.access is Access.WEIGHT and n < _CACHE_FLUSH_BYTES else 1
            for s, n in zip(slots, lengths, strict=True)
        ]
        pools = [None if slot.access in (Access.WRITE, Access.COUNT) else slot.dtype for slot in slots] + [
            None
        ] * len(scratch)
        lengths += [aligned(part.nbytes) for part in scratch]
        copies += [1] * len(scratch)

        offsets, ends = [], dict.fromkeys(pools, 0)
        for pool, length, count in zip(pools, lengths, copies, strict=True):
            offsets.append(ends[pool])
            ends[pool] += length * count
        bases = {pool: self._pool(pool, end) for pool, end in ends.items()}
        starts = [bases[pool] + offset for pool, offset in zip(pools, offsets, strict=True)]

        # What a tactic fails to write must not be left over from the one before.
        self._stream.fill(bases[None], 0x3C, ends[None])
        for start, part in zip(starts[len(slots) :], scratch, strict=True):
            if part.counters:
                self._stream.fill(start, 0, part.nbytes)
        return [
            [
                start + repeat % count * length
                for start, length, count in zip(starts, lengths, copies, strict=True)
            ]
            for repeat in range(_MOST_REPEATS)
        ]

    def _pool(self, dtype: DType | None, nbytes: int) -> int:
        """The address of at least `nbytes` of random `dtype`, or of anything if that is None."""
        pool = self._pools.get(dtype)
        if pool is None or pool.nbytes < nbytes:
            if pool is not None:
                self._stream.synchronize()
                pool.close()
            block = _random_block(dtype or DType.UINT8)
            pool = self._pools[dtype] = self._gpu.allocate(max(nbytes, block.nbytes))
            self._stream.upload(pool.address, block)
            filled = block.nbytes
            while dtype is not None and filled < pool.nbytes:
                self._stream.copy(pool.address + filled, pool.address, min(filled, pool.nbytes - filled))
                filled *= 2
        return pool.address

    def _sample(self, address: int, slot: Slot, sizes: Sizes) -> Array:
        nbytes = _nbytes(slot, sizes)
        length = min(nbytes, _SAMPLE_BYTES)
        starts = {0, (nbytes - length) // 16 * 8, nbytes - length}
        parts = [self._stream.download(address + start, length) for start in sorted(starts)]
        return np.concatenate(parts).view(slot.dtype.numpy)


def _nbytes(slot: Slot, sizes: Sizes) -> int:
    return max(int(evaluate(slot.elements, sizes)), 1) * slot.dtype.itemsize


@functools.cache
def _random_block(dtype: DType) -> Array:
    """Never zeros, on which a GPU runs faster than on real data."""
    random = np.random.default_rng(0)
    if dtype.is_float:
        return (random.standard_normal(_RANDOM_ELEMENTS, np.float32) / 4).astype(dtype.numpy)
    return random.integers(0, 2 if dtype is DType.BOOL else 100, _RANDOM_ELEMENTS).astype(dtype.numpy)
