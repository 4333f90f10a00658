"""Transformers that give one box for each query, and need no suppression."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.engine.contents import TensorInfo
from camshaft.vision.preprocess import Prepared
from camshaft.vision.samples import Result, Sample
from camshaft.vision.tasks.detection.boxes import Found, best_first, best_pairs, corners, sigmoid
from camshaft.vision.tasks.detection.detector import Detector, Pattern

_PIXEL_MASK = "pixel_mask"


class Detr(Detector):
    kind: ClassVar[str] = "detr"
    expected_outputs: ClassVar[dict[str, Pattern]] = {
        "pred_logits": ("queries", "classes"),
        "pred_boxes": ("queries", 4),
    }

    softmax: bool = False
    """Whether a query's classes compete, with the last for no object. If not, each has a sigmoid."""

    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return super().image_inputs([tensor for tensor in inputs if tensor.name != _PIXEL_MASK])

    def feed(
        self, sample: Sample, images: Sequence[Prepared], inputs: Sequence[TensorInfo]
    ) -> dict[str, Array]:
        fed = super().feed(sample, images, inputs)
        usual = {tensor.name: tuple(map(int, tensor.shape or ()))[-2:] for tensor in inputs}
        if _PIXEL_MASK in usual:
            # With nothing masked, boxes are fractions of the whole input, as for a model with no mask.
            follows_image = usual[_PIXEL_MASK] == usual[self.image_inputs(inputs)[0].name]
            fed[_PIXEL_MASK] = np.ones(
                images[0].geometry.canvas if follows_image else usual[_PIXEL_MASK], bool
            )
        return fed

    def find(self, result: Result) -> Found:
        logits, boxes = self._read(result)
        if self.softmax:
            powers = np.exp(logits - logits.max(axis=1, keepdims=True))
            chances = powers[:, :-1] / powers.sum(axis=1, keepdims=True)
            queries = best_first(chances.max(axis=1), self.max_detections)
            labels = chances[queries].argmax(axis=1)
            scores = chances[queries, labels]
        else:
            queries, labels = best_pairs(logits, self.max_detections)
            scores = sigmoid(logits[queries, labels])
        placed = result.geometry.boxes_to_original(corners(boxes[queries]), normalised=True)
        return Found(placed, scores, labels).where(scores >= self.threshold)

    def _labels_in(self, sizes: dict[int | str, int | str]) -> int | None:
        count = super()._labels_in(sizes)
        return count and count - self.softmax
