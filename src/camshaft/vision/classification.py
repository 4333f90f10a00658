"""Classification: class folders in, top-k accuracy or a table of best classes out."""

import csv
import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError
from camshaft.core.files import atomic_writer
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.classes import CLASSES_FILE, Classes, folder_classes, read_classes
from camshaft.vision.images import find_images
from camshaft.vision.predictor import Predictor
from camshaft.vision.task import Labels, Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Classification:
    classes_file: Path | None = None
    top_k: int = 1
    binary: bool = False
    """Whether a lone output is the logit of the second of two classes."""

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        count = self._class_count(outputs[0])
        if self.classes_file is None:
            return None
        classes = read_classes(self.classes_file)
        if count is not None:
            classes.require_count(count)
        return classes.names

    def evaluate(self, images: Path, predictor: Predictor, stored_labels: Labels | None) -> Metrics:
        paths = find_images(images)
        classes = self._listed_classes(images, stored_labels) or folder_classes(images)
        class_of = classes.indices_of(paths, images)
        classes.require_count(self._scored_classes(predictor))
        log.info("Classes are numbered as in %s.", classes.source)
        places = np.zeros(len(classes.names), np.int64)
        for batch, scores in self._scores(paths, predictor):
            truth = np.array([class_of[path.parent] for path in batch])
            np.add.at(places, places_of(truth, scores), 1)
        cuts = {"top_k_accuracy": self.top_k, "top_1_accuracy": 1, "top_5_accuracy": 5}
        return {name: int(places[:k].sum()) / len(paths) for name, k in cuts.items()} | {"top_k": self.top_k}

    def infer(self, images: Path, predictor: Predictor, stored_labels: Labels | None, folder: Path) -> None:
        paths = find_images(images)
        count = self._scored_classes(predictor)
        listed = self._listed_classes(images, stored_labels)
        classes = listed or folder_classes(images)
        if listed is None and len(classes.names) != count:
            log.warning("No class names are known, so indices stand for them. Set dataset.classes_file.")
            classes = Classes(tuple(map(str, range(count))), "the model's outputs")
        classes.require_count(count)
        log.info("Classes are numbered as in %s.", classes.source)
        with atomic_writer(folder / "result.csv") as stream:
            for batch, scores in self._scores(paths, predictor):
                names = (classes.names[best] for best in scores.argmax(axis=1))
                rows = io.StringIO()
                csv.writer(rows, lineterminator="\n").writerows(
                    zip(batch, names, scores.max(axis=1), strict=True)
                )
                stream.write(rows.getvalue().encode(errors="surrogateescape"))
        log.info("Wrote %s.", folder / "result.csv")

    def _listed_classes(self, images: Path, stored: Labels | None) -> Classes | None:
        """The spec's list, else the engine's, else one that lies with the images."""
        if self.classes_file is not None:
            classes = read_classes(self.classes_file)
            if stored and stored != classes.names and sorted(stored) == sorted(classes.names):
                log.warning(
                    "The engine was built with the same classes in another order than %s, which is used. "
                    "One of the two is wrong.",
                    classes.source,
                )
            return classes
        if stored:
            return Classes(stored, "the engine's labels")
        nearby = (folder / CLASSES_FILE for folder in (images, images.parent))
        return next((read_classes(path) for path in nearby if path.is_file()), None)

    def _class_count(self, output: TensorInfo) -> int | None:
        """None if the model does not declare it."""
        if output.shape is None:
            return None
        wide = [extent for extent in output.shape[1:] if extent != 1]
        if any(isinstance(extent, str) for extent in wide):
            return None
        if len(output.shape) < 2 or len(wide) > 1:
            raise ModelError(
                f"A classifier gives a score for each image and class, but the model's first output, "
                f"{output.name}, is {format_shape(output.shape)}.",
                "Check the model and the network's name, or export it without its final ArgMax.",
            )
        return int(wide[0]) if wide else 2 if self.binary else None

    def _scored_classes(self, predictor: Predictor) -> int:
        count = self._class_count(predictor.outputs[0])
        if count is None:
            raise ModelError(
                f"The output {predictor.outputs[0].name} holds one value an image, so it ranks no classes.",
                "If it is the logit of the second of two classes, set model.head.binary=true.",
            )
        return count

    def _scores(self, paths: Sequence[Path], predictor: Predictor) -> Iterator[tuple[Sequence[Path], Array]]:
        count = self._scored_classes(predictor)
        for batch, outputs in predictor.predict(paths):
            output = outputs[predictor.outputs[0].name]
            if len(output) != len(batch):
                raise ModelError(
                    f"The model gave {len(output)} rows of scores for {len(batch)} images.",
                    "Export it again with the batch as the first axis of its output.",
                )
            scores = output.reshape(len(batch), -1).astype(np.float32)
            if scores.shape[1] < count:
                scores = np.hstack([-scores, scores])
            broken = ~np.isfinite(scores.max(axis=1))
            if broken.any():
                raise InputError(
                    f"The engine's scores for {batch[int(broken.argmax())]} are not finite.",
                    "Check the preprocessing recipe; if the engine is FP16, build it as FP32.",
                )
            yield batch, scores


def places_of(truth: Array, scores: Array) -> Array:
    """How many classes rank above the true one, in each row. Ties go to the lower index, as in argmax."""
    own = np.take_along_axis(scores, truth[:, None], axis=1)
    earlier = np.arange(scores.shape[1]) < truth[:, None]
    places: Array = ((scores > own) | ((scores == own) & earlier)).sum(axis=1)
    return places
