"""What the actions ask of a vision task."""

from pathlib import Path
from typing import Any, Protocol

from camshaft.vision.predictor import Predictor

Metrics = dict[str, Any]
"""The content of `results.json`. The numbers at its top level are also the action's `kpi`."""


class Task(Protocol):
    """A dataset reader, a metric and a writer. It knows neither spec keys nor devices."""

    def evaluate(self, predictor: Predictor, folder: Path | None) -> Metrics:
        """Score the engine on labelled data. Reports go into `folder`; with None, nothing is written."""

    def infer(self, predictor: Predictor, folder: Path) -> None:
        """Write a prediction for every sample into `folder`."""

    def headline(self, metrics: Metrics) -> float:
        """The one figure to compare engines by. Higher is better."""
