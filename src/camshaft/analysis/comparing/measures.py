"""How far one tensor is from another."""

import math
import sys

import numpy as np

from camshaft.builder.check.distance import differences, finite, is_float, rms
from camshaft.core.dtypes import Array, DType

_TINY = float(np.finfo(np.float32).tiny)


def relative_error(actual: Array, expected: Array, least_scale: float = 0.0) -> float | None:
    """In L2, over the finite places. For other types than floats, the share of values that differ."""
    if actual.shape != expected.shape:
        return None
    if not (is_float(actual) and is_float(expected)):
        return float(np.count_nonzero(actual != expected) / max(expected.size, 1))
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float64).ravel()
        size, gap = float(rms(wide)), float(rms(actual.astype(np.float64).ravel() - wide))
    if not math.isfinite(size + gap):
        size, gap = float(rms(finite(wide))), float(rms(_finite_gaps(actual, expected)))
    return min(gap / max(size, least_scale, _TINY), sys.float_info.max)


def peak_error(actual: Array, expected: Array, least_scale: float = 0.0) -> float:
    """The largest difference between two arrays of floats, as a share of the largest expected value."""
    scale = max(float(np.abs(finite(expected)).max(initial=0)), least_scale, _TINY)
    return float(_finite_gaps(actual, expected).max(initial=0)) / scale


def count_invalid(array: Array) -> tuple[int, int]:
    """Its NaNs and its infinities."""
    if array.dtype == DType.STRING.numpy or not is_float(array):
        return 0, 0
    with np.errstate(invalid="ignore"):
        return int(np.count_nonzero(np.isnan(array))), int(np.count_nonzero(np.isinf(array)))


def _finite_gaps(actual: Array, expected: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(differences(actual.ravel(), expected.ravel()), copy=False, posinf=0.0)
