"""Arithmetic on scores that several tasks share."""

from typing import Annotated

import numpy as np
from pydantic import Field

from camshaft.core.dtypes import Array

Fraction = Annotated[float, Field(ge=0, le=1)]


def sigmoid(logits: Array) -> Array:
    """Small results keep their precision, and so their order."""
    with np.errstate(over="ignore"):
        probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def best_first(scores: Array, count: int) -> Array:
    """The places of the `count` highest of `scores`, found without a full sort. Ties go to the earlier."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:count]]
