"""What `inference` writes for an image: its masks without loss, and a picture to look at."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from camshaft.core.dtypes import Array
from camshaft.core.errors import OptionError
from camshaft.vision.adapter import Prediction
from camshaft.vision.masks import NO_CLASS, colour_table, overlay, write_ids, write_segment_ids
from camshaft.vision.samples import Sample, read_source
from camshaft.vision.tasks.segmentation.classes import Classes
from camshaft.vision.tasks.segmentation.predictions import (
    Found,
    InstancePrediction,
    PanopticPrediction,
    SemanticPrediction,
)
from camshaft.vision.writing import suffix_like, write_image, write_json


@dataclass(frozen=True)
class PredictionFiles:
    folder: Path
    classes: Classes
    overlay_folder: str | None
    """Overlays in a folder of their own keep their image's format. With None, they are JPEGs in `folder`."""

    def write(self, sample: Sample, prediction: Prediction) -> None:
        image, path = read_source(sample.images[0]), self._overlay_path(sample)
        if isinstance(prediction, SemanticPrediction):
            write_ids(self.folder / "mask_labels" / f"{sample.name}.png", prediction.classes)
            write_image(path, overlay(image, prediction.classes, self.classes.colours))
        elif isinstance(prediction, PanopticPrediction):
            write_segment_ids(self.folder / "panoptic" / f"{sample.name}.png", prediction.ids)
            areas = np.bincount(prediction.ids.ravel())
            records = [
                {"id": n, **self._record(item), "isthing": self.classes[item.index].isthing, "area": areas[n]}
                for n, item in enumerate(prediction.segments, 1)
            ]
            self._write_records(sample, "panoptic", "segments_info", records)
            write_image(path, self._drawn(image, prediction.ids - 1, prediction.segments))
        elif isinstance(prediction, InstancePrediction):
            records = [self._record(item) | {"segmentation": item.rle} for item in prediction.instances]
            self._write_records(sample, "instances", "instances", records)
            numbers = np.full((image.height, image.width), NO_CLASS, np.int32)
            for number, item in reversed(list(enumerate(prediction.instances))):  # The best go on top.
                numbers[item.mask] = number
            write_image(path, self._drawn(image, numbers, prediction.instances))

    def _overlay_path(self, sample: Sample) -> Path:
        if self.overlay_folder is None:
            return self.folder / f"{sample.name}.jpg"
        return self.folder / self.overlay_folder / (sample.name + suffix_like(sample.images[0], ".jpg"))

    def require_apart_from(self, images: list[Path]) -> None:
        overlays = (self.folder / (self.overlay_folder or "")).resolve()
        if overlays in {parent.resolve() for parent in {path.parent for path in images}}:
            raise OptionError(
                f"Overlays go into {overlays}, where they would replace the images.",
                "Set inference.results_dir to another folder.",
            )

    def _record(self, item: Found) -> dict[str, Any]:
        return {"category_id": self.classes[item.index].id, "label": item.label, "score": item.score}

    def _write_records(self, sample: Sample, folder: str, key: str, records: list[dict[str, Any]]) -> None:
        write_json(self.folder / folder / f"{sample.name}.json", {"image": str(sample), key: records})

    def _drawn(self, image: Image.Image, numbers: Array, found: tuple[Found, ...]) -> Image.Image:
        """Things are shaded apart from others of their class, and everything is named."""
        own = self.classes.colours[[item.index for item in found]].astype(int)
        things = np.array([self.classes[item.index].isthing for item in found], bool)[:, None]
        picture = overlay(image, numbers, np.where(things, (2 * own + colour_table(len(found))) // 3, own))
        draw = ImageDraw.Draw(picture)
        for number, item in enumerate(found):
            rows, columns = np.nonzero(numbers == number)
            if len(rows):
                middle = len(rows) // 2  # Unlike the centroid, this pixel lies in the mask.
                place = np.median(columns[rows == rows[middle]]), rows[middle]
                text = f"{item.label} {item.score:.2f}"
                draw.text(place, text, "white", anchor="mm", stroke_width=1, stroke_fill="black")
        return picture
