"""EfficientDet, whose graph ends in its own suppression."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from camshaft.vision.samples import Result
from camshaft.vision.scores import best_first
from camshaft.vision.tasks.detection.boxes import Found
from camshaft.vision.tasks.detection.detector import Detector, Pattern


class EfficientDet(Detector):
    """A label is the model's class plus one, which is the category id that it was trained on."""

    kind: ClassVar[str] = "efficientdet"
    expected_outputs: ClassVar[dict[str, Pattern]] = {
        "num_detections": (1,),
        "detection_boxes": ("slots", 4),
        "detection_scores": ("slots",),
        "detection_classes": ("slots",),
    }

    def find(self, result: Result) -> Found:
        count, boxes, scores, classes = self._read(result)
        slots = best_first(scores[: int(count.item())], self.max_detections)
        placed = result.geometry.boxes_to_original(boxes[slots][:, [1, 0, 3, 2]])
        found = Found(placed, scores[slots], classes[slots].astype(np.intp) + 1)
        return found.where(found.scores >= self.threshold)

    def _require_fit(self, name: str, shape: Sequence[int | str], pattern: Pattern) -> None:
        """TensorFlow's own exports give the count no axis."""
        super()._require_fit(name, shape or (1,), pattern)
