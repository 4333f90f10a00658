"""Samples as batches of input tensors, decoded and resampled on the GPU."""

import contextlib
import functools
import logging
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camshaft.core.dtypes import Array, DType
from camshaft.engine.file import aligned
from camshaft.runtime.cuda.dlpack import OutputTensor
from camshaft.runtime.cuda.pool import Pool, rounded_up
from camshaft.vision.feeding import Batch, Feeder, Row
from camshaft.vision.geometry import Geometry
from camshaft.vision.gpu.jpeg import Jpeg, decoder_on, may_be_jpeg, read_plain_jpeg
from camshaft.vision.gpu.resampling import (
    Sampling,
    batch_tables,
    recipe_tables,
    resampling_graph,
    sampling_of,
)
from camshaft.vision.gpu.stages import Stage, Stages
from camshaft.vision.images import read_image
from camshaft.vision.preprocess import visible_pixels
from camshaft.vision.samples import Sample, Source, read_source
from camshaft.vision.threads import Pace, in_parallel, prefetched, thread_count

log = logging.getLogger(__name__)


@dataclass
class _Picture:
    content: Jpeg | Array
    nbytes: int
    """Once it is decoded."""
    geometry: Geometry
    sampling: Sampling
    start: int = 0
    """In its batch's buffer."""


_Rows = list[tuple[Row, list[_Picture]]]


def on_gpu(feeder: Feeder, stages: Stages) -> Feeder:
    """The same batches from the GPU, if the engine holds the kernels that they need."""
    tensors = feeder.image_inputs
    if not stages.by_name or not tensors or feeder.adapter.tiles_images:
        return feeder
    stage = stages.find(resampling_graph(feeder.recipe, tensors[0].dtype))
    if stage is None or len({(t.dtype, *map(tuple, feeder.shapes[t.name])) for t in tensors}) > 1:
        log.info("Images are prepared on the CPU, as the engine holds no kernels for this recipe.")
        return feeder
    log.info("Images are prepared on the GPU.")
    return GpuFeeder(feeder, stage, stages)


