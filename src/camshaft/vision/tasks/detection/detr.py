"""Transformers that give one box for each query, and need no suppression."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.engine.contents import TensorInfo
from camshaft.vision.geometry import Geometry
from camshaft.vision.gpu.digests import Digest, sample_shape
from camshaft.vision.samples import Result, Sample
from camshaft.vision.scores import best_first, sigmoid
from camshaft.vision.tasks.detection.boxes import Found, best_pairs, corners
from camshaft.vision.tasks.detection.detector import Detector, Pattern
from camshaft.vision.tasks.detection.digests import CANDIDATES, best_queries

_PIXEL_MASK = "pixel_mask"
_PICKED_ON_THE_GPU = 300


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
        self, sample: Sample, geometries: Sequence[Geometry], inputs: Sequence[TensorInfo]
    ) -> dict[str, Array]:
        fed = dict(sample.tensors)
        usual = {tensor.name: tuple(map(int, tensor.shape or ()))[-2:] for tensor in inputs}
        if _PIXEL_MASK in usual:
            # With nothing masked, boxes are fractions of the whole input, as for a model with no mask.
            follows_image = usual[_PIXEL_MASK] == usual[self.image_inputs(inputs)[0].name]
            fed[_PIXEL_MASK] = np.ones(geometries[0].canvas if follows_image else usual[_PIXEL_MASK], bool)
        return fed

    def find(self, result: Result) -> Found:
        if result.digest and self.max_detections <= _PICKED_ON_THE_GPU:
            boxes, scores, labels = (result.digest[part][: self.max_detections] for part in CANDIDATES)
        else:
            boxes, scores, labels = self._picked(*self._read(result))
        placed = result.geometry.boxes_to_original(boxes, normalised=True)
        return Found(placed, scores, labels).where(scores >= self.threshold)

    def digest(self, outputs: Sequence[TensorInfo]) -> Digest | None:
        if not (suiting := self._suiting(outputs)) or sample_shape(suiting[0])[1] <= self.softmax:
            return None
        return best_queries(suiting[0], suiting[1], _PICKED_ON_THE_GPU, self.softmax)

    def _picked(self, logits: Array, boxes: Array) -> tuple[Array, Array, Array]:
        if self.softmax:
            powers = np.exp(logits - logits.max(axis=1, keepdims=True))
            chances = powers[:, :-1] / powers.sum(axis=1, keepdims=True)
            queries = best_first(chances.max(axis=1), self.max_detections)
            labels = chances[queries].argmax(axis=1)
            scores = chances[queries, labels]
        else:
            queries, labels = best_pairs(logits, self.max_detections)
            scores = sigmoid(logits[queries, labels])
        return corners(boxes[queries]), scores, labels

    def _labels_in(self, sizes: dict[int | str, int | str]) -> int | None:
        count = super()._labels_in(sizes)
        return count and count - self.softmax
