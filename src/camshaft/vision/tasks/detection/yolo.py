"""YOLOs that give a candidate for each cell of several grids, and leave suppression to the caller."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import ModelError
from camshaft.core.shapes import format_shape
from camshaft.vision.geometry import Geometry, Pair
from camshaft.vision.samples import Result
from camshaft.vision.tasks.detection.boxes import Found, corners, suppress
from camshaft.vision.tasks.detection.detector import Detector, Fraction, Pattern

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_ROUNDING = 0.05  # What low precision may add to a probability.
_LARGEST_LOG_SIZE = 20  # No box is e^20 cells wide, whereas most models have one that is 20 pixels wide.


class _Yolo(Detector):
    leading_values: ClassVar[int]
    """How many of a cell's values come before its classes'."""

    overlap: Fraction = 0.65
    """The IoU above which the worse of two boxes of one class is dropped."""

    def _labels_in(self, sizes: dict[int | str, int | str]) -> int | None:
        values = sizes["values"]
        return values - self.leading_values if isinstance(values, int) else None

    def _bound(self, names: Sequence[str]) -> list[str]:
        if len(names) != 1:
            raise self._wrong_outputs(f"the model gives {', '.join(names)}")
        return list(names)

    def _cells_of(self, rows: Array, canvas: Pair) -> Array:
        """For each row, its cell's column, row and stride; after checking that the rows are a YOLO's."""
        cells = _cells(canvas, len(rows))
        if cells is None or rows.shape[1] <= self.leading_values:
            raise self._wrong_outputs(
                f"the model gives {len(rows)} cells of {rows.shape[1]} values, "
                f"which fit no grids over {format_shape(canvas)} pixels"
            )
        if rows[:, 4:].min() < -_ROUNDING or rows[:, 4:].max() > 1 + _ROUNDING:
            raise self._wrong_outputs("the values after the model's boxes are not all probabilities")
        return cells

    def _kept(self, result: Result, centred: Array, scores: Array, labels: Array) -> Found:
        boxes = corners(centred)
        kept = suppress(boxes, scores, labels, self.overlap, self.max_detections)
        return Found(result.geometry.boxes_to_original(boxes[kept]), scores[kept], labels[kept])


class Yolox(_Yolo):
    kind: ClassVar[str] = "yolox"
    expected_outputs: ClassVar[dict[str, Pattern]] = {"output": ("cells", "values")}
    leading_values: ClassVar[int] = 5

    decoded: bool = False
    """Whether the graph turns its offsets into pixels."""

    def find(self, result: Result) -> Found:
        (rows,) = self._read(result)
        cells = self._cells_of(rows, result.geometry.canvas)
        if rows[:, 2:4].min() < 0 if self.decoded else rows[:, 2:4].max() > _LARGEST_LOG_SIZE:
            raise ModelError(
                f"The model's boxes are {'offsets from cells' if self.decoded else 'in pixels already'}.",
                f"Set model.decode_in_inference={str(not self.decoded).lower()}.",
            )
        scores = rows[:, 4] * rows[:, 5:].max(axis=1)
        likely = scores >= self.threshold
        rows, cells = rows[likely], cells[likely]
        boxes = rows[:, :4]
        if not self.decoded:
            boxes = np.hstack([boxes[:, :2] + cells[:, :2], np.exp(boxes[:, 2:])]) * cells[:, 2:]
        boxes = boxes * np.tile(_rounding_of_sides(result.geometry), 2)
        return self._kept(result, boxes, scores[likely], rows[:, 5:].argmax(axis=1))


class YoloV8(_Yolo):
    kind: ClassVar[str] = "yolov8"
    expected_outputs: ClassVar[dict[str, Pattern]] = {"output0": ("values", "cells")}
    leading_values: ClassVar[int] = 4

    overlap: Fraction = 0.7

    def find(self, result: Result) -> Found:
        rows = self._read(result)[0].T
        self._cells_of(rows, result.geometry.canvas)
        scores = rows[:, 4:].max(axis=1)
        likely = scores >= self.threshold
        return self._kept(result, rows[likely, :4], scores[likely], rows[likely, 4:].argmax(axis=1))


def _rounding_of_sides(geometry: Geometry) -> Array:
    """Across and down. YOLOX's training scales boxes by a letterbox's ratio, but rounds the image's sides."""
    exact = np.multiply(geometry.original, np.divide(geometry.canvas, geometry.original).min())
    is_letterbox = np.array_equal(np.floor(exact), geometry.resized)
    return (geometry.resized / exact)[::-1] if is_letterbox else np.ones(2)


@functools.lru_cache(16)
def _cells(canvas: Pair, count: int) -> Array | None:
    for strides in _STRIDES:
        cells = [
            (column, row, stride)
            for stride in strides
            for row, column in np.ndindex(*(math.ceil(side / stride) for side in canvas))
        ]
        if len(cells) == count:
            return np.array(cells, np.float32)
    return None
