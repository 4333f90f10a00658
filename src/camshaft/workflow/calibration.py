"""Folders of images as calibration data: for a spec, and for `camshaft build`, which has none."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from camshaft.core.dtypes import Array
from camshaft.core.errors import FileError
from camshaft.engine.contents import TensorInfo
from camshaft.vision.images import find_images
from camshaft.vision.recipe import IMAGENET, RAW_PIXELS, ImageShape
from camshaft.workflow.document import with_defaults
from camshaft.workflow.networks.engine_only import EngineOnly
from camshaft.workflow.recipes import Shapes, calibration_batches
from camshaft.workflow.spec import Spec

log = logging.getLogger(__name__)

_MOST_IMAGES = 500
"""Unless a number is asked for. Ranges hardly move after that many."""
_CROPPED_SHARE = 224 / 256


def calibration_images(folders: Sequence[Path], wanted: int | None = None) -> list[Path]:
    """A seeded draw, since folders are often sorted by class."""
    paths = list(dict.fromkeys(path for folder in folders for path in find_images(folder)))
    if not paths:
        raise FileError(f"There are no images in {', '.join(map(str, folders))}.", "Check the path.")
    if wanted and len(paths) < wanted:
        log.warning(
            "cal_batch_size x cal_batches is %d, but there are only %d images; using those.",
            wanted,
            len(paths),
        )
    random.Random(0).shuffle(paths)
    return paths[: wanted or _MOST_IMAGES]


def single_images(
    spec: Spec, inputs: Sequence[TensorInfo], shapes: Shapes, paths: Sequence[Path]
) -> Iterator[dict[str, Array]]:
    """One to a feed whatever the engine's batch, which would be filled up with repeats."""
    ones = {name: [(1, *shape[1:]) for shape in ranges] for name, ranges in shapes.items()}
    return calibration_batches(spec, inputs, ones, paths)


class AnyNetwork(EngineOnly):
    """What `camshaft build` assumes of a model: the commonest recipe, under the keys that it is given."""

    raw_pixels: bool = False

    @classmethod
    def stating(cls, preprocess: Mapping[str, Any], inputs: Sequence[TensorInfo]) -> "AnyNetwork":
        tree = {"preprocess": dict(preprocess), "raw_pixels": not any(info.dtype.is_float for info in inputs)}
        return cls.parse(with_defaults(tree, cls.defaults()))

    def usual_recipe(self, image: ImageShape) -> dict[str, Any]:
        grey = {"scale": 1 / 255, "mean": 0, "std": 1}
        values = RAW_PIXELS if self.raw_pixels else grey if image.channels == 1 else IMAGENET
        if image.height != image.width or self.preprocess.crop:
            return {"resize": "stretch", "interpolation": "bilinear", **values}
        size = round(image.height / _CROPPED_SHARE)
        return {"resize": "shorter_side", "size": size, "interpolation": "bilinear", **values}
