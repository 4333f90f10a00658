"""Pairs two sets of boxes by their overlap, whatever their order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from camshaft.analysis.comparing.findings import Overlap
from camshaft.builder.check.decisions import iou
from camshaft.builder.check.distance import finite, is_float
from camshaft.core.dtypes import Array

LEAST_IOU = 0.5
_NAMED_FOR_BOXES = re.compile("box", re.IGNORECASE)


class Boxes(NamedTuple):
    """Those of one image."""

    corners: Array
    labels: Array


def overlap(source: str, ours: Sequence[Boxes], theirs: Sequence[Boxes]) -> Overlap:
    ious = [value for pair in zip(ours, theirs, strict=True) for value in _paired(*pair)]
    found, wanted = (sum(len(boxes.corners) for boxes in side) for side in (ours, theirs))
    mean, least = (float(np.mean(ious)), min(ious)) if ious else (None, None)
    return Overlap(source, len(ious), wanted - len(ious), found - len(ious), mean, least)


def overlaps_of_outputs(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> Iterator[Overlap]:
    """For each output that has `box` in its name and four numbers in each row."""
    for name, actual in ours.items():
        expected = theirs[name]
        if not _NAMED_FOR_BOXES.search(name) or not (_holds_boxes(actual) and _holds_boxes(expected)):
            continue
        # No exporter says which it is. Centres and sizes are often out of order, and corners never are.
        centred = bool((expected[..., 2:] < expected[..., :2]).mean() > 0.05) if expected.size else False
        sides = [_by_image(side, centred) for side in (actual, expected)]
        if len(sides[0]) == len(sides[1]):
            yield overlap(name, *sides)


def summed(overlaps: Iterable[Overlap]) -> tuple[Overlap, ...]:
    """One for each source."""
    by_source = defaultdict(list)
    for part in overlaps:
        by_source[part.source].append(part)
    totals = []
    for source, parts in by_source.items():
        matched = sum(part.matched for part in parts)
        mean = sum((part.mean_iou or 0) * part.matched for part in parts) / matched if matched else None
        least = min((part.least_iou for part in parts if part.least_iou is not None), default=None)
        missing, extra = sum(part.missing for part in parts), sum(part.extra for part in parts)
        totals.append(Overlap(source, matched, missing, extra, mean, least))
    return tuple(totals)


def _holds_boxes(array: Array) -> bool:
    return array.ndim > 1 and array.shape[-1] == 4 and is_float(array)


def _by_image(array: Array, centred: bool) -> list[Boxes]:
    images = []
    for rows in finite(array if array.ndim > 2 else array[None]):
        first, second = np.hsplit(rows.reshape(-1, 4), 2)
        if centred:
            first, second = first - second / 2, first + second / 2
        corners = np.hstack([np.minimum(first, second), np.maximum(first, second)])
        corners = corners[(first != second).all(axis=1)]  # Padding has no area.
        images.append(Boxes(corners, np.zeros(len(corners))))
    return images


def _paired(ours: Boxes, theirs: Boxes) -> list[float]:
    """The IoU of each pair. The best overlaps are paired first, and only within a label."""
    candidates = []
    for wanted, (box, label) in enumerate(zip(*theirs, strict=True)):
        ious = np.where(ours.labels == label, iou(box, ours.corners), 0)
        candidates += [
            (float(ious[found]), int(found), wanted) for found in np.flatnonzero(ious >= LEAST_IOU)
        ]
    pairs: dict[int, float] = {}
    taken = set()
    for value, found, wanted in sorted(candidates, reverse=True):
        if wanted not in pairs and found not in taken:
            pairs[wanted] = value
            taken.add(found)
    return list(pairs.values())
