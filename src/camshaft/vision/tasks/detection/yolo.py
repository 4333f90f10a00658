"""YOLOs that give a candidate for each cell of several grids, and leave suppression to the caller."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.core.errors import ModelError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.geometry import Geometry, Pair
from camshaft.vision.gpu.digests import LARGEST, Digest, sample_shape
from camshaft.vision.samples import Outputs, Result
from camshaft.vision.scores import Fraction
from camshaft.vision.tasks.detection import digests
from camshaft.vision.tasks.detection.boxes import Found, corners, suppress
from camshaft.vision.tasks.detection.detector import Detector, Pattern

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
_ROUNDING = 0.05  # What low precision may add to a probability.
_LARGEST_LOG_SIZE = 20.0  # No box is e^20 cells wide, whereas most models have one that is 20 pixels wide.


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

    def _likely(self, digest: Outputs) -> tuple[Array, Array, Array]:
        likely = digest["scores"] >= self.threshold
        boxes, scores, labels = (digest[part][likely] for part in digests.CANDIDATES)
        return boxes, scores, labels

    def _kept(self, result: Result, boxes: Array, scores: Array, labels: Array) -> Found:
        kept = suppress(boxes, scores, labels, self.overlap, self.max_detections)
        return Found(result.geometry.boxes_to_original(boxes[kept]), scores[kept], labels[kept])


class Yolox(_Yolo):
    kind: ClassVar[str] = "yolox"
    expected_outputs: ClassVar[dict[str, Pattern]] = {"output": ("cells", "values")}
    leading_values: ClassVar[int] = 5

    decoded: bool = False
    """Whether the graph turns its offsets into pixels."""

    def find(self, result: Result) -> Found:
        boxes, scores, labels = self._likely(result.digest) if result.digest else self._decoded(result)
        return self._kept(result, boxes * np.tile(_rounding_of_sides(result.geometry), 2), scores, labels)

    def digest(self, outputs: Sequence[TensorInfo]) -> Digest | None:
        if not (suiting := self._suiting(outputs)) or sample_shape(suiting[0])[1] <= self.leading_values:
            return None
        digest = Digest("box decoding", _grids)
        g, rows = digest.graph, digest.read(suiting[0], "cells", "values")
        cells = g.input("grids", DType.FLOAT32, "cells", 3)
        centres, sizes = digests.columns(g, rows, 0, 2), digests.columns(g, rows, 2, 4)
        digest.expect(centres, 3)
        digest.expect(sizes, 3, *((0.0, LARGEST) if self.decoded else (-LARGEST, _LARGEST_LOG_SIZE)))
        digest.expect(digests.columns(g, rows, 4), 3, -_ROUNDING, 1 + _ROUNDING)
        if not self.decoded:
            strides = digests.columns(g, cells, 2)
            centres = g.Mul(g.Add(centres, digests.columns(g, cells, 0, 2)), strides)
            sizes = g.Mul(g.Exp(sizes), strides)
        chances, labels = digests.best_labels(g, digests.columns(g, rows, 5))
        scores = g.Mul(g.Squeeze(digests.columns(g, rows, 4, 5), [-1]), chances)
        return digest.give(boxes=digests.corners(g, centres, sizes), scores=scores, labels=labels)

    def _decoded(self, result: Result) -> tuple[Array, Array, Array]:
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
        return corners(boxes), scores[likely], rows[:, 5:].argmax(axis=1)


class YoloV8(_Yolo):
    kind: ClassVar[str] = "yolov8"
    expected_outputs: ClassVar[dict[str, Pattern]] = {"output0": ("values", "cells")}
    leading_values: ClassVar[int] = 4

    overlap: Fraction = 0.7

    def find(self, result: Result) -> Found:
        if result.digest and _cells(result.geometry.canvas, len(result.digest["scores"])) is not None:
            return self._kept(result, *self._likely(result.digest))
        rows = self._read(result)[0].T
        self._cells_of(rows, result.geometry.canvas)
        scores = rows[:, 4:].max(axis=1)
        likely = scores >= self.threshold
        return self._kept(result, corners(rows[likely, :4]), scores[likely], rows[likely, 4:].argmax(axis=1))

    def digest(self, outputs: Sequence[TensorInfo]) -> Digest | None:
        if not (suiting := self._suiting(outputs)) or sample_shape(suiting[0])[0] <= self.leading_values:
            return None
        digest = Digest("box decoding")
        g = digest.graph
        rows = g.Transpose(digest.read(suiting[0], "values", "cells"), perm=[0, 2, 1])
        digest.expect(digests.columns(g, rows, 0, 4), 3)
        digest.expect(digests.columns(g, rows, 4), 3, -_ROUNDING, 1 + _ROUNDING)
        scores, labels = digests.best_labels(g, digests.columns(g, rows, 4))
        boxes = digests.corners(g, digests.columns(g, rows, 0, 2), digests.columns(g, rows, 2, 4))
        return digest.give(boxes=boxes, scores=scores, labels=labels)


def _rounding_of_sides(geometry: Geometry) -> Array:
    """Across and down. YOLOX's training scales boxes by a letterbox's ratio, but rounds the image's sides."""
    exact = np.multiply(geometry.original, np.divide(geometry.canvas, geometry.original).min())
    is_letterbox = np.array_equal(np.floor(exact), geometry.resized)
    return (geometry.resized / exact)[::-1] if is_letterbox else np.ones(2)


def _grids(geometries: Sequence[Geometry], shape: Sequence[int]) -> dict[str, Array] | None:
    cells = _cells(geometries[0].canvas, shape[1])
    return None if cells is None else {"grids": cells}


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
