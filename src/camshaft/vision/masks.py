"""Maps of ids: made from scores, read and written without loss, and shown in colour."""

import colorsys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError, OptionError
from camshaft.core.phrases import first_few
from camshaft.core.shapes import format_shape
from camshaft.vision.geometry import Geometry
from camshaft.vision.images import read_image, read_values
from camshaft.vision.samples import Result
from camshaft.vision.writing import write_image

Rgb = tuple[int, int, int]
NO_CLASS = -1
"""The id of a pixel that is neither scored nor coloured."""
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
_HALF_BRIGHT = 128
_BYTE_SHIFTS = np.array([0, 8, 16], np.int32)
_GOLDEN_TURN = 0.618034  # Steps of this much keep neighbouring hues far apart.


def enlarged(plane: Array, geometry: Geometry) -> Array:
    """Scores of [h, w] over the input, interpolated at each of the image's own pixels."""
    import cv2

    plane = plane.astype(np.float32, copy=False)
    if geometry.resized == geometry.canvas:  # The usual stretch, at which OpenCV is several times faster.
        return cv2.resize(plane, geometry.original[::-1], interpolation=cv2.INTER_LINEAR)
    return geometry.map_to_original(plane, "linear")


def best_classes(scores: Array, geometry: Geometry) -> Array:
    """For [classes, h, w] over the input, the best class at each of the image's own pixels.

    The scores are enlarged, not the ids, and one class at a time: all of them can take gigabytes.
    """
    if geometry.has_channels_last(scores.shape):
        raise ModelError(
            f"The model's scores are {format_shape(scores.shape)} for each image, with the classes last.",
            "Export it with scores of batch x classes x height x width, or with a final ArgMax.",
        )
    best = np.full(geometry.original, -np.inf, np.float32)
    ids = np.zeros(geometry.original, np.int32)
    for index, plane in enumerate(scores):
        values = enlarged(plane, geometry)
        ids[values > best] = index
        np.maximum(best, values, out=best)
    return ids


def require_uncropped(result: Result) -> None:
    if np.greater(result.geometry.resized, result.geometry.canvas).any():
        raise OptionError(
            f"The recipe crops {result.sample}, so some of its pixels would have no prediction.",
            "Set preprocess.resize to stretch or letterbox, with no preprocess.size.",
        )


def read_black_and_white(path: Path, classes: int) -> Array:
    """1 where a mask is bright, and 0 elsewhere: TAO's `label_transform: norm`."""
    stored = read_values(path)
    # Optimisers save such masks in one bit, or with a palette whose first entry may be white.
    shown = stored.ndim == 2 and stored.itemsize == 1
    levels = np.asarray(read_image(path, "L")) if shown else read_ids(path)
    present = set(np.unique(levels).tolist())
    if 0 < max(present) < _HALF_BRIGHT or present - {0, 255} == {1}:
        problem = f"{path} holds class ids ({first_few(sorted(present))})"
    elif classes > 2:
        problem = f"there are {classes} classes"
    else:
        return (levels >= _HALF_BRIGHT).astype(np.int32)
    raise InputError(
        f"label_transform is norm, which reads masks as black and white, but {problem}.",
        "Set dataset.segment.label_transform=None.",
    )


def read_ids(path: Path, colours: Mapping[Rgb, int] | None = None) -> Array:
    """The int32 values of a grey mask, or the indices of a palette one. Alpha is ignored.

    A mask in colour needs `colours`, which give each one's id; any other colour is NO_CLASS.
    """
    values = read_values(path).astype(np.int32)
    if values.ndim == 2:
        return values
    channels = values[..., : 3 if values.shape[2] > 2 else 1]
    if colours and channels.shape[2] == 3:
        return ids_of_colours(channels, colours)
    if (channels != channels[..., :1]).any():
        raise InputError(
            f"The mask {path} is in colour, and the classes' colours are not known.",
            "Save it as a grey or palette PNG of class ids.",
        )
    return channels[..., 0]


def ids_of_colours(pixels: Array, colours: Mapping[Rgb, int]) -> Array:
    return translated(_packed(pixels), {int(_packed(np.array(rgb))): n for rgb, n in colours.items()})


def write_ids(path: Path, ids: Array) -> None:
    """As a grey PNG of 8 bits, or 16 if an id needs them."""
    write_image(path, ids.astype(np.uint8 if ids.max() < 2**8 else np.uint16))


def read_segment_ids(path: Path) -> Array:
    """A COCO panoptic PNG, in which an id is R + 256 G + 65536 B."""
    values = read_values(path).astype(np.int32)
    return _packed(values[..., :3]) if values.ndim == 3 and values.shape[2] > 2 else read_ids(path)


def write_segment_ids(path: Path, ids: Array) -> None:
    write_image(path, (ids[..., None] >> _BYTE_SHIFTS).astype(np.uint8))


def translated(ids: Array, table: Mapping[int, int]) -> Array:
    """Each id's entry in `table`, or NO_CLASS."""
    if not table:
        return np.full(ids.shape, NO_CLASS, np.int32)
    keys, values = np.array(sorted(table.items())).T
    places = np.searchsorted(keys, ids).clip(max=len(keys) - 1)
    return np.where(keys[places] == ids, values[places], NO_CLASS).astype(np.int32)


def require_same_size(mask: Array, path: Path, size: tuple[int, int], kind: str = "mask") -> None:
    """`size` is the height and width of the image that the mask at `path` belongs to."""
    if mask.shape != size:
        raise InputError(
            f"The {kind} {path} is {mask.shape[1]}x{mask.shape[0]}, but its image is {size[1]}x{size[0]}.",
            "Check that they belong together, and that neither was resized or rotated alone.",
        )


def colour_table(count: int, given: Mapping[int, Rgb] | None = None) -> Array:
    """[count, 3] of uint8: the `given` colours, and distinct ones for the other ids."""
    hues = (colorsys.hsv_to_rgb(n * _GOLDEN_TURN % 1, 0.9 - n % 3 * 0.2, 255) for n in range(count))
    return np.array([(given or {}).get(n, colour) for n, colour in enumerate(hues)], np.uint8).reshape(-1, 3)


def overlay(image: Image.Image, ids: Array, colours: Array) -> Image.Image:
    """An RGB image blended half and half with each pixel's colour, except where the id is NO_CLASS."""
    pixels, coloured = np.array(image), ids != NO_CLASS
    pixels[coloured] = (pixels[coloured].astype(np.uint16) + colours[ids[coloured]]) // 2
    return Image.fromarray(pixels)


def _packed(rgb: Array) -> Array:
    packed: Array = (rgb << _BYTE_SHIFTS).sum(axis=-1, dtype=np.int32)
    return packed
