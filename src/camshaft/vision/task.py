"""What the actions ask of a vision task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from camshaft.engine.contents import TensorInfo
from camshaft.vision.predictor import Predictor

Labels = tuple[str, ...]
Metrics = dict[str, float]


class Task(Protocol):
    """A dataset reader, a decoder, a metric and a writer. It knows neither spec keys nor devices."""

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        """Check that a model's outputs suit the task, and give the class names for its engine."""

    def evaluate(self, images: Path, predictor: Predictor, stored_labels: Labels | None) -> Metrics:
        """Score the engine on labelled images."""

    def infer(self, images: Path, predictor: Predictor, stored_labels: Labels | None, folder: Path) -> None:
        """Write a prediction for every image into `folder`."""
