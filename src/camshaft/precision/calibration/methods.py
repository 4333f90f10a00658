"""The ways to choose a range: a narrower one has finer steps, and clips more."""

from collections.abc import Callable

import numpy as np

from camshaft.core.errors import OptionError
from camshaft.precision.calibration.statistics import Statistics
from camshaft.precision.modes import FP8, Precision

Method = Callable[[Statistics, Precision], float]

_SHARE_KEPT = 0.9999
_SHARES_OF_PEAK = np.geomspace(1 / 64, 1, 145)
_ENTROPY_BINS = 2048
_LEVELS = 128


def min_max(seen: Statistics, precision: Precision) -> float:
    """Clips nothing."""
    return seen.peak


def percentile(seen: Statistics, precision: Precision) -> float:
    """Clips one value in 10,000, zeros aside."""
    _, high, counts = seen.histogram()
    return float(high[np.searchsorted(np.cumsum(counts), _SHARE_KEPT * counts.sum())])


def least_squared_error(seen: Statistics, precision: Precision) -> float:
    low, high, counts = seen.histogram()
    values, limits = (low + high) / 2, _SHARES_OF_PEAK * seen.peak
    scales = limits[:, None] / precision.most_steps
    errors = (precision.rounded(values / scales).astype(np.float64) * scales - values) ** 2 @ counts
    return float(limits[errors.argmin()])


def entropy(seen: Statistics, precision: Precision) -> float:
    """The least Kullback-Leibler divergence between the clipped histogram and its 128 levels."""
    _, high, counts = seen.histogram()
    edges = np.linspace(0, seen.peak, _ENTROPY_BINS + 1)
    density = np.diff(np.interp(edges, np.r_[0, high], np.r_[0, np.cumsum(counts)]))

    def divergence(bins: int) -> float:
        clipped = density[:bins].copy()
        clipped[-1] += density[bins:].sum()
        levels, used = np.arange(bins) * _LEVELS // bins, clipped > 0
        even = np.bincount(levels, density[:bins]) / np.maximum(np.bincount(levels, used), 1)
        p, q = clipped[used], np.maximum(even[levels][used], 1e-9)
        return float(p @ np.log(p / p.sum() / (q / q.sum())) / p.sum())

    return float(edges[min(range(_ENTROPY_BINS, _LEVELS - 1, -16), key=divergence)])


METHODS: dict[str, Method] = {
    "mse": least_squared_error,
    "entropy": entropy,
    "percentile": percentile,
    "minmax": min_max,
}
AUTOMATIC = "auto"


def methods_named(name: str, precision: Precision | None = None) -> list[str]:
    """The one that `name` spells, or all that suit the precision."""
    spelling = str(name).lower().replace("-", "").replace("_", "")
    if spelling == AUTOMATIC:
        return [method for method in METHODS if (method, precision) != ("entropy", FP8)]
    if spelling not in METHODS:
        raise OptionError(
            f"There is no calibration method {name!r}.", f"Use one of: {', '.join([AUTOMATIC, *METHODS])}."
        )
    if (spelling, precision) == ("entropy", FP8):
        raise OptionError("Entropy calibration assumes even steps, which FP8 lacks.", "Use auto or minmax.")
    return [spelling]


def limit_by(method: str, seen: Statistics, precision: Precision) -> float:
    """A tensor that was all zeros may not always be, so it gets a range that suits ordinary values."""
    return METHODS[method](seen, precision) if len(seen.histogram()[0]) else 1.0
