"""Figures for maps of classes, from one confusion matrix over all of a dataset's pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from camshaft.core.csv_files import write_csv
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.vision.confusion import Confusion
from camshaft.vision.task import Metrics


def count_pixels(truth: Array, predicted: Array, classes: int) -> Array:
    """One image's part of `Confusion.counts`. Pixels whose truth is none of the classes are left out."""
    scored = (truth >= 0) & (truth < classes)
    cells = truth[scored].astype(np.intp) * classes + predicted[scored]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def mean_figures(confusion: Confusion) -> Metrics:
    """Means over the classes that occur or are predicted, as in scikit-learn."""
    if not confusion.counts.any():
        raise InputError(
            "No pixel of the ground truth belongs to any of the classes.",
            "Check the masks' values against the spec's classes and label_transform.",
        )
    present = ~np.isnan(confusion.iou)
    means = {f"m{name}": float(np.nan_to_num(v[present]).mean()) for name, v in _figures(confusion).items()}
    return means | {"acc": confusion.accuracy}


def write_class_reports(folder: Path, confusion: Confusion, names: Sequence[str]) -> None:
    """`per_class.csv`, with an empty cell for a figure that is undefined, and `confusion_matrix.csv`."""
    figures = _figures(confusion)
    columns = (["" if np.isnan(value) else value for value in values] for values in figures.values())
    rows = zip(names, *columns, confusion.support, strict=True)
    write_csv(folder / "per_class.csv", rows, ["class", *figures, "pixels"])
    counts = ([name, *row.tolist()] for name, row in zip(names, confusion.counts, strict=True))
    write_csv(folder / "confusion_matrix.csv", counts, ["true class", *names])


def _figures(confusion: Confusion) -> dict[str, Array]:
    return {name: getattr(confusion, name) for name in ("iou", "f1", "precision", "recall")}
