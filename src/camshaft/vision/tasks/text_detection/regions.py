"""Regions of text from the probability map of a DB (differentiable binarization) network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError
from camshaft.core.shapes import format_shape
from camshaft.vision.adapter import Adapter, Labels, Prediction
from camshaft.vision.samples import Result
from camshaft.vision.scores import Fraction

Ratio = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_THINNEST_CORE = 3
_THINNEST_REGION = 5
_ROUNDING = 0.01  # How far a narrow type may carry a probability beyond 0 or 1.


@dataclass(frozen=True)
class TextRegions(Prediction):
    outlines: tuple[Array, ...]
    """Each is [points, (x, y)] in the image's pixels. The best comes first."""
    scores: Array


class TextDetector(Adapter):
    """The network marks a shrunken core of each word, which is grown again by area x ratio / perimeter."""

    kind: ClassVar[str] = "text_detection"

    thresh: Fraction = 0.3
    box_thresh: Fraction = 0.55
    max_candidates: PositiveInt = 1000
    unclip_ratio: Ratio = 1.5
    polygon: bool = False

    def decode(self, result: Result, labels: Labels | None) -> TextRegions:
        probabilities = self.probabilities(result)
        found = sorted(self._regions(probabilities), key=lambda region: -region[1])[: self.max_candidates]
        size = probabilities.shape[::-1]
        outlines = (result.geometry.points_to_original(points / size, normalised=True) for points, _ in found)
        return TextRegions(str(result.sample), tuple(outlines), np.array([score for _, score in found]))

    def probabilities(self, result: Result) -> Array:
        output = result.outputs[0]
        require_map(result.outputs.names[0], (1, *output.shape))
        values: Array = output[0].astype(np.float32, copy=False)
        low, high = values.min(), values.max()
        if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
            raise InputError(
                f"The engine's map for {result.sample} runs from {low:g} to {high:g}, not within 0 to 1.",
                "Export the model with its final sigmoid; if the engine is FP16, build it as FP32.",
            )
        return values

    def _regions(self, probabilities: Array) -> Iterator[tuple[Array, float]]:
        import cv2

        marked = (probabilities > self.thresh).view(np.uint8)
        contours, nesting = cv2.findContours(marked, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for number, contour in enumerate(contours):
            is_hole = nesting[0, number, 3] >= 0
            centre, sides, angle = cv2.minAreaRect(contour)
            if is_hole or (len(contour) < 4 if self.polygon else min(sides) < _THINNEST_CORE):
                continue
            core = contour[:, 0] if self.polygon else cv2.boxPoints((centre, sides, angle))
            score = _mean_within(probabilities, core)
            if score < self.box_thresh:
                continue
            margin = cv2.contourArea(core) * self.unclip_ratio / cv2.arcLength(core, closed=True)
            width, height = (side + 2 * margin for side in sides)
            if min(width, height) < _THINNEST_REGION:
                continue
            if self.polygon:
                yield _grown(core, margin), score
            else:
                yield _from_top_left(cv2.boxPoints((centre, (width, height), angle))), score


def require_map(name: str, shape: Sequence[int | str] | None) -> None:
    if shape is not None and len(shape) != 4:
        raise ModelError(
            f"A text detector gives a map of batch x 1 x height x width, but the model's first output, "
            f"{name}, is {format_shape(shape)}.",
            "Check the model and the network's name.",
        )


def _mean_within(values: Array, outline: Array) -> float:
    import cv2

    last = np.array(values.shape[::-1]) - 1
    left, top = np.clip(np.floor(outline.min(0)), 0, last).astype(int)
    right, bottom = np.clip(np.ceil(outline.max(0)), 0, last).astype(int)
    window = values[top : bottom + 1, left : right + 1]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(inside, [(outline - (left, top)).astype(np.int32)], (1,))
    return float(cv2.mean(window, inside)[0])


def _grown(core: Array, margin: float) -> Array:
    import shapely

    # The ring is grown as a line: where it touches itself, it would be no valid polygon.
    band = shapely.LinearRing(core).buffer(max(margin, 1e-3), quad_segs=4)
    outer = max(shapely.get_parts(band), key=lambda part: part.area).exterior
    return np.array(outer.simplify(0.25).coords[:-1])


def _from_top_left(corners: Array) -> Array:
    """Clockwise, from the upper of the two corners on the left."""
    across = corners[np.argsort(corners[:, 0], kind="stable")]
    left, right = (pair[np.argsort(pair[:, 1], kind="stable")] for pair in (across[:2], across[2:]))
    return np.array([left[0], right[0], right[1], left[1]])
