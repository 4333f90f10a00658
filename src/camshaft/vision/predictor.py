"""Samples through a network: the next are read, and the last are finished, while it runs."""

import contextlib
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from camshaft.core.dtypes import Array, DType
from camshaft.core.errors import InputError
from camshaft.core.progress import stage
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Labels
from camshaft.vision.feeding import Batch, Feeder
from camshaft.vision.samples import Outputs, Result, Sample
from camshaft.vision.threads import in_parallel, thread_count

Run = Callable[[Mapping[str, Array]], Mapping[str, Array]]
R = TypeVar("R")


class Predictor:
    def __init__(
        self, run: Run, feeder: Feeder, labels: Labels | None = None, device: str | None = None
    ) -> None:
        self._run = run
        self.feeder = feeder
        self.labels = labels
        """The class names that the engine holds."""
        self.device = device
        """Where it runs, for a task that has a second engine."""
        self.images = 0
        """The samples so far that had an image."""
        self.seconds = 0.0
        # A blank batch starts the back end before the clock does, and tells what a model leaves undeclared.
        self.outputs = tuple(
            TensorInfo(name, DType.of(value.dtype), value.shape)
            for name, value in run(feeder.blank()).items()
        )

    def map(self, samples: Iterable[Sample], finish: Callable[[Result], R]) -> Iterator[R]:
        """What `finish` makes of each sample's result, in order, less samples with an unreadable image.

        `finish` runs in several threads, and is the place to decode, draw and write. Nothing happens until
        the iterator is read.
        """
        started, feeder = time.perf_counter(), self.feeder
        done, skipped_before = 0, len(feeder.unreadable)

        def work(result: Result) -> tuple[bool, R]:
            return bool(result.sample.images), finish(result)

        with (
            stage("Running on images", operator.length_hint(samples)) as advance,
            contextlib.closing(feeder.batches(samples)) as batches,
        ):
            results = self._results(batches, advance)
            with contextlib.closing(in_parallel(work, results, feeder.batch_size + thread_count())) as jobs:
                for job in jobs:
                    with feeder.noting_unreadable():
                        had_image, finished = job.result()
                        self.images += had_image
                        done += 1
                        yield finished
        self.seconds += time.perf_counter() - started
        if not done:
            raise _nothing_read(feeder, skipped_before)

    def _results(self, batches: Iterable[Batch], advance: Callable[[int], None]) -> Iterator[Result]:
        for samples, geometries, feed in batches:
            outputs, rows = self._run(feed), len(next(iter(feed.values())))
            advance(len(samples))
            for row, sample in enumerate(samples):
                yield Result(sample, Outputs(outputs, row, rows), geometries[row])


def _nothing_read(feeder: Feeder, skipped_before: int) -> InputError:
    errors = feeder.unreadable[skipped_before:]
    if not errors:
        return InputError("The dataset is empty.", "Check its paths and lists.")
    others = f" Nor can the other {len(errors) - 1} be read." if len(errors) > 1 else ""
    return InputError(
        errors[0].cause + others, "Check the paths of the images, and that the files are whole."
    )
