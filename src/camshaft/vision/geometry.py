"""Where an image lies in a network's input, and the way from the network's coordinates back to its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import numpy.typing as npt

from camshaft.core.dtypes import Array
from camshaft.vision.recipe import Recipe

Pair = tuple[int, int]
"""Down, then across."""
_TAO_MARGIN = 32


@dataclass(frozen=True)
class Geometry:
    """An image of size `original` was resized to `resized`, and laid at `corner` of an input of `canvas`."""

    original: Pair
    resized: Pair
    corner: Pair
    """Negative where the image is cropped."""
    canvas: Pair

    @classmethod
    def of(cls, recipe: Recipe, height: int, width: int) -> Self:
        resized = _resized(recipe, height, width)
        canvas = recipe.crop or resized
        top, left = (_start(recipe, *extents) for extents in zip(resized, canvas, strict=True))
        return cls((height, width), resized, (top, left), canvas)

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the input that show the image."""
        rows, columns = (
            slice(max(start, 0), min(start + extent, room))
            for start, extent, room in zip(self.corner, self.resized, self.canvas, strict=True)
        )
        return rows, columns

    def has_channels_last(self, shape: Sequence[int]) -> bool:
        """Whether maps of `shape` have the input's proportions only if read as height x width x classes."""

        def fits(height: int, width: int) -> bool:
            return abs(height * self.canvas[1] - width * self.canvas[0]) <= max(self.canvas)

        return fits(*shape[:2]) and not fits(*shape[1:])

    def points_to_original(self, points: npt.ArrayLike, *, normalised: bool = False) -> Array:
        """[..., (x, y)] in the input's pixels, or in fractions of the input, clipped to the image."""
        size = self.original[::-1]
        inside = np.asarray(points, np.float64) * (self.canvas[::-1] if normalised else 1) - self.corner[::-1]
        clipped: Array = np.clip(inside * size / self.resized[::-1], 0, size)
        return clipped

    def boxes_to_original(self, boxes: npt.ArrayLike, *, normalised: bool = False) -> Array:
        """The same for [..., (x1, y1, x2, y2)]."""
        corners = np.reshape(boxes, (-1, 2))
        return self.points_to_original(corners, normalised=normalised).reshape(np.shape(boxes))

    def map_to_original(self, values: Array, how: Literal["nearest", "linear"], fill: float = 0) -> Array:
        """[..., h, w], over the input at any resolution, at the image's size. Cropped parts get `fill`."""
        for axis in (-1, -2):
            centres = (np.arange(self.original[axis]) + 0.5) * self.resized[axis] / self.original[axis]
            places = (centres + self.corner[axis]) * values.shape[axis] / self.canvas[axis]
            values = _sample(values, places, axis, how, fill)
        return values


def _sample(values: Array, places: Array, axis: int, how: str, fill: float) -> Array:
    """`values` at `places` along an axis on which pixel n spans n to n + 1."""
    last = values.shape[axis] - 1
    if how == "nearest":
        result = np.take(values, np.clip(places, 0, last).astype(np.intp), axis)
    else:
        exact = np.clip(places - 0.5, 0, last)
        below = exact.astype(np.intp)
        weight = (exact - below).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        result = np.take(values, below, axis) * (1 - weight)
        result += np.take(values, np.minimum(below + 1, last), axis) * weight
    np.moveaxis(result, axis, 0)[(places < 0) | (places > last + 1)] = fill
    return result


def _resized(recipe: Recipe, height: int, width: int) -> Pair:
    """Each way of resizing rounds as the training code that it stands for does."""
    if recipe.resize in ("letterbox", "letterbox_centred", "bounded"):
        ratio = min(recipe.crop[0] / height, recipe.crop[1] / width) if recipe.crop else math.inf
        if recipe.size and recipe.max_size:
            ratio = min(ratio, recipe.size[0] / min(height, width), recipe.max_size / max(height, width))
        whole = math.floor if recipe.resize == "letterbox" else round
        return max(whole(height * ratio), 1), max(whole(width * ratio), 1)
    goal_height, goal_width = recipe.size or recipe.crop or (height, width)
    if recipe.resize == "stretch":
        return goal_height, goal_width
    if recipe.resize == "tao":
        ratio = max((goal_height + _TAO_MARGIN) / height, (goal_width + _TAO_MARGIN) / width)
        return int(height * ratio), int(width * ratio)
    return max(goal_height, goal_width * height // width), max(goal_width, goal_height * width // height)


def _start(recipe: Recipe, extent: int, room: int) -> int:
    if recipe.resize in ("letterbox", "bounded"):
        return 0
    if recipe.resize == "letterbox_centred":
        return (room - extent) // 2
    # TAO and torchvision round differently, by up to a pixel.
    return round(room / 2) - round(extent / 2) if recipe.resize == "tao" else -round((extent - room) / 2)
