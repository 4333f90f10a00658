"""Samples as batches of input tensors, made on the CPU.

All decoding and preprocessing lies behind `Feeder.batches`, so another data path replaces only that.
"""

import contextlib
import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter
from camshaft.vision.geometry import Geometry
from camshaft.vision.images import UnreadableImageError
from camshaft.vision.preprocess import prepare
from camshaft.vision.recipe import Recipe, ShapeRange, lies_within
from camshaft.vision.samples import Sample
from camshaft.vision.threads import in_parallel, prefetched, thread_count

log = logging.getLogger(__name__)

_MOST_WARNINGS = 20


class Batch(NamedTuple):
    samples: Sequence[Sample]
    geometries: Sequence[tuple[Geometry, ...]]
    feed: dict[str, Array]
    """A row for each sample, then copies of the last one if the engine needs more."""


class _Row(NamedTuple):
    sample: Sample
    geometries: tuple[Geometry, ...]
    values: dict[str, Array]


class Feeder:
    """Its batches hold up to `batch_size` samples, by default the most that the inputs take."""

    def __init__(
        self,
        inputs: Sequence[TensorInfo],
        shapes: Mapping[str, ShapeRange],
        recipe: Recipe,
        adapter: Adapter,
        batch_size: int | None = None,
        *,
        skip_unreadable: bool = False,
    ) -> None:
        self.inputs = tuple(TensorInfo(i.name, i.dtype, tuple(shapes[i.name][1])) for i in inputs)
        self.recipe = recipe
        self.adapter = adapter
        self.smallest_batch = max(shapes[tensor.name][0][0] for tensor in inputs)
        self.largest_batch = min(shapes[tensor.name][-1][0] for tensor in inputs)
        self.batch_size = min(max(batch_size or self.largest_batch, self.smallest_batch), self.largest_batch)
        self.unreadable: list[UnreadableImageError] = []
        self._shapes = shapes
        self._skip_unreadable = skip_unreadable

    def batches(self, samples: Iterable[Sample]) -> Generator[Batch]:
        """In order. Threads prepare the next ones meanwhile."""
        with contextlib.closing(self._batches(samples)) as batches:
            yield from prefetched(batches)

    def blank(self) -> dict[str, Array]:
        """The smallest batch of zeros."""
        return {
            i.name: np.zeros((self.smallest_batch, *self._shapes[i.name][1][1:]), i.dtype.numpy)
            for i in self.inputs
        }

    @contextlib.contextmanager
    def noting_unreadable(self) -> Iterator[None]:
        """Name and count an image that the block cannot read, unless that is to stop the work."""
        try:
            yield
        except UnreadableImageError as error:
            if not self._skip_unreadable:
                raise
            error.__cause__ = error.__context__ = None  # Tracebacks would keep decoders' buffers alive.
            self.unreadable.append(error.with_traceback(None))
            if len(self.unreadable) <= _MOST_WARNINGS:
                log.warning("%s It is left out.", error.cause)

    def _batches(self, samples: Iterable[Sample]) -> Generator[Batch]:
        rows: list[_Row] = []
        with contextlib.closing(in_parallel(self._row, samples, self.batch_size + thread_count())) as jobs:
            for job in jobs:
                with self.noting_unreadable():
                    row = job.result()
                    if rows and any(row.values[k].shape != v.shape for k, v in rows[0].values.items()):
                        yield self._stack(rows)
                        rows = []
                    rows.append(row)
                if len(rows) == self.batch_size:
                    yield self._stack(rows)
                    rows = []
        if rows:
            yield self._stack(rows)

    def _row(self, sample: Sample) -> _Row:
        images = [prepare(source, self.recipe) for source in sample.images]
        fed = self.adapter.feed(sample, images, self.inputs)
        values = {tensor.name: self._fitted(fed.get(tensor.name), tensor, sample) for tensor in self.inputs}
        return _Row(sample, tuple(image.geometry for image in images), values)

    def _fitted(self, given: Array | None, tensor: TensorInfo, sample: Sample) -> Array:
        shapes = self._shapes[tensor.name]
        if given is None or not lies_within(given.shape, shapes):
            taken = " to ".join(dict.fromkeys(format_shape(shapes[end][1:]) for end in (0, -1)))
            found = "nothing" if given is None else format_shape(given.shape)
            raise InputError(
                f"The input {tensor.name} takes {taken}, but {sample} gives it {found}.",
                "Check the network's name and the recipe, or build the engine for that size.",
            )
        rounded = np.rint(given) if tensor.dtype.is_integer and given.dtype.kind == "f" else given
        return rounded.astype(tensor.dtype.numpy, copy=False)

    def _stack(self, rows: list[_Row]) -> Batch:
        padded = rows + rows[-1:] * (self.smallest_batch - len(rows))
        feed = {name: np.array([row.values[name] for row in padded]) for name in rows[0].values}
        return Batch([row.sample for row in rows], [row.geometries for row in rows], feed)
