"""`evaluate` and `inference`: a network's task, run on an engine."""

import contextlib
import logging
from collections.abc import Iterator

from camshaft.api import Engine, stages_of
from camshaft.vision.feeding import Feeder
from camshaft.vision.gpu.feeding import on_gpu
from camshaft.vision.predictor import Predictor
from camshaft.vision.task import Metrics
from camshaft.vision.writing import plain
from camshaft.workflow.names import Action
from camshaft.workflow.recipes import choose_recipe
from camshaft.workflow.results import Results
from camshaft.workflow.spec import Spec

log = logging.getLogger(__name__)


def run_task(spec: Spec, action: Action, engine: Engine, device: str | None, results: Results) -> Metrics:
    task = spec.task(action)
    with _predictor(spec, action, engine, device) as predictor:
        metrics: Metrics = {}
        if action is Action.INFERENCE:
            task.infer(predictor, results.folder)
        else:
            metrics = plain(task.evaluate(predictor, results.folder))
    metrics |= {
        "images": predictor.images,
        "unreadable_images": len(predictor.feeder.unreadable),
        "images_per_second": round(predictor.images / predictor.seconds, 2),
    }
    results.write_unreadable(predictor.feeder.unreadable)
    if action is Action.EVALUATE:
        results.write_metrics(metrics)
    return metrics


def headline_score(spec: Spec, engine: Engine, device: str | None) -> float:
    """The task's main figure on the spec's evaluation data. Higher is better, and no file is written."""
    task = spec.task(Action.EVALUATE)
    with _predictor(spec, Action.EVALUATE, engine, device) as predictor:
        return task.headline(task.evaluate(predictor, None))


@contextlib.contextmanager
def _predictor(spec: Spec, action: Action, engine: Engine, device: str | None) -> Iterator[Predictor]:
    adapter, asked = spec.adapter(action), spec.batch_size(action)
    shapes = {tensor.name: engine.shape_range(tensor.name) for tensor in engine.inputs}
    recipe = choose_recipe(spec, adapter, engine.inputs, shapes, engine.recipe)
    log.info("Preprocessing: %s.", recipe)
    skipping = spec.running(action).on_unreadable == "skip"
    feeder = Feeder(engine.inputs, shapes, recipe, adapter, asked, skip_unreadable=skipping)
    # Batch size changes no result, and a training spec's is often too large, so it is only clamped.
    if asked not in (None, feeder.batch_size):
        smallest, largest = feeder.smallest_batch, feeder.largest_batch
        log.warning(
            "The spec asks for batches of %d, but the engine takes %s; using %d.",
            asked,
            f"only {largest}" if smallest == largest else f"{smallest} to {largest}",
            feeder.batch_size,
        )
    with engine.context(device=device) as context:
        log.info("Running on %s in batches of %d.", context.device, feeder.batch_size)
        if spec.running(action).data_path == "auto":
            feeder = on_gpu(feeder, stages_of(engine, context.device))
        yield Predictor(context.run, feeder, engine.labels, context.device)
