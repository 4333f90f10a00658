"""What is kept of an activation as samples stream past. Its size does not depend on how many do."""

import numpy as np

from camshaft.core.dtypes import Array

_BINS = 1 << 15
_FIRST_INFINITE = 0x7F80


class Statistics:
    """A histogram of magnitudes, and each channel's mean and peak.

    A value's bin is the top half of its FP32 bits: 128 bins to an octave, with no range to know first.
    """

    def __init__(self, channel_axis: int) -> None:
        self._axis = channel_axis
        self._counts = np.zeros(_BINS, np.int64)
        self._sums: Array = np.zeros(())
        self._positions = 0
        self.peaks: Array = np.zeros((), np.float32)

    def add(self, values: Array) -> None:
        if not values.size:
            return
        magnitudes = np.abs(values, dtype=np.float32, order="C")
        self._counts += np.bincount(magnitudes.reshape(-1).view(np.uint32) >> 16, minlength=_BINS)
        others = tuple(axis for axis in range(values.ndim) if axis != self._axis % values.ndim)
        self.peaks = np.maximum(self.peaks, magnitudes.max(axis=others))
        with np.errstate(all="ignore"):  # `is_finite` tells of those.
            self._sums = self._sums + values.sum(axis=others)
        self._positions += values.size // values.shape[self._axis]

    @property
    def is_empty(self) -> bool:
        return not self._positions

    @property
    def is_finite(self) -> bool:
        return not self._counts[_FIRST_INFINITE:].any()

    @property
    def peak(self) -> float:
        return float(self.peaks.max())

    @property
    def means(self) -> Array:
        return np.asarray(self._sums / self._positions, np.float32)

    def histogram(self) -> tuple[Array, Array, Array]:
        """The lower and upper ends of each bin that holds anything but zeros, and its count."""
        bins = np.flatnonzero(self._counts[1:]).astype(np.uint32) + 1
        low, high = ((edge << 16).view(np.float32).astype(np.float64) for edge in (bins, bins + 1))
        return low, np.minimum(high, self.peak), self._counts[bins]
