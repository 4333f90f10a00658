"""Detection of a dataset's categories, or of the user's captions, by name."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from camshaft.vision.inputs import Inputs
from camshaft.vision.predictor import Predictor
from camshaft.vision.task import Metrics
from camshaft.vision.tasks.detection.task import ObjectDetection
from camshaft.vision.tasks.grounding.detectors import GroundingDino, MaskGroundingDino, Prompted
from camshaft.vision.writing import write_json


@dataclass(frozen=True)
class OpenVocabulary(ObjectDetection):
    detector: GroundingDino

    def evaluate(self, predictor: Predictor, folder: Path | None) -> Metrics:
        """The caption is the categories' names; for KITTI labels, which list none, the detector's own."""
        assert self.truth is not None
        self.detector.label_count(predictor.outputs)
        coco = self.truth.read(self.images[0], self.detector.captions)
        phrases = tuple(category.name for category in coco.categories)
        samples = [Prompted(s.images, s.name, s.truth, phrases=phrases) for s in coco.samples(self.images[0])]
        ids = dict(enumerate(category.id for category in coco.categories))
        masked = isinstance(self.detector, MaskGroundingDino)
        outlined = any(item.segmentation for items in coco.annotations.values() for item in items)
        metrics = self._score(predictor, coco, samples, ids, folder, with_masks=masked and outlined)
        if masked and folder is not None:
            write_copies(folder, metrics, "OD")
        return metrics

    def infer(self, predictor: Predictor, folder: Path) -> None:
        self.detector.label_count(predictor.outputs)
        self._report(predictor, Inputs(self.images), self.detector.captions, folder)


def write_copies(folder: Path, metrics: Metrics, data_type: str) -> None:
    """Where TAO's Mask Grounding DINO puts its figures."""
    for name in ("latest_results", f"detailed_results_{data_type}_{datetime.now():%Y%m%d_%H%M%S}"):
        write_json(folder / f"{name}.json", metrics)
