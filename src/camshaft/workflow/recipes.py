"""The recipe for a spec and a model: the spec's word, else the engine's, else the network's."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from camshaft.core.dtypes import Array
from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import TASK_KEY, Adapter
from camshaft.vision.feeding import Feeder
from camshaft.vision.recipe import ImageShape, Recipe, ShapeRange, fit_recipe, overlay
from camshaft.workflow.names import Action
from camshaft.workflow.spec import Spec

log = logging.getLogger(__name__)

Shapes = Mapping[str, ShapeRange]


def choose_recipe(
    spec: Spec,
    adapter: Adapter,
    inputs: Sequence[TensorInfo],
    shapes: Shapes,
    stored: Mapping[str, Any] | None = None,
) -> Recipe:
    held = {key: value for key, value in (stored or {}).items() if key != TASK_KEY}
    tensor, image_shapes, image = _image_input(spec, adapter, inputs, shapes)
    stated = spec.stated_recipe(image)
    settings = overlay(spec.usual_recipe(image), held, adapter.recipe_changes(image_shapes), stated)
    recipe = fit_recipe(settings, tensor, image_shapes)
    used = recipe.model_dump(mode="json")
    if changed := [key for key in stated if key in held and used[key] != held[key]]:
        was = ", ".join(f"{key} {held[key]}" for key in changed)
        log.warning("The spec replaces part of the recipe that the engine was built with: %s.", was)
    return recipe


def recipe_to_store(spec: Spec, inputs: Sequence[TensorInfo], shapes: Shapes) -> dict[str, Any] | None:
    adapter = spec.adapter(Action.GEN_TRT_ENGINE)
    if not adapter.image_inputs(inputs):
        return None
    *_, image = _image_input(spec, adapter, inputs, shapes)
    if not (spec.usual_recipe(image) or spec.stated_recipe(image)):
        return None
    try:
        recipe = choose_recipe(spec, adapter, inputs, shapes)
    except OptionError as error:
        if spec.stated_recipe(image):
            raise
        # The network's usual recipe does not suit this model, which is no reason to refuse it an engine.
        log.warning("The engine will hold no recipe, so evaluate and inference will need one. %s", error)
        return None
    log.info("Preprocessing: %s.", recipe)
    return recipe.model_dump(mode="json") | {TASK_KEY: adapter.stored()}


def calibration_batches(
    spec: Spec, inputs: Sequence[TensorInfo], shapes: Shapes, paths: Sequence[Path]
) -> Iterator[dict[str, Array]]:
    """Feeds made from images as `evaluate` would make them, in batches that `shapes` allow.

    An unreadable image is named in the log and left out.
    """
    adapter = spec.adapter(Action.GEN_TRT_ENGINE)
    recipe = choose_recipe(spec, adapter, inputs, shapes)
    feeder = Feeder(inputs, shapes, recipe, adapter, skip_unreadable=True)
    samples = list(spec.calibration_samples(paths))
    yield from (batch.feed for batch in feeder.batches(samples))
    if feeder.unreadable:
        if len(feeder.unreadable) == len(samples):
            raise feeder.unreadable[0]
        log.warning("Left out as unreadable: %d of the calibration images.", len(feeder.unreadable))


def _image_input(
    spec: Spec, adapter: Adapter, inputs: Sequence[TensorInfo], shapes: Shapes
) -> tuple[TensorInfo, ShapeRange, ImageShape]:
    images = adapter.image_inputs(inputs)
    if not images:
        raise UnsupportedError("No input of the model takes a batch of images.", "Check the model.")
    ranges = [adapter.image_shape(shape) for shape in shapes[images[0].name]]
    return images[0], ranges, ImageShape.of(ranges[1], spec.preprocess.layout)
