"""How far a map is from the truth, by the usual figures of depth and stereo benchmarks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.vision.samples import Result
from camshaft.vision.tasks.depth.estimator import map_at

_TINY = 1e-8
_ROOTS = ("rmse", "rmse_log")


class Score(NamedTuple):
    """Of one image."""

    figures: dict[str, float]
    """Empty if no pixel could be scored."""
    scored: int
    known: int
    """The pixels that have a truth, in range or not."""


@dataclass(frozen=True)
class MonoScoring:
    relative: bool
    """Whether the model gives inverse depth up to a scale and a shift, which are fitted for each image."""
    min_depth: float
    max_depth: float

    def score(self, result: Result, truth: Array) -> Score:
        predicted, truth, known = _in_range(
            map_at(result, truth.shape), truth, self.min_depth, self.max_depth
        )
        if not truth.size:
            return Score({}, 0, known)
        if self.relative:
            truth = 1 / truth
            predicted = _aligned(predicted, truth).clip(min=_TINY)
        else:
            predicted = predicted.clip(self.min_depth, self.max_depth)
        ratio = np.maximum(predicted / truth, truth / predicted)
        figures = {f"d{power}": float(np.mean(ratio < 1.25**power)) for power in (1, 2, 3)}
        return Score(figures | _errors(predicted, truth), truth.size, known)

    def combine(self, scores: Sequence[Score]) -> dict[str, float]:
        """Every pixel counts alike."""
        weights = [score.scored for score in scores]
        powers = {name: 2 if name in _ROOTS else 1 for name in scores[0].figures}
        return {
            name: np.average([score.figures[name] ** power for score in scores], weights=weights)
            ** (1 / power)
            for name, power in powers.items()
        }


@dataclass(frozen=True)
class StereoScoring:
    max_disparity: float
    at_image_size: bool
    """Otherwise errors are in the pixels of the engine's input."""

    def score(self, result: Result, truth: Array) -> Score:
        import cv2

        size = result.geometry.original if self.at_image_size else result.geometry.resized
        if size != truth.shape:
            # A pixel that borders on an unknown one becomes NaN, rather than a blend with a hole.
            truth = cv2.resize(truth, size[::-1], interpolation=cv2.INTER_LINEAR) * (size[1] / truth.shape[1])
        predicted, truth, known = _in_range(map_at(result, size), truth, 0, self.max_disparity)
        if not truth.size:
            return Score({}, 0, known)
        error = np.abs(predicted - truth)
        outliers = {"d1": (error > 3) & (error > 0.05 * truth)} | {f"bp{n}": error > n for n in (1, 2, 3)}
        figures = {name: float(values.mean()) for name, values in (outliers | {"epe": error}).items()}
        return Score(figures | _errors(predicted, truth), truth.size, known)

    def combine(self, scores: Sequence[Score]) -> dict[str, float]:
        """Every pair counts alike."""
        return {name: float(np.mean([score.figures[name] for score in scores])) for name in scores[0].figures}


def _in_range(predicted: Array, truth: Array, low: float, high: float) -> tuple[Array, Array, int]:
    scored = (truth > low) & (truth < high) & ~np.isnan(predicted)
    known = int(np.count_nonzero(~np.isnan(truth)))
    return predicted[scored].astype(np.float64), truth[scored].astype(np.float64), known


def _aligned(predicted: Array, truth: Array) -> Array:
    """By least squares."""
    centred = predicted - predicted.mean()
    spread = centred @ centred
    fitted: Array = centred * (centred @ truth / spread if spread else 0) + truth.mean()
    return fitted


def _errors(predicted: Array, truth: Array) -> dict[str, float]:
    error = predicted - truth
    return {
        "abs_rel": float(np.mean(np.abs(error) / truth)),
        "sq_rel": float(np.mean(error**2 / truth)),
        "rmse": math.sqrt(np.mean(error**2)),
        "rmse_log": math.sqrt(np.mean(np.log(predicted.clip(min=_TINY) / truth) ** 2)),
    }
