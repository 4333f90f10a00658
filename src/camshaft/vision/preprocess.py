"""A recipe carried out on the CPU, with Pillow's or OpenCV's filters."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from camshaft.core.dtypes import Array
from camshaft.vision.geometry import Geometry
from camshaft.vision.recipe import Recipe
from camshaft.vision.samples import Source, read_source

_MOST_RESIZED_PIXELS = 1 << 24
_OPENCV_FILTERS = {  # With the closest of Pillow's.
    "cv_nearest": ("INTER_NEAREST", "nearest"),
    "cv_linear": ("INTER_LINEAR", "bilinear"),
    "cv_linear_float": ("INTER_LINEAR", "bilinear"),
    "cv_cubic": ("INTER_CUBIC", "bicubic"),
    "cv_area": ("INTER_AREA", "box"),
}


class Prepared(NamedTuple):
    values: Array
    """FP32, in the recipe's layout, with no batch axis."""
    geometry: Geometry


def prepare(source: Source, recipe: Recipe) -> Prepared:
    image = read_source(source, recipe.mode)
    geometry = Geometry.of(recipe, image.height, image.width)
    planes = np.atleast_3d(visible_pixels(image, geometry, recipe.interpolation)).transpose(2, 0, 1)
    values = _normalised(planes[::-1] if recipe.channel_order == "bgr" else planes, recipe)
    if values.shape[1:] != geometry.canvas:
        padded = np.full((recipe.channels, *geometry.canvas), padding(recipe), np.float32)
        padded[:, *geometry.window] = values
        values = padded
    return Prepared(values if recipe.layout == "nchw" else values.transpose(1, 2, 0), geometry)


def padding(recipe: Recipe) -> Array:
    """[channels, 1, 1]: what the tensor holds beside the image."""
    pixel = np.resize(recipe.pad or 0, (recipe.channels, 1, 1))
    return _normalised(pixel, recipe) if recipe.pad else pixel


def _normalised(planes: Array, recipe: Recipe) -> Array:
    values = planes.astype(np.float32, order="C")
    values *= recipe.scale
    values -= np.array(recipe.mean, np.float32)[:, None, None]
    values /= np.array(recipe.std, np.float32)[:, None, None]
    return values


def visible_pixels(image: Image.Image, geometry: Geometry, interpolation: str) -> Array:
    """The image resized, less what is cropped away."""
    height, width = geometry.resized
    (top, bottom), (left, right) = (
        (part.start - start, part.stop - start)
        for part, start in zip(geometry.window, geometry.corner, strict=True)
    )
    opencv, pillow = _OPENCV_FILTERS.get(interpolation, (None, interpolation))
    resample = Image.Resampling[pillow.upper()]
    if (height if opencv else max(height, image.height)) * width > max(
        _MOST_RESIZED_PIXELS, 2 * geometry.canvas[0] * geometry.canvas[1]
    ):
        # A thin strip would grow to gigabytes. Resizing just the part that is kept differs only in rounding.
        x, y = image.width / width, image.height / height
        kept = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
        return np.asarray(image.resize((right - left, bottom - top), resample, kept))
    if opencv is None:
        # From version 13 Pillow may go down first, and so round otherwise than in training or on the GPU.
        across = image.resize((width, image.height), resample)
        return np.asarray(across.resize((width, height), resample))[top:bottom, left:right]
    import cv2  # It is slow to import, and many recipes do without it.

    pixels: Array = np.asarray(image, np.float32 if interpolation == "cv_linear_float" else np.uint8)
    return cv2.resize(pixels, (width, height), interpolation=getattr(cv2, opencv))[top:bottom, left:right]
