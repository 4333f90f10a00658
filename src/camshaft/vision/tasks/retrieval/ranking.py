"""Exact search among unit vectors. Of equally near ones, the earlier ranks first."""

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.vision.scores import best_first
from camshaft.vision.tasks.retrieval.embeddings import BLOCK

_CUTS = (1, 5, 10)


def nearest(queries: Array, gallery: Array, count: int) -> tuple[Array, Array]:
    """For each query, the places of the `count` nearest in `gallery`, and their squared distances."""
    similarities = queries @ gallery.T
    places = np.array([best_first(row, count) for row in similarities])
    return places, np.maximum(2 - 2 * np.take_along_axis(similarities, places, 1), 0)


def rank_partners(queries: Array, gallery: Array) -> tuple[Array, Array]:
    """For each n, the rank from 1 of `gallery[n]` for `queries[n]`, and the area under its ROC curve."""
    ranks, areas = [], []
    places = np.arange(len(gallery))
    for start in range(0, len(queries), BLOCK):
        similarities = queries[start : start + BLOCK] @ gallery.T
        partners = places[start : start + BLOCK, None]
        own = np.take_along_axis(similarities, partners, 1)
        above, level = (similarities > own).sum(1), similarities == own
        ranks.append(1 + above + (level & (places < partners)).sum(1))
        areas.append(1 - (above + (level.sum(1) - 1) / 2) / max(len(gallery) - 1, 1))
    return np.concatenate(ranks), np.concatenate(areas)


def retrieval_figures(ranks: Array, areas: Array) -> dict[str, float]:
    """With one right answer for a query, its average precision is the reciprocal of that answer's rank."""
    return {
        "mAP": float((1 / ranks).mean()),
        **{f"R@{cut}": float((ranks <= cut).mean()) for cut in _CUTS},
        "MedR": float(np.median(ranks)),
        "MeanR": float(ranks.mean()),
        "AUC": float(areas.mean()),
    }
