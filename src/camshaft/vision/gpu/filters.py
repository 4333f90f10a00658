"""Pillow's and OpenCV's resizing along one axis, as the pixels and weights that make each new pixel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array

_PILLOW_UNIT = 1 << 22
"""Pillow rounds its weights to this many parts."""


class Taps(NamedTuple):
    places: Array
    """[new pixels, taps], each inside the axis."""
    weights: Array


def taps(interpolation: str, old: int, new: int, wanted: range, *, only_shrinks: bool) -> Taps:
    """For the `wanted` of `new` pixels. `only_shrinks` says that neither axis of the image grows."""
    scale, at = old / new, np.arange(wanted.start, wanted.stop)
    if interpolation == "nearest":  # Pillow adds up its steps, and so rounds as no product does.
        first, weights = np.cumsum([scale / 2, *[scale] * wanted.stop])[at], np.ones((len(at), 1))
    elif interpolation in _PILLOW:
        first, weights = _pillow(*_PILLOW[interpolation], at, scale, old)
    else:
        first, weights = _opencv(interpolation, at, new / old, only_shrinks)
    places = np.floor(first).astype(np.int32)[:, None] + np.arange(weights.shape[1], dtype=np.int32)
    return Taps(places.clip(0, old - 1), weights.astype(np.float32))


def _box(x: Array) -> Array:
    return ((x > -0.5) & (x <= 0.5)).astype(float)


def _triangle(x: Array) -> Array:
    return np.where(np.abs(x) < 1, 1 - np.abs(x), 0)


def _cubic(x: Array, a: float = -0.5) -> Array:
    x = np.abs(x)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _lanczos(x: Array) -> Array:
    return np.where(np.abs(x) < 3, np.sinc(x) * np.sinc(x / 3), 0)


_PILLOW = {"box": (_box, 0.5), "bilinear": (_triangle, 1), "bicubic": (_cubic, 2), "lanczos": (_lanczos, 3)}


def _pillow(
    curve: Callable[[Array], Array], radius: float, at: Array, scale: float, old: int
) -> tuple[Array, Array]:
    """The curve widens as the image shrinks, and is cut off at its edges."""
    centres, width = (at + 0.5) * scale, max(scale, 1)
    first, end = (np.trunc(centres + side * radius * width + 0.5).clip(0, old) for side in (-1, 1))
    places = first[:, None] + np.arange((end - first).max())
    weights = curve((places - centres[:, None] + 0.5) * (1 / width)) * (places < end[:, None])
    weights /= weights.sum(axis=1, keepdims=True)
    return first, np.trunc(weights * _PILLOW_UNIT + np.copysign(0.5, weights)) / _PILLOW_UNIT


def _opencv(interpolation: str, at: Array, growth: float, only_shrinks: bool) -> tuple[Array, Array]:
    """The curve keeps its width, and the image's edge pixels repeat."""
    scale = 1 / growth
    starts, centres = at * scale, (at + 0.5) * scale - 0.5
    if interpolation == "cv_nearest":
        return starts, np.ones((len(at), 1))
    if interpolation == "cv_cubic":
        return np.floor(centres) - 1, _cubic(centres[:, None] % 1 - np.arange(-1, 3), a=-0.75)
    if interpolation != "cv_area":
        return centres, _triangle(centres[:, None] % 1 - np.arange(2))
    if only_shrinks:
        covered = np.arange(np.ceil(scale) + 2) - starts[:, None] % 1
        return starts, np.diff(covered.clip(0, scale)) / scale
    beyond = np.maximum(at + 1 - (np.floor(starts) + 1) * growth, 0).astype(np.float32) % 1
    return starts, np.column_stack([1 - beyond, beyond])
