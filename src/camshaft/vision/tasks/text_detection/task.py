"""Text detection's two actions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from camshaft.core.csv_files import write_csv
from camshaft.core.files import write_atomically
from camshaft.core.shapes import format_shape
from camshaft.vision.inputs import Inputs
from camshaft.vision.predictor import Predictor
from camshaft.vision.samples import Result, read_source
from camshaft.vision.task import Metrics
from camshaft.vision.tasks.text_detection.labels import LabelledText
from camshaft.vision.tasks.text_detection.matching import Tally, match
from camshaft.vision.tasks.text_detection.regions import TextDetector
from camshaft.vision.writing import write_image

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextDetection:
    detector: TextDetector
    labelled: LabelledText = field(default_factory=LabelledText)
    inputs: Sequence[Path] = ()
    size: tuple[int, int] | None = None
    """The height and width that the user expects images to be resized to."""

    def evaluate(self, predictor: Predictor, folder: Path | None) -> Metrics:
        self._compare_size(predictor)

        def judge(result: Result) -> tuple[str, Tally]:
            words = self.labelled.words(result.sample.truth)
            return str(result.sample), match(words, self.detector.decode(result, None).outlines)

        tallies = dict(predictor.map(self.labelled.samples(), judge))
        total = Tally(*map(sum, zip(*tallies.values(), strict=True)))
        if total.empty:
            first = next(image for image, tally in tallies.items() if tally.empty)
            log.warning("%d labelled words have no area and are left out; one is in %s.", total.empty, first)
        if not total.labelled:
            log.warning("No word is labelled that is not ignored, so every figure is 0.")
        counts = ("matched_regions", "found_regions", "labelled_regions")
        if folder is not None:
            rows = ((image, *tally[: len(counts)]) for image, tally in tallies.items())
            write_csv(folder / "per_image.csv", rows, ["image", *counts])
        return total.figures() | dict(zip(counts, total, strict=False))

    def infer(self, predictor: Predictor, folder: Path) -> None:
        self._compare_size(predictor)
        count = sum(predictor.map(Inputs(self.inputs), lambda result: self._write(result, folder)))
        log.info("Wrote %d regions of text to %s.", count, folder)

    def headline(self, metrics: Metrics) -> float:
        return float(metrics["F-measure"])

    def _write(self, result: Result, folder: Path) -> int:
        regions, name = self.detector.decode(result, None), result.sample.name
        picture = read_source(result.sample.images[0])
        pen, lines = ImageDraw.Draw(picture), []
        for outline, score in zip(regions.outlines, regions.scores, strict=True):
            points = np.rint(outline).astype(int).ravel().tolist()
            pen.line(points + points[:2], "red", width=2)
            lines.append(f"{','.join(map(str, points))},{score:.6f}\n")
        stem = f"{name}.regions" if name.casefold() == "log" else name  # log.txt is the action's own.
        write_atomically(folder / f"{stem}.txt", "".join(lines))
        write_image(folder / f"{name}_result.jpg", picture)
        levels = np.rint(self.detector.probabilities(result).clip(0, 1) * 255)
        write_image(folder / f"{name}_pred.jpg", levels.astype(np.uint8))
        return len(lines)

    def _compare_size(self, predictor: Predictor) -> None:
        used = predictor.feeder.recipe.crop
        if self.size and used and self.size != used:
            log.warning(
                "The spec asks for images of %s (height x width), but they go in at %s. "
                "To change that, build the engine for the size that you want.",
                format_shape(self.size),
                format_shape(used),
            )
