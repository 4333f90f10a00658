"""Segmentation as the actions run it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from camshaft.core.errors import InputError
from camshaft.vision.adapter import Prediction
from camshaft.vision.inputs import Inputs
from camshaft.vision.predictor import Predictor
from camshaft.vision.samples import Result
from camshaft.vision.task import Metrics
from camshaft.vision.tasks.segmentation.adapters import QuerySegmenter, Segmenter
from camshaft.vision.tasks.segmentation.classes import Classes, ClassSource
from camshaft.vision.tasks.segmentation.datasets import Dataset
from camshaft.vision.tasks.segmentation.files import PredictionFiles
from camshaft.vision.tasks.segmentation.predictions import (
    InstancePrediction,
    PanopticPrediction,
    SemanticPrediction,
)
from camshaft.vision.tasks.segmentation.scoring import Scoring

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Segmentation:
    """The data comes from functions, so that each action reads only its own keys."""

    segmenter: Segmenter
    class_source: ClassSource
    read_dataset: Callable[[], Dataset]
    locate_images: Callable[[], Sequence[Path]]
    overlay_folder: str | None = None

    def evaluate(self, predictor: Predictor, folder: Path | None) -> Metrics:
        segmenter, dataset = self.segmenter, self.read_dataset()
        mode, count = segmenter.mode_of(predictor.outputs), segmenter.class_count(predictor.outputs)
        classes = self.class_source.classes(count, predictor.labels, dataset.categories)
        if mode == "instance":  # Average precision ranks every prediction.
            segmenter = segmenter.model_copy(update={"threshold": 0})
        log.info("Scoring %s segmentation at each image's own size.", mode)
        metrics: Metrics = getattr(
            Scoring(predictor, _decoder(segmenter, classes), dataset, classes, folder), mode
        )()
        return metrics

    def infer(self, predictor: Predictor, folder: Path) -> None:
        segmenter, inputs = self.segmenter, Inputs(self.locate_images())
        classes = self.class_source.classes(segmenter.class_count(predictor.outputs), predictor.labels, ())
        if segmenter.mode_of(predictor.outputs) == "panoptic" and not classes.stuff:
            log.warning("No class is known to be stuff, so no segments are merged. See dataset.label_map.")
        decode, files = _decoder(segmenter, classes), PredictionFiles(folder, classes, self.overlay_folder)
        files.require_apart_from(inputs.files)
        count = sum(
            1 for _ in predictor.map(inputs, lambda result: files.write(result.sample, decode(result)))
        )
        log.info("Wrote the masks and overlays of %d images into %s.", count, folder)

    def headline(self, metrics: Metrics) -> float:
        return float(next(metrics[name] for name in ("mIOU", "AP", "PQ") if name in metrics))


def _decoder(segmenter: Segmenter, classes: Classes) -> Callable[[Result], Prediction]:
    if isinstance(segmenter, QuerySegmenter):
        segmenter = segmenter.model_copy(update={"stuff": classes.stuff})
    decode = partial(segmenter.decode, labels=classes.names)

    def decode_known(result: Result) -> Prediction:
        prediction = decode(result)
        for index in _indices_in(prediction):
            if not 0 <= index < len(classes):
                raise InputError(
                    f"The model gave {result.sample} class index {index}, beyond its {len(classes)} classes.",
                    "Give the palette, or model.sem_seg_head.num_classes, as in training.",
                )
        return prediction

    return decode_known


def _indices_in(prediction: Prediction) -> list[int]:
    """Enough of its class indices to include the least and the greatest."""
    if isinstance(prediction, SemanticPrediction):
        return [prediction.classes.min(), prediction.classes.max()]
    if isinstance(prediction, InstancePrediction):
        return [item.index for item in prediction.instances]
    return [item.index for item in prediction.segments] if isinstance(prediction, PanopticPrediction) else []
