"""What is found in an image, at that image's own size, and how a network's queries become it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.vision.adapter import Labels, Prediction
from camshaft.vision.coco_scores import Rle, decode_mask, encode_mask
from camshaft.vision.geometry import Pair

INSIDE = 0.5
"""The probability from which a pixel belongs to a mask."""


@dataclass(frozen=True)
class SemanticPrediction(Prediction):
    classes: Array
    """Each pixel's class index."""
    labels: Labels | None


@dataclass(frozen=True)
class Found:
    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Instance(Found):
    rle: Rle
    """The mask as COCO's run lengths: a hundred whole ones of a photograph would take a gigabyte."""

    @property
    def mask(self) -> Array:
        return decode_mask(self.rle)


@dataclass(frozen=True)
class InstancePrediction(Prediction):
    instances: tuple[Instance, ...]
    """Best first. They may overlap."""


@dataclass(frozen=True)
class PanopticPrediction(Prediction):
    ids: Array
    """Each pixel's segment, counted from 1, or 0 for none."""
    segments: tuple[Found, ...]


class Query(NamedTuple):
    class_index: int
    score: float
    probabilities: Array
    """That each of the image's pixels belongs to it."""


def ranked_instances(
    queries: Iterable[Query], threshold: float, labels: Labels | None
) -> tuple[Instance, ...]:
    masks = ((index, score, values >= INSIDE) for index, score, values in queries if score >= threshold)
    found = (
        Instance(n, _label(n, labels), score, encode_mask(mask)) for n, score, mask in masks if mask.any()
    )
    return tuple(sorted(found, key=lambda instance: -instance.score))


def merged_segments(
    queries: Iterable[Query], size: Pair, least_share: float, stuff: Collection[int], labels: Labels | None
) -> tuple[Array, tuple[Found, ...]]:
    """Each pixel goes to its likeliest query. One that wins under `least_share` of its area is dropped."""
    best, winners = np.full(size, -1, np.float32), np.zeros(size, np.intp)
    inside = np.zeros(size, bool)
    seen: list[tuple[Found, int]] = []
    for number, (index, score, probabilities) in enumerate(queries):
        weighted, mask = probabilities * score, probabilities >= INSIDE
        wins = weighted > best
        best[wins], winners[wins], inside[wins] = weighted[wins], number, mask[wins]
        seen.append((Found(index, _label(index, labels), score), int(np.count_nonzero(mask))))

    won, shown = (np.bincount(pixels, minlength=len(seen)) for pixels in (winners.ravel(), winners[inside]))
    ids = np.zeros(len(won), np.int32)
    segments: list[Found] = []
    for number, (found, area) in enumerate(seen):
        if shown[number] and won[number] / area >= least_share:
            ids[number] = _segment_for(found, segments, stuff)
    return ids[winners] * inside, tuple(segments)


def _segment_for(found: Found, segments: list[Found], stuff: Collection[int]) -> int:
    """The id of a new one of `segments`, unless `found` is stuff of a class that has one."""
    classes = [segment.index for segment in segments]
    if found.index in stuff and found.index in classes:
        return classes.index(found.index) + 1
    segments.append(found)
    return len(segments)


def _label(index: int, labels: Labels | None) -> str:
    return labels[index] if labels and index < len(labels) else str(index)
