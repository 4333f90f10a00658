"""Compares tables whose rows may come in any order."""

from collections.abc import Sequence

import numpy as np

from camshaft.builder.check.distance import differences, finite, is_float, rms, scales
from camshaft.core.dtypes import Array


def match_rows(actual: Sequence[Array], expected: Sequence[Array], limit: float) -> list[float]:
    """Pair rows one to one, and return the relative error of each pair, none of them above `limit`.

    Each array is (rows, values), and the arrays of one side are columns of the same table: a box
    only matches if its score and its label do too.
    """
    if not len(actual[0]) or not len(expected[0]):
        return []
    row_scales = [scales(column, 0.0) for column in expected]
    # A row's mean is no further from its partner's than the rows are, which rules out most pairs cheaply.
    means = [(finite(a).mean(axis=1), finite(e).mean(axis=1)) for a, e in zip(actual, expected, strict=True)]
    free = np.ones(len(actual[0]), bool)
    errors = []
    for row in range(len(expected[0])):
        near = free.copy()
        for (ours, theirs), scale, column in zip(means, row_scales, expected, strict=True):
            near &= np.abs(ours - theirs[row]) <= (limit * scale[row] if is_float(column) else 0)
        candidates = np.flatnonzero(near)
        distances = np.max(
            [
                rms(differences(ours[candidates], theirs[row])) / scale[row]
                for ours, theirs, scale in zip(actual, expected, row_scales, strict=True)
            ],
            axis=0,
        )
        if candidates.size and distances.min() <= limit:
            free[candidates[distances.argmin()]] = False
            errors.append(float(distances.min()))
    return errors