class GpuFeeder(Feeder):
    """Reading, decoding and resampling each work a batch ahead of the next."""

    def __init__(self, like: Feeder, stage: Stage, stages: Stages) -> None:
        super().__init__(
            like.inputs, like.shapes, like.recipe, like.adapter, like.batch_size, skip_unreadable=like.skips
        )
        self.stages = stages
        self._stage = stage
        self._most_bytes, self._most_lines, self._most_taps = map(stage.most, ("bytes", "lines", "taps_down"))
        self._placement = functools.lru_cache(1024)(self._place)
        self._decoder = decoder_on(stages.gpu) if stages.gpu else None
        self._stream = stages.gpu.stream() if stages.gpu else None
        self._pool = Pool(self._stream) if self._stream else None
        self._tables = {
            name: self._resident(name, table) for name, table in recipe_tables(self.recipe).items()
        }

    def _resident(self, name: str, table: Array) -> Array | OutputTensor:
        return table if self._pool is None else OutputTensor.holding(table, name, self._pool)

    def _batches(self, samples: Iterable[Sample]) -> Generator[Batch]:
        with (
            contextlib.closing(self._groups(samples)) as groups,
            contextlib.closing(prefetched(groups)) as read,
            contextlib.closing(prefetched(map(self._decoded, read))) as decoded,
        ):
            yield from (self._resampled(rows, pixels) for rows, pixels in decoded if rows)

    def _groups(self, samples: Iterable[Sample]) -> Generator[_Rows]:
        """A batch ends early where its images would not fit the kernels' buffers."""
        rows: _Rows = []
        nbytes = lines = 0
        pace = Pace()

        def is_quick(sample: Sample) -> bool:
            return self._decoder is not None and all(map(may_be_jpeg, sample.images)) and pace.is_quick()

        with contextlib.closing(in_parallel(self._read, samples, 2 * thread_count(), is_quick)) as jobs:
            for row, pictures in filter(None, map(pace.timed, jobs)):
                more_bytes = sum(aligned(picture.nbytes) for picture in pictures)
                more_lines = max((len(picture.sampling.lines) for picture in pictures), default=0)
                is_full = nbytes + more_bytes > self._most_bytes or lines + more_lines > self._most_lines
                if rows and (is_full or len(rows) == self.batch_size or row.sizes != rows[0][0].sizes):
                    yield rows
                    rows, nbytes, lines = [], 0, 0
                rows.append((row, pictures))
                nbytes, lines = nbytes + more_bytes, lines + more_lines
        if rows:
            yield rows

    def _read(self, sample: Sample) -> tuple[Row, list[_Picture]] | None:
        with self.noting_unreadable():
            pictures = [self._picture(source) for source in sample.images]
            geometries = tuple(picture.geometry for picture in pictures)
            shapes = {
                tensor.name: self.recipe.shape_at(*geometry.canvas)
                for tensor, geometry in zip(self.image_inputs, geometries, strict=False)
            }
            return self._completed(sample, geometries, {}, shapes), pictures
        return None

    def _picture(self, source: Source) -> _Picture:
        channels = self.recipe.channels
        if self._decoder and may_be_jpeg(source) and (file := read_plain_jpeg(source)):
            geometry, sampling = self._placement(file.height, file.width)
            if sampling is not None:
                return _Picture(file, file.height * file.width * channels, geometry, sampling)
        image = read_source(source, self.recipe.mode)
        geometry, sampling = self._placement(image.height, image.width)
        pixels = np.asarray(image)
        if sampling is None:
            pixels = np.rint(visible_pixels(image, geometry, self.recipe.interpolation)).astype(np.uint8)
            size, (top, left) = pixels.shape[:2], (part.start for part in geometry.window)
            sampling = sampling_of(Geometry(size, size, (top, left), geometry.canvas), "nearest", channels)
        return _Picture(pixels, pixels.nbytes, geometry, sampling)

    def _place(self, height: int, width: int) -> tuple[Geometry, Sampling | None]:
        """An image that is too large for the kernels has no sampling, and the CPU resizes it."""
        geometry, channels = Geometry.of(self.recipe, height, width), self.recipe.channels
        most_pixels = self._most_bytes // (channels * 2 * len(self.image_inputs))
        if height * width > min(most_pixels, Image.MAX_IMAGE_PIXELS or most_pixels):
            return geometry, None
        sampling = sampling_of(geometry, self.recipe.interpolation, channels)
        fits = sampling.most_taps <= self._most_taps and len(sampling.lines) <= self._most_lines
        return geometry, sampling if fits else None

    def _decoded(self, rows: _Rows) -> tuple[_Rows, Array | OutputTensor]:
        """The rows that could be decoded, and one buffer of all their pixels."""
        pictures, end = [picture for _, own in rows for picture in own], 0
        for picture in pictures:
            picture.start, end = end, end + aligned(picture.nbytes)
        capacity = min(rounded_up(end), self._most_bytes)
        if self._pool is None or self._stream is None:
            buffer = np.zeros(capacity, np.uint8)
            for picture in pictures:
                buffer[picture.start : picture.start + picture.nbytes] = np.ravel(picture.content)
            return rows, buffer
        pixels = OutputTensor(self._pool.lease("pixels", capacity), (capacity,), DType.UINT8)
        on_gpu = self._decoded_on_gpu(pictures, pixels.address)
        if len(on_gpu) == len(pictures):
            return rows, pixels
        whole = []
        for row, own in rows:
            with self.noting_unreadable():
                for source, picture in zip(row.sample.images, own, strict=True):
                    if picture.start not in on_gpu:
                        self._stream.upload(pixels.address + picture.start, self._on_cpu(source, picture))
                whole.append((row, own))
        return whole, pixels

    def _decoded_on_gpu(self, pictures: Sequence[_Picture], address: int) -> set[int]:
        """The starts of those that were."""
        files = {picture.start: picture.content for picture in pictures if isinstance(picture.content, Jpeg)}
        if not files or self._decoder is None or self._stream is None:
            return set()
        starts = list(files)
        addresses = [address + start for start in starts]
        failed = self._decoder.decode(list(files.values()), addresses, self.recipe.channels, self._stream)
        return set(starts).difference(starts[place] for place in failed)

    def _on_cpu(self, source: Source, picture: _Picture) -> Array:
        if not isinstance(picture.content, Jpeg):
            return picture.content
        assert isinstance(source, Path)
        return np.asarray(read_image(source, self.recipe.mode, picture.content.content))

    def _resampled(self, rows: _Rows, pixels: Array | OutputTensor) -> Batch:
        batch = self._stack([row for row, _ in rows])
        count = max(len(rows), self.smallest_batch)
        for tensor, pictures in zip(
            self.image_inputs, zip(*(own for _, own in rows), strict=True), strict=False
        ):
            samplings, starts = [p.sampling for p in pictures], [p.start for p in pictures]
            tables: dict[str, Any] = batch_tables(samplings, starts, pictures[0].geometry.canvas, count)
            batch.feed[tensor.name] = self._stage.run(self._tables | tables | {"pixels": pixels})["images"]
        return batch
