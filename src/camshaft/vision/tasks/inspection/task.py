"""A table of components in; the same table with scores, and how many defects they catch, out."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.core.csv_files import write_csv
from camshaft.core.dtypes import Array
from camshaft.core.files import check_destination
from camshaft.vision.predictor import Predictor
from camshaft.vision.task import Metrics
from camshaft.vision.tasks.inspection.components import Components, Row
from camshaft.vision.tasks.inspection.inspector import Inspector, gives_probabilities, golden_count, score_of

log = logging.getLogger(__name__)

_SOUND = "PASS"
_MOST_LOGGED_LABELS = 20


@dataclass(frozen=True)
class Inspection:
    inspector: Inspector
    components: Components

    def evaluate(self, predictor: Predictor, folder: Path | None) -> Metrics:
        rows = self.components.rows(labelled=True)
        scores = self._scores(predictor, rows, folder and folder / "evaluate.csv")
        defects = np.array([rows[index]["label"].upper() != _SOUND for index in scores])
        labels = Counter(row["label"] for row in rows).most_common(_MOST_LOGGED_LABELS)
        log.info("Any label but %s is a defect. The commonest: %s.", _SOUND, dict(labels))
        if defects.all():
            log.warning("No row is labelled %s, so every one counts as a defect.", _SOUND)
        return defect_figures(defects, np.array(list(scores.values())), self.inspector.margin)

    def infer(self, predictor: Predictor, folder: Path) -> None:
        self._scores(predictor, self.components.rows(labelled=False), folder / "inference.csv")

    def headline(self, metrics: Metrics) -> float:
        return float(metrics["total_accuracy"] / 100)

    def _scores(self, predictor: Predictor, rows: Sequence[Row], report: Path | None) -> dict[int, float]:
        """By the index of each row whose images can be read."""
        if report:
            check_destination(report, self.components.table)
        margin = self.inspector.margin
        if margin >= 1 and gives_probabilities([(output.shape or ())[1:] for output in predictor.outputs]):
            log.warning("The scores are probabilities, so a margin of %g finds no defect. Lower it.", margin)
        samples = self.components.samples(rows, golden_count(predictor.feeder.inputs) or 1)
        scores = dict(predictor.map(samples, lambda result: (result.sample.truth, score_of(result))))
        if report:
            self._write(report, rows, scores)
        return scores

    def _write(self, path: Path, rows: Sequence[Row], scores: Mapping[int, float]) -> None:
        def outcome(score: float | None) -> dict[str, object]:
            label = None if score is None else "DEFECT" if score > self.inspector.margin else _SOUND
            return {"output_score": score, "output_label": label}

        scored = [row | outcome(scores.get(index)) for index, row in enumerate(rows)]
        write_csv(path, (row.values() for row in scored), list(scored[0]))
        log.info("Wrote %s.", path)


def defect_figures(defects: Array, scores: Array, margin: float) -> Metrics:
    """TAO's `false_alarm` and `false_negative` are percentages of all components, not of a class."""
    flagged = scores > margin
    return {
        "total_accuracy": _percent(flagged == defects),
        "defect_accuracy": _percent(flagged[defects]),
        "false_alarm": _percent(flagged & ~defects),
        "false_negative": _percent(~flagged & defects),
        "defect_precision": _percent(defects[flagged]),
        "false_positive_rate": _percent(flagged[~defects]),
        "roc_auc": _roc_auc(scores[defects], np.sort(scores[~defects])),
        "margin": margin,
    }


def _percent(hits: Array) -> float:
    return 100 * float(hits.mean()) if hits.size else math.nan


def _roc_auc(defective: Array, sound: Array) -> float:
    """The chance that a defect outscores a sound component, with a tie as half. `sound` is sorted."""
    if not defective.size or not sound.size:
        return math.nan
    beaten = np.searchsorted(sound, defective, "left") + np.searchsorted(sound, defective, "right")
    return float(beaten.mean() / (2 * sound.size))
