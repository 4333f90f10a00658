"""`evaluate` and `inference`: a network's task, run on an engine."""

import logging
from collections.abc import Sequence

from camshaft.api import Engine
from camshaft.engine.contents import TensorInfo
from camshaft.vision.predictor import Predictor
from camshaft.vision.recipe import Recipe, fit_recipe, image_input, overlay
from camshaft.vision.task import Metrics
from camshaft.workflow.names import Action
from camshaft.workflow.results import Results
from camshaft.workflow.spec import Spec

log = logging.getLogger(__name__)


def run_task(spec: Spec, action: Action, engine: Engine, device: str | None, results: Results) -> Metrics:
    task, images = spec.task(action), spec.images(action)
    tensor = image_input(engine.inputs)
    shapes = engine.shape_range(tensor.name)
    recipe = _recipe(spec, engine, tensor, shapes)
    smallest, largest = shapes[0][0], shapes[-1][0]
    batch_size = _batch_size(spec.batch_size(action), smallest, largest)
    with engine.context(device=device) as context:
        log.info("Running on %s in batches of %d.", context.device, batch_size)
        predictor = Predictor(context.run, tensor, recipe, batch_size=batch_size, smallest_batch=smallest)
        if action is Action.INFERENCE:
            task.infer(images, predictor, engine.labels, results.folder)
            return _throughput(predictor)
        metrics = task.evaluate(images, predictor, engine.labels) | _throughput(predictor)
    results.write_metrics(metrics)
    return metrics


def _throughput(predictor: Predictor) -> Metrics:
    return {"images": predictor.images, "images_per_second": round(predictor.images / predictor.seconds, 2)}


def _recipe(spec: Spec, engine: Engine, tensor: TensorInfo, shapes: Sequence[Sequence[int]]) -> Recipe:
    """The spec's word, else the engine's, else the network's."""
    stored = engine.recipe or {}
    recipe = fit_recipe(overlay(spec.default_recipe, stored, spec.stated_recipe()), tensor, shapes)
    used = recipe.model_dump(mode="json")
    if changed := [key for key in spec.stated_recipe() if key in stored and used[key] != stored[key]]:
        was = ", ".join(f"{key} {stored[key]}" for key in changed)
        log.warning("The spec replaces part of the recipe that the engine was built with: %s.", was)
    log.info("Preprocessing: %s.", recipe)
    return recipe


def _batch_size(asked: int | None, smallest: int, largest: int) -> int:
    """Batch size changes no result, and a training spec's is often too large, so it is clamped."""
    size = min(max(asked or largest, smallest), largest)
    if asked not in (None, size):
        log.warning(
            "The spec asks for batches of %d, but the engine takes %s; using %d.",
            asked,
            f"only {size}" if smallest == largest else f"{smallest} to {largest}",
            size,
        )
    return size
