"""How far a model's outputs are from a reference's: 0 if equal, infinite if malformed or not finite."""

import math
from collections.abc import Sequence

import numpy as np

from camshaft.core.dtypes import Array

_CONTESTED_SHARE = 0.05
"""The share of a top-k's picks that rounding may exchange for others just below the cut."""


def elementwise(outputs: Sequence[Array], reference: Sequence[Array]) -> float:
    """The relative error, in the 2-norm, of the worst sample of the worst output."""
    if not _comparable(outputs, reference):
        return math.inf
    return max(
        _relative_error(sample, expected)
        for pair in zip(outputs, reference, strict=True)
        for sample, expected in zip(*pair, strict=True)
    )


def as_sets(
    outputs: Sequence[Array], reference: Sequence[Array], contested: float = _CONTESTED_SHARE
) -> float:
    """`elementwise` for outputs of shape (batch, picks, values) whose picks come from a top-k.

    Rounding reorders the picks, so each of the reference's is compared with the nearest one.
    """
    if not _comparable(outputs, reference):
        return math.inf
    worst = 0.0
    for sample in range(len(reference[0])):
        found = [output[sample].astype(np.float64) for output in outputs]
        expected = [output[sample].astype(np.float64) for output in reference]
        gaps = np.sum([_squared_gaps(*pair) for pair in zip(expected, found, strict=True)], axis=0)
        kept = np.argsort(gaps.min(axis=1))[: math.ceil(len(gaps) * (1 - contested))]
        nearest = gaps.argmin(axis=1)[kept]
        errors = (_relative_error(a[nearest], b[kept]) for a, b in zip(found, expected, strict=True))
        worst = max(worst, *errors)
    return worst


def as_labels(outputs: Sequence[Array], reference: Sequence[Array]) -> float:
    """The share of labels that differ in the worst sample."""
    if not _comparable(outputs, reference):
        return math.inf
    return max(
        float(np.mean(sample != expected))
        for pair in zip(outputs, reference, strict=True)
        for sample, expected in zip(*pair, strict=True)
    )


def _comparable(outputs: Sequence[Array], reference: Sequence[Array]) -> bool:
    same_shapes = [each.shape for each in outputs] == [each.shape for each in reference]
    return same_shapes and all(np.isfinite(each).all() for each in (*outputs, *reference))


def _relative_error(found: Array, expected: Array) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-30))


def _squared_gaps(expected: Array, found: Array) -> Array:
    """From each row of `expected` to each row of `found`, scaled so that every output counts alike."""
    gaps = (expected**2).sum(axis=1)[:, None] - 2 * expected @ found.T + (found**2).sum(axis=1)
    return np.asarray(gaps / max((expected**2).sum(), 1e-30))
