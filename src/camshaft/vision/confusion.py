"""A confusion matrix, and the figures for each class that follow from it."""

import numpy as np
import numpy.typing as npt

from camshaft.core.dtypes import Array


class Confusion:
    """Rows are true classes, and columns predicted ones. A figure that divides by zero is NaN."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros((classes, classes), np.int64)

    def add(self, truth: npt.ArrayLike, predicted: npt.ArrayLike) -> None:
        cells = np.ravel_multi_index((np.ravel(truth), np.ravel(predicted)), self.counts.shape)
        np.add.at(self.counts.reshape(-1), cells, 1)

    @property
    def support(self) -> Array:
        totals: Array = self.counts.sum(axis=1)
        return totals

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    @property
    def precision(self) -> Array:
        return self._hits_over(self.counts.sum(axis=0))

    @property
    def recall(self) -> Array:
        return self._hits_over(self.support)

    @property
    def f1(self) -> Array:
        return self._hits_over((self.support + self.counts.sum(axis=0)) / 2)

    @property
    def iou(self) -> Array:
        return self._hits_over(self.support + self.counts.sum(axis=0) - self.counts.diagonal())

    def _hits_over(self, totals: Array) -> Array:
        with np.errstate(invalid="ignore"):
            shares: Array = self.counts.diagonal() / totals
        return shares
