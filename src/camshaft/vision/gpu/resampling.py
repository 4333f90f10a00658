"""A recipe carried out by two kernels, on a batch of images of any sizes that lie in one buffer.

The first kernel resizes across, on only those lines that the second reads. The second resizes down, pads
and normalises. Filters, crops and normalisation all arrive as tables, so the pair serves every recipe.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.vision.geometry import Geometry
from camshaft.vision.gpu.filters import Taps, taps
from camshaft.vision.gpu.graphs import Graph
from camshaft.vision.gpu.stages import Blueprint
from camshaft.vision.preprocess import padding
from camshaft.vision.recipe import ImageShape, Recipe, ShapeRange

_MOST_BYTES = 1 << 30
_MOST_TAPS = 128
_MOST_VALUES_ACROSS = 1 << 27


@dataclass(frozen=True, eq=False)
class Sampling:
    """How one size of image fills the canvas."""

    window: tuple[slice, slice]
    lines: Array
    """Where each line that is read starts, in bytes from the image's start."""
    down: Taps
    """Its places count among those lines."""
    across: Taps
    """Its places are in bytes from a line's start."""

    @property
    def most_taps(self) -> int:
        return max(len(self.down.places.T), len(self.across.places.T))


@functools.lru_cache(1024)
def sampling_of(geometry: Geometry, interpolation: str, channels: int) -> Sampling:
    only_shrinks = bool(np.less_equal(geometry.resized, geometry.original).all())
    down, across = (
        taps(interpolation, old, new, range(part.start - start, part.stop - start), only_shrinks=only_shrinks)
        for old, new, part, start in zip(
            geometry.original, geometry.resized, geometry.window, geometry.corner, strict=True
        )
    )
    rows, places = np.unique(down.places, return_inverse=True)
    return Sampling(
        geometry.window,
        rows * (geometry.original[1] * channels),
        Taps(places.reshape(down.places.shape), down.weights),
        Taps(across.places * channels, across.weights),
    )


def resampling_graph(recipe: Recipe, dtype: DType) -> Graph:
    g, channels = Graph("resample"), recipe.channels
    pixels = g.input("pixels", DType.UINT8, "bytes")
    rounds = [g.input(f"rounds_{side}", DType.BOOL, 1) for side in ("across", "down")]

    def weighed(values: str, weights: str, axis: int, to_a_byte: str) -> str:
        # In FP64 the sum is exact, as Pillow's integers are.
        products = g.Mul(g.Cast(values, to=DType.FLOAT64), g.Cast(weights, to=DType.FLOAT64))
        total = g.ReduceSum(products, [axis], keepdims=0)
        nearest = g.Cast(g.Floor(g.Add(total, g.Cast(0.5, to=DType.FLOAT64))), to=DType.FLOAT32)
        return str(g.Where(to_a_byte, g.Clip(nearest, 0.0, 255.0), g.Cast(total, to=DType.FLOAT32)))

    def for_each_line(table: str, dtype: DType) -> str:
        # Spread over the channels first, each element is read once, and so is never stored.
        spread = g.Expand(g.input(table, dtype, "kinds", "width", 1, "taps_across"), [1, 1, channels, 1])
        return str(g.Gather(spread, g.input("line_kinds", DType.INT32, "lines")))

    places = g.Add(
        for_each_line("across_places", DType.INT32), g.input("line_starts", DType.INT32, "lines", 1, 1, 1)
    )
    values = g.Gather(pixels, g.Add(places, g.input("channels", DType.INT32, channels, 1)))
    across = weighed(values, for_each_line("across_weights", DType.FLOAT32), 3, rounds[0])

    values = g.Gather(across, g.input("down_places", DType.INT32, "batch", "height", "taps_down"))
    weights = g.input("down_weights", DType.FLOAT32, "batch", "height", "taps_down", 1, 1)
    scale, mean, std, pad = (
        g.input(name, DType.FLOAT32, channels) for name in ("scale", "mean", "std", "pad")
    )
    images = g.Div(g.Sub(g.Mul(weighed(values, weights, 2, rounds[1]), scale), mean), std)
    images = g.Where(g.input("down_shown", DType.BOOL, "batch", "height", 1, 1), images, pad)
    images = g.Where(g.input("across_shown", DType.BOOL, "batch", 1, "width", 1), images, pad)
    images = g.Transpose(images, perm=[0, 3, 1, 2]) if recipe.layout == "nchw" else images
    # An output's memory is sized for each run, where the arena's is sized for the largest.
    g.output(images=g.Cast(g.Round(images) if dtype.is_integer else images, to=dtype), across=across)
    return g


