"""Panoptic quality, by the rules of COCO's evaluation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError

TALLIES = ("overlap", "matched", "false", "missed")
"""For a class: the summed IoU of its matches, their number, and the segments on each side that have none."""


class SegmentMap(NamedTuple):
    numbers: Array
    """For each pixel, its segment counted from 1, or 0 for none."""
    classes: Sequence[int]
    """For each segment."""
    crowds: Sequence[int] = ()
    """The numbers of the segments that stand for many objects."""


def tally_segments(truth: SegmentMap, predicted: SegmentMap, classes: int) -> Array:
    """One image's [classes, TALLIES], to be summed over a dataset."""
    true_classes, found_classes = (np.array(side.classes, np.intp) for side in (truth, predicted))
    rows, columns = len(true_classes) + 1, len(found_classes) + 1
    cells = truth.numbers.astype(np.intp) * columns + predicted.numbers
    counts = np.bincount(cells.ravel(), minlength=rows * columns).reshape(rows, columns)
    shared, in_void, found_areas = counts[1:, 1:], counts[0, 1:], counts[:, 1:].sum(axis=0)
    unions = counts[1:].sum(axis=1, keepdims=True) + found_areas - shared - in_void

    alike = true_classes[:, None] == found_classes
    crowd = np.isin(np.arange(1, rows), truth.crowds)
    matches = alike & ~crowd[:, None] & (2 * shared > unions)
    # A prediction is not held against the model if it lies mostly on void, or on a crowd of its class.
    excused = 2 * (in_void + (shared * alike)[crowd].sum(axis=0)) > found_areas

    matched = true_classes[matches.nonzero()[0]]
    false = found_classes[~matches.any(axis=0) & ~excused]
    missed = true_classes[~matches.any(axis=1) & ~crowd]
    overlap = np.bincount(matched, shared[matches] / unions[matches], classes)
    return np.column_stack([overlap, *(np.bincount(n, minlength=classes) for n in (matched, false, missed))])


def panoptic_figures(tallies: Array, names: Sequence[str], things: Sequence[bool]) -> dict[str, Any]:
    """Means over the classes that occur or are predicted: all, things (`_th`) and stuff (`_st`)."""
    overlap, matched, false, missed = tallies.T
    if not (matched + missed).any():
        raise InputError("The ground truth has no segment to score.", "Check the annotations.")
    weight = matched + (false + missed) / 2
    present, is_thing = weight > 0, np.array(things, bool)
    weight[~present] = 1
    figures = {"PQ": overlap / weight, "SQ": overlap / np.maximum(matched, 1), "RQ": matched / weight}
    groups = {"": present, "_th": present & is_thing, "_st": present & ~is_thing}
    means = {
        name + suffix: float(values[chosen].mean()) if chosen.any() else np.nan
        for suffix, chosen in groups.items()
        for name, values in figures.items()
    }
    per_class = {names[n]: {name: float(v[n]) for name, v in figures.items()} for n in present.nonzero()[0]}
    return means | {"per_class": per_class}
