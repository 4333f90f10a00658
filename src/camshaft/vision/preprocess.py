"""A recipe carried out on the CPU, with Pillow's filters."""

from pathlib import Path

import numpy as np
from PIL import Image

from camshaft.core.dtypes import Array
from camshaft.vision.images import read_image
from camshaft.vision.recipe import Recipe

_TAO_MARGIN = 32
_MOST_RESIZED_PIXELS = 1 << 24


def prepare(path: Path, recipe: Recipe) -> Array:
    """The image at `path` as FP32 values of `recipe.shape`."""
    image = _resize_and_crop(read_image(path, "L" if recipe.channels == 1 else "RGB"), recipe)
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if recipe.channel_order == "bgr":
        planes = planes[::-1]
    values = planes.astype(np.float32, order="C")
    values *= recipe.scale
    values -= np.array(recipe.mean, np.float32)[:, None, None]
    values /= np.array(recipe.std, np.float32)[:, None, None]
    return values if recipe.layout == "nchw" else values.transpose(1, 2, 0)


def _resize_and_crop(image: Image.Image, recipe: Recipe) -> Image.Image:
    crop_height, crop_width = recipe.crop
    height, width = _resized_extent(image.height, image.width, recipe)
    top, left = _crop_start(height, crop_height, recipe), _crop_start(width, crop_width, recipe)
    bottom, right = top + crop_height, left + crop_width
    resample = Image.Resampling[recipe.interpolation.upper()]
    if height * width <= _MOST_RESIZED_PIXELS:
        return image.resize((width, height), resample).crop((left, top, right, bottom))
    # A thin strip would grow to gigabytes. Resizing just the part that is kept differs only in rounding.
    x, y = image.width / width, image.height / height
    kept = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
    return image.resize((crop_width, crop_height), resample, kept)


def _resized_extent(height: int, width: int, recipe: Recipe) -> tuple[int, int]:
    goal_height, goal_width = recipe.size or recipe.crop
    if recipe.resize == "stretch":
        return goal_height, goal_width
    if recipe.resize == "tao":
        ratio = max((goal_height + _TAO_MARGIN) / height, (goal_width + _TAO_MARGIN) / width)
        return int(height * ratio), int(width * ratio)
    return max(goal_height, goal_width * height // width), max(goal_width, goal_height * width // height)


def _crop_start(extent: int, crop: int, recipe: Recipe) -> int:
    """TAO and torchvision round differently, by up to a pixel."""
    return round(extent / 2) - round(crop / 2) if recipe.resize == "tao" else round((extent - crop) / 2)
