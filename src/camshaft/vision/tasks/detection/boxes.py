"""The arithmetic that turns a network's candidates into detections."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.vision.coco_scores import Rle
from camshaft.vision.scores import best_first


@dataclass(frozen=True)
class Found:
    """The objects in one image, best first."""

    boxes: Array
    """[count, (x1, y1, x2, y2)] in the image's own pixels."""
    scores: Array
    labels: Array
    masks: Array | None = None
    """Of objects, each an Rle at the image's size."""

    def where(self, kept: Array) -> Self:
        masks = None if self.masks is None else self.masks[kept]
        return type(self)(self.boxes[kept], self.scores[kept], self.labels[kept], masks)

    def mask(self, number: int) -> Rle | None:
        return None if self.masks is None else self.masks[number]


def corners(centred: Array) -> Array:
    """[count, (cx, cy, width, height)] as [count, (x1, y1, x2, y2)]."""
    centres, reach = centred[:, :2], centred[:, 2:] / 2
    return np.hstack([centres - reach, centres + reach])


def best_pairs(scores: Array, count: int) -> tuple[Array, Array]:
    """The rows and columns of the `count` highest of [queries, classes] `scores`."""
    return np.divmod(best_first(scores.ravel(), count), scores.shape[1])


def suppress(boxes: Array, scores: Array, labels: Array, overlap: float, count: int) -> Array:
    """The places of up to `count` boxes, none with an IoU above `overlap` with a better one of its label."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    waiting, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(waiting) and len(kept) < count:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        alike = np.flatnonzero(labels[waiting] == labels[best])
        rivals = boxes[waiting[alike]]
        sides = np.minimum(rivals[:, 2:], boxes[best, 2:]) - np.maximum(rivals[:, :2], boxes[best, :2])
        shared = sides.clip(0).prod(axis=1)
        waiting = np.delete(waiting, alike[shared > overlap * (areas[waiting[alike]] + areas[best] - shared)])
    return np.array(kept, np.intp)