def recipe_tables(recipe: Recipe) -> dict[str, Array]:
    """The inputs that are the same for every batch."""
    order = np.arange(recipe.channels, dtype=np.int32)[:, None]
    tones: dict[str, Any] = {
        "scale": recipe.scale,
        "mean": recipe.mean,
        "std": recipe.std,
        "pad": padding(recipe),
    }
    return {name: np.resize(values, recipe.channels).astype(np.float32) for name, values in tones.items()} | {
        "channels": order[::-1].copy() if recipe.channel_order == "bgr" else order,
        "rounds_across": np.array([not recipe.interpolation.startswith("cv_")]),
        "rounds_down": np.array([recipe.interpolation != "cv_linear_float"]),
    }


def batch_tables(
    samplings: Sequence[Sampling], starts: Sequence[int], canvas: tuple[int, int], rows: int
) -> dict[str, Array]:
    """For images at `starts` in the buffer. The last is repeated until there are `rows`."""
    kinds = {sampling: number for number, sampling in enumerate(dict.fromkeys(samplings))}
    images = np.minimum(np.arange(rows), len(samplings) - 1)
    which = np.array([kinds[sampling] for sampling in samplings], np.int32)[images]
    down, across = (
        _stacked([(getattr(kind, side), kind.window[axis]) for kind in kinds], canvas[axis])
        for axis, side in enumerate(("down", "across"))
    )
    counts = np.array([len(sampling.lines) for sampling in samplings], np.int32)
    owners = np.repeat(np.arange(len(samplings), dtype=np.int32), counts)
    lines = np.concatenate([sampling.lines for sampling in samplings]) + np.array(starts, np.int32)[owners]
    first_lines = np.cumsum(counts, dtype=np.int32) - counts
    return {
        "line_kinds": which[owners],
        "line_starts": lines[:, None, None, None],
        "across_places": across[0][:, :, None],
        "across_weights": across[1][:, :, None],
        "across_shown": across[2][which, None, :, None],
        "down_places": down[0][which] + first_lines[images, None, None],
        "down_weights": down[1][which, ..., None, None],
        "down_shown": down[2][which, :, None, None],
    }


def _stacked(parts: Sequence[tuple[Taps, slice]], length: int) -> tuple[Array, Array, Array]:
    shape = (len(parts), length, max(part.places.shape[1] for part, _ in parts))
    places, weights, shown = np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(shape[:2], bool)
    for number, (part, window) in enumerate(parts):
        at = (number, window, slice(part.places.shape[1]))
        places[at], weights[at], shown[at[:2]] = part.places, part.weights, True
    return places, weights, shown


def resampling_blueprint(recipe: Recipe, dtype: DType, shapes: ShapeRange) -> Blueprint:
    """For an input that takes `shapes`."""
    _, heights, widths = zip(*(ImageShape.of(shape, recipe.layout) for shape in shapes), strict=True)
    least, most = shapes[0][0], shapes[-1][0]
    most_lines = max(_MOST_VALUES_ACROSS // (widths[-1] * recipe.channels), 2 * most * heights[-1])
    sizes = {
        "batch": (least, most, most),
        "kinds": (1, 1, most),
        "height": heights,
        "width": widths,
        "bytes": (1, _MOST_BYTES // 16, _MOST_BYTES),
        "lines": (1, 2 * most * heights[1], most_lines),
        **dict.fromkeys(("taps_across", "taps_down"), (1, 4, _MOST_TAPS)),
    }
    canvas = (heights[1], widths[1])
    originals = [(canvas[0] * 3 // 2, canvas[1] + 3), (5, canvas[1] * 2)][:most]
    geometries = [Geometry(size, (canvas[0], -(-canvas[1] // 2)), (0, 0), canvas) for size in originals]
    samplings = [sampling_of(geometry, recipe.interpolation, recipe.channels) for geometry in geometries]
    *starts, total = np.cumsum([0, *(math.prod(size) * recipe.channels for size in originals)]).tolist()
    example = recipe_tables(recipe) | batch_tables(samplings, starts, canvas, max(len(samplings), least))
    example["pixels"] = np.random.default_rng(0).integers(0, 256, total, np.uint8)
    return Blueprint(resampling_graph(recipe, dtype), sizes, example)
