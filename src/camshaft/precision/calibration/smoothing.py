"""Moves the outlying channels of a transformer's activations into the weights that read them.

Xiao et al., "SmoothQuant", 2023. Activations share one scale, so a few large channels would leave
the others only a step or two.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.precision.calibration.statistics import Statistics
from camshaft.precision.layers import Layer

_UNEVEN = 4
"""The ratio of the largest channel's peak to the median's beyond which smoothing pays."""
_MOST_SPREAD = 1e3


def smoothing_factors(layers: Iterable[Layer], seen: Mapping[str, Statistics]) -> dict[str, Array]:
    """For each uneven source of MatMuls, factors that give its channels and their weights equal peaks."""
    readers = defaultdict(list)
    for layer in layers:
        readers[str(layer.source.name)].append(layer)
    factors = {}
    for name, sharing in readers.items():
        if name not in seen or any(layer.node.op_type != "MatMul" for layer in sharing):
            continue
        weights = np.max([np.abs(layer.filters).max(axis=(0, 2)) for layer in sharing], axis=0)
        if seen[name].peak > _UNEVEN * np.median(seen[name].peaks) and weights.any():
            peaks, weights = (np.maximum(x, x.max() / _MOST_SPREAD) for x in (seen[name].peaks, weights))
            factors[name] = np.sqrt(peaks / weights, dtype=np.float32)
    return factors
