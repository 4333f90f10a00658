"""The inputs of a comparison: arrays from files, images through the engine's recipe, or random numbers."""

import contextlib
import functools
import itertools
import logging
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.analysis.benchmark import chosen_shapes
from camshaft.analysis.comparing.boxes import Boxes
from camshaft.analysis.comparing.comparer import Batch
from camshaft.builder.check.cases import Case, CaseMaker
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, OptionError
from camshaft.core.files import as_path
from camshaft.core.npz import read_arrays
from camshaft.engine.contents import Contents
from camshaft.runtime.binding import Shapes, bind, bind_shapes, host_array
from camshaft.runtime.devices import EMULATOR
from camshaft.vision import feeding
from camshaft.vision.inputs import Inputs
from camshaft.vision.predict import stored_task
from camshaft.vision.samples import Outputs, Result
from camshaft.vision.tasks.detection.detector import Detector

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    arrays: Sequence[str]
    images: Sequence[str]
    most_images: int
    shapes: Shapes
    seed: int


def batches_of(data: Data, engine: Contents, graph: ir.Model, device: str) -> Iterator[Batch]:
    if data.arrays:
        return (Batch(_read_case(engine, path)) for path in data.arrays)
    if data.images:
        return _image_batches(engine, data.images, data.most_images)
    shapes = data.shapes
    if not shapes and device == EMULATOR:
        shapes = engine.profiles[0].shapes_at(engine.profiles[0].smallest)
    profile, sizes = bind_shapes(engine, chosen_shapes(engine, shapes))
    return iter([Batch(CaseMaker(engine, graph, [], pixels=False).make(profile, sizes, data.seed))])


def _read_case(engine: Contents, path: str) -> Case:
    arrays = read_arrays(as_path(path, "the inputs"))
    try:
        return _case(engine, arrays)
    except InputError as error:
        raise InputError(f"{path} does not suit the engine. {error.cause}", error.remedy) from error


def _case(engine: Contents, given: Mapping[str, Array]) -> Case:
    arrays = {name: host_array(name, array) for name, array in given.items()}
    profile, sizes = bind(engine, arrays)
    inputs = {info.name: np.asarray(arrays[info.name], info.dtype.numpy, order="C") for info in engine.inputs}
    return Case(inputs, profile, sizes, "given", is_verbatim=True)


def _image_batches(engine: Contents, paths: Sequence[str], most: int) -> Iterator[Batch]:
    if not engine.recipe:
        raise OptionError(
            "The engine holds no preprocessing recipe, so it cannot take images.",
            "Build it with --preprocess or from a spec, or give arrays with --inputs.",
        )
    shapes = engine.profiles[0].ranges
    adapter, recipe = stored_task(engine.recipe, engine.inputs, shapes, {})
    if (count := adapter.images_taken(engine.inputs)) > 1:
        raise OptionError(f"This network takes {count} images at a time.", "Give its arrays with --inputs.")
    samples = Inputs([as_path(path, "the images") for path in paths])
    if (found := operator.length_hint(samples)) > most:
        log.info("Comparing on the first %d of %d images; --max-images changes that.", most, found)
    feeder = feeding.Feeder(engine.inputs, shapes, recipe, adapter, shapes[engine.inputs[0].name][1][0])
    with contextlib.closing(feeder.batches(itertools.islice(samples, most))) as batches:
        for batch in batches:
            detect = functools.partial(_detect, adapter, batch) if isinstance(adapter, Detector) else None
            yield Batch(_case(engine, batch.feed), detect)


def _detect(detector: Detector, batch: feeding.Batch, outputs: Mapping[str, Array]) -> list[Boxes]:
    rows, images = len(next(iter(batch.feed.values()))), []
    for row, (sample, geometries) in enumerate(zip(batch.samples, batch.geometries, strict=True)):
        # Where a detector would refuse NaN, it finds nothing, and the comparison goes on to say why.
        own = {name: np.nan_to_num(array, nan=-1e4) for name, array in outputs.items()}
        with np.errstate(all="ignore"):
            found = detector.find(Result(sample, Outputs(own, row, rows), geometries, None))
        images.append(Boxes(found.boxes, found.labels))
    return images
