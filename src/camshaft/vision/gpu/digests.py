"""Stages that reduce a network's outputs on the GPU, so that little comes back to be decoded.

A digest need only be right for sound outputs. It says of each sample whether its outputs are, and any
other sample is decoded on the CPU, which has the words for what is wrong.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.engine.contents import TensorInfo
from camshaft.vision.geometry import Geometry, Pair
from camshaft.vision.gpu.graphs import Graph
from camshaft.vision.gpu.stages import Blueprint, SizeRange
from camshaft.vision.recipe import ShapeRange
from camshaft.vision.samples import Outputs

SOUND = "sound"
LARGEST = float(np.finfo(np.float32).max)
Tables = Callable[[Sequence[Geometry], Sequence[int]], dict[str, Array] | None]

_LONGEST_SIDE = 1 << 13
_MOST_MAPPED_PIXELS = 1 << 29


class Digest:
    def __init__(self, title: str, tables: Tables = lambda *_: {}, **sizes: SizeRange) -> None:
        """`tables` makes the graph's other inputs from a batch's geometries and its first output's shape.

        It gives None for a batch that the graph cannot take. `sizes` are for those inputs' own axes.
        """
        self.graph = Graph(title)
        self.tables = tables
        self.reads: dict[str, str] = {}
        """For some of the graph's inputs, the network's output that they take."""
        self._sizes = sizes
        self._tests: list[str] = []

    def read(self, output: TensorInfo, *axes: str) -> str:
        """An output in FP32, with these names for its axes after the batch."""
        self.reads[name := f"output{len(self.reads)}"] = output.name
        return str(self.graph.Cast(self.graph.input(name, output.dtype, "batch", *axes), to=DType.FLOAT32))

    def expect(self, values: str, rank: int, low: float = -LARGEST, high: float = LARGEST) -> None:
        """A sample is sound only if all its `values` lie in that range, which no NaN does."""
        g = self.graph
        inside = g.Cast(g.And(g.GreaterOrEqual(values, low), g.LessOrEqual(values, high)), to=DType.INT32)
        if rank > 2:  # In two steps, so that there are rows enough to fill the GPU.
            inside = g.ReduceMin(inside, [-1])
        self._tests.append(g.ReduceMin(inside, list(range(1, rank)), keepdims=0))

    def give(self, **values: str) -> "Digest":
        self.graph.output(**values, **{SOUND: functools.reduce(self.graph.Min, self._tests)})
        return self

    def blueprint(self, shapes: Mapping[str, ShapeRange], canvas: Pair) -> Blueprint | None:
        """For outputs of `shapes`, from a network whose usual image is `canvas`."""
        sizes, random = dict(self._sizes), np.random.default_rng(0)
        for name, output in self.reads.items():
            for axis, (least, usual, most) in zip(
                self.graph.inputs[name][1], zip(*shapes[output], strict=True), strict=True
            ):
                sizes[str(axis)] = (max(least, 1), most if axis == "batch" else usual, most)
        batch = min(sizes["batch"][0] + 1, sizes["batch"][-1])
        example = {
            name: random.random((batch, *shapes[output][1][1:])).astype(self.graph.inputs[name][0].numpy)
            for name, output in self.reads.items()
        }
        geometries = [Geometry((37 + n % 2, 53), canvas, (0, 0), canvas) for n in range(batch)]
        tables = self.tables(geometries, example["output0"].shape)
        return None if tables is None else Blueprint(self.graph, sizes, example | tables)


def sample_shape(output: TensorInfo) -> tuple[int, ...]:
    """Of an output whose sizes are known. Empty unless it holds floats."""
    return tuple(map(int, output.shape or ()))[1:] if output.dtype.is_float else ()


def picking(count: int, candidates: int, output: TensorInfo) -> Tables:
    """A graph that picks all of too few `candidates` would miss some in an output of another size."""
    return lambda _, shape: {} if candidates >= count or tuple(shape[1:]) == sample_shape(output) else None


def best_scores(output: TensorInfo, count: int) -> Digest:
    """`scores` and `places` of the `count` highest, best first."""
    shape = sample_shape(output)
    digest = Digest("top-k", picking(count, math.prod(shape), output))
    g = digest.graph
    every = g.Flatten(digest.read(output, *(f"axis{number}" for number in range(len(shape)))))
    digest.expect(every, 2)
    scores, places = g.TopK(every, [min(count, math.prod(shape))], results=2)
    return digest.give(scores=scores, places=places)


def best_class_map(output: TensorInfo) -> Digest | None:
    """`ids`: the best class at each of an image's own pixels, in the corner of a map as large as any."""
    if len(sample_shape(output)) != 3 or sample_shape(output)[0] < 2:
        return None
    side = (1, 1024, _LONGEST_SIDE)
    digest = Digest("argmax", _places_of_pixels, height=side, width=side)
    g = digest.graph
    scores = digest.read(output, "classes", "rows", "columns")
    digest.expect(scores, 4)

    def neighbours(table: str, axis: int, *axes: int | str) -> tuple[str, str, str]:
        length = g.Cast(g.Shape(scores, start=axis, end=axis + 1), to=DType.FLOAT32)
        last = g.Sub(length, 1.0)
        exact = g.Min(g.Max(g.Sub(g.Mul(g.input(table, DType.FLOAT32, *axes), length), 0.5), 0.0), last)
        before = g.Floor(exact)
        first, second = (g.Cast(place, to=DType.INT64) for place in (before, g.Min(g.Add(before, 1.0), last)))
        return first, second, g.Sub(exact, before)

    above, below, down = neighbours("down", 2, "batch", 1, "height", 1)
    left, right, across = neighbours("across", 3, "batch", 1, 1, "width")
    sides = g.Shape("down", start=2, end=3), g.Shape("across", start=3)
    shape = g.Concat(g.Shape(scores, end=2), *sides, axis=0)
    planes = g.Reshape(scores, [0, 0, -1, 1])

    def at(row: str, column: str) -> str:
        # Spread out first, each place is read once, and so is never stored.
        place = g.Add(g.Mul(g.Expand(row, shape), g.Shape(scores, start=3)), column)
        return str(g.GatherElements(g.Expand(planes, g.Concat([1, 1, 1], sides[1], axis=0)), place, axis=2))

    def mixed(first: str, second: str, share: str) -> str:
        return str(g.Add(first, g.Mul(g.Sub(second, first), share)))

    upper, lower = (mixed(at(row, left), at(row, right), across) for row in (above, below))
    ids = g.ArgMax(mixed(upper, lower, down), axis=1, keepdims=0)
    return digest.give(ids=g.Cast(ids, to=DType.UINT8 if sample_shape(output)[0] <= 256 else DType.INT32))


def own_ids(digest: Outputs, geometry: Geometry) -> Array:
    """One image's part of what `best_class_map` gave."""
    return digest["ids"][: geometry.original[0], : geometry.original[1]].astype(np.int32)


def _places_of_pixels(geometries: Sequence[Geometry], shape: Sequence[int]) -> dict[str, Array] | None:
    """Where the centres of each image's rows and columns lie, as fractions of the input."""
    if geometries[0].has_channels_last(shape[1:]):
        return None
    original, resized, corner, canvas = (
        np.array([getattr(geometry, name) for geometry in geometries])
        for name in ("original", "resized", "corner", "canvas")
    )
    sides = original.max(axis=0)
    is_cropped = (corner < 0).any() or (corner + resized > canvas).any()
    if is_cropped or sides.max() > _LONGEST_SIDE or len(geometries) * sides.prod() > _MOST_MAPPED_PIXELS:
        return None
    down, across = (
        ((np.arange(sides[n]) + 0.5) * (resized / original)[:, [n]] + corner[:, [n]]) / canvas[:, [n]]
        for n in range(2)
    )
    return {
        "down": down[:, None, :, None].astype(np.float32),
        "across": across[:, None, None].astype(np.float32),
    }
