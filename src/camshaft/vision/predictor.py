"""Image files through a network, in batches, decoding the next ones while it runs."""

import collections
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.core.progress import stage
from camshaft.engine.contents import TensorInfo
from camshaft.vision.preprocess import prepare
from camshaft.vision.recipe import Recipe

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
_MOST_THREADS = 16  # Beyond this they only wait for the interpreter's lock.


class Batch(NamedTuple):
    paths: Sequence[Path]
    outputs: dict[str, Array]
    """A row for each path."""


class _Decoding(NamedTuple):
    paths: Sequence[Path]
    tensor: Array
    jobs: list[Future[None]]


class Predictor:
    """Gives `run` up to `batch_size` images at a time, and pads any batch below `smallest_batch`."""

    def __init__(
        self, run: Run, tensor: TensorInfo, recipe: Recipe, *, batch_size: int, smallest_batch: int
    ) -> None:
        self._run = run
        self._tensor = tensor
        self._recipe = recipe
        self._batch_size = batch_size
        self._smallest_batch = smallest_batch
        self.images = 0
        self.seconds = 0.0
        # A blank batch starts the back end before the clock does, and tells what a model leaves undeclared.
        blank = self._blank(1)
        self.outputs = tuple(
            TensorInfo(name, DType.of(value.dtype), value.shape)
            for name, value in run({tensor.name: blank}).items()
        )

    def predict(self, paths: Sequence[Path]) -> Iterator[Batch]:
        """The outputs for every path, in order."""
        started = time.perf_counter()
        threads = min(_usable_cores(), _MOST_THREADS)
        batches_ahead = max(2, 2 * threads // self._batch_size)
        queue: collections.deque[_Decoding] = collections.deque()
        pool = ThreadPoolExecutor(threads, "camshaft-decode")
        try:
            with stage("Running on images", len(paths)) as advance:
                for first in range(0, len(paths), self._batch_size):
                    queue.append(self._start(pool, paths[first : first + self._batch_size]))
                    if len(queue) > batches_ahead:
                        yield self._finish(queue.popleft(), advance)
                while queue:
                    yield self._finish(queue.popleft(), advance)
        finally:
            pool.shutdown(cancel_futures=True)
            self.seconds += time.perf_counter() - started

    def _blank(self, images: int) -> Array:
        return np.zeros((max(images, self._smallest_batch), *self._recipe.shape), self._tensor.dtype.numpy)

    def _start(self, pool: ThreadPoolExecutor, paths: Sequence[Path]) -> _Decoding:
        tensor = self._blank(len(paths))

        def fill(row: int) -> None:
            tensor[row] = prepare(paths[row], self._recipe)

        return _Decoding(paths, tensor, [pool.submit(fill, row) for row in range(len(paths))])

    def _finish(self, decoding: _Decoding, advance: Callable[[int], None]) -> Batch:
        for job in decoding.jobs:
            job.result()
        count = len(decoding.paths)
        outputs = self._run({self._tensor.name: decoding.tensor})
        self.images += count
        advance(count)
        return Batch(decoding.paths, {name: np.atleast_1d(value)[:count] for name, value in outputs.items()})


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
