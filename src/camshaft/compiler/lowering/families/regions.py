"""Pools over regions of interest."""

import functools
import itertools
from dataclasses import dataclass

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import (
    cast,
    clip,
    elementwise,
    equal,
    matmul,
    maximum,
    mean,
    reduce,
    where,
    widen,
)
from camshaft.compiler.ir.scalar import identity_of
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import (
    along,
    broadcast,
    gather,
    select,
    transpose,
    unsqueeze,
)
from camshaft.compiler.lowering.interpolation import blend, linear_taps, per_element, steps_along
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim
from camshaft.core.shapes import Shape

_HEIGHT, _WIDTH = 2, 3
_SAMPLES_NEAR_A_PIXEL = 6
"""Adaptive samples are over half a pixel apart, so this many cover all within a pixel of any point."""


def _column(table: Tensor, number: int, shape: Shape) -> Tensor:
    """One number for each region, which is the first axis of `shape`."""
    return widen(per_element(along(select(table, 1, number), 0, len(shape)), shape))


@dataclass(frozen=True)
class _Bins:
    """Along one axis of the image, where each of a region's bins starts and how long it is."""

    start: Tensor
    length: Tensor
    extent: Dim

    @classmethod
    def of(cls, node: Node, axis: int, shape: Shape, bin_axis: int) -> "_Bins":
        centred = node.opset >= 16 and node.get("coordinate_transformation_mode") != "output_half_pixel"
        start, end = (
            _column(node[1], corner + _WIDTH - axis, shape) * node.get("spatial_scale", 1) - 0.5 * centred
            for corner in (0, 2)
        )
        length = (end - start if centred else maximum(end - start, 1)) / shape[bin_axis]
        return cls(start + steps_along(shape, bin_axis, start.dtype) * length, length, node[0].shape[axis])

    def sample(self, number: Tensor, count: Tensor | int) -> tuple[Tensor, Tensor]:
        """Where that one of `count` samples reads the image, and whether it is near enough to count."""
        x = self.start + (number + 0.5) * self.length / count
        return clip(x, 0, self.extent - 1), (x >= -1) & (x <= self.extent)


@lowers("RoiAlign")
def roi_align(node: Node) -> Tensor:
    image, samples, averages = node[0], node.get("sampling_ratio", 0), node.get("mode", "avg") == "avg"
    count = require_equal(node[1].shape[0], node[2].shape[0], "an image number for each region")
    require_equal(node[1].shape[1], 4, "regions of four numbers")
    shape = (count, image.shape[1], node.get("output_height", 1), node.get("output_width", 1))
    if samples > 0:
        return cast(_sampled(node, (*shape, samples, samples), averages), image.dtype)
    if not averages:
        raise NoLowering("it takes the maximum of a number of samples that the data decides")
    return cast(_adaptive(node, shape), image.dtype)


def _sampled(node: Node, shape: Shape, averages: bool) -> Tensor:
    taps, counts = [], []
    for axis in (_HEIGHT, _WIDTH):
        bins = _Bins.of(node, axis, shape, axis)
        x, near = bins.sample(steps_along(shape, axis + 2, bins.start.dtype), node.get("sampling_ratio"))
        taps.append(linear_taps(x))
        counts.append(near)

    def read(*positions: Tensor) -> Tensor:
        return gather(node[0], shape, lambda at: (along(node[2], 0, len(shape)), at[1], *positions))

    if averages:
        return mean(where(counts[0] & counts[1], blend(read, taps), 0), [4, 5], keep=False)
    # ONNX takes the largest of the weighted corners, not of the interpolated values.
    corners = (blend(read, [[row], [column]]) for row, column in itertools.product(*taps))
    largest = where(counts[0] & counts[1], functools.reduce(maximum, corners), 0)
    return reduce(largest, "max", [4, 5], keep=False)


def _adaptive(node: Node, shape: Shape) -> Tensor:
    """The number of samples has no bound, but their mean is a weighting of rows times one of columns."""
    image, count = widen(node[0]), shape[0]
    rows, columns = (_pixel_shares(node, axis, (count, shape[axis])) for axis in (_HEIGHT, _WIDTH))
    owners = (count, 1, image.shape[0], 1)
    is_owner = equal(along(node[2], 0, 4), steps_along(owners, 2, node[2].dtype))
    rows = where(is_owner, unsqueeze(rows, [2]), 0)
    lines = matmul(rows, transpose(image, (1, 3, 0, 2)), 0, 2)
    return transpose(matmul(lines, columns, 1, 1), (0, 2, 1, 3))


def _pixel_shares(node: Node, axis: int, bins_shape: Shape) -> Tensor:
    """`[regions, bins, pixels]`: the weight of each pixel along `axis` in each bin's mean."""
    shape = (*bins_shape, node[0].shape[axis], _SAMPLES_NEAR_A_PIXEL)
    bins = _Bins.of(node, axis, shape, 1)
    pixel, candidate = (steps_along(shape, at, bins.start.dtype) for at in (2, 3))
    count = elementwise("ceil", bins.length)
    first = elementwise("floor", (pixel - 1 - bins.start) * count / bins.length - 0.5)
    number = where(count > 1, maximum(first, 0), 0) + candidate
    x, near = bins.sample(number, count)
    share = maximum(1 - elementwise("abs", x - pixel), 0) / count
    return reduce(where(near & (number < count), share, 0), "add", [3], keep=False)


@lowers("MaxRoiPool")
def max_roi_pool(node: Node) -> Tensor:
    image, regions, (height, width) = node[0], node[1], node.get("pooled_shape")
    require_equal(regions.shape[1], 5, "regions of five numbers")
    (_, channels, rows, columns), count = image.shape, regions.shape[0]
    lowest = identity_of("max", image.dtype)

    def bounds(axis: int, shape: Shape) -> tuple[Tensor, Tensor]:
        scaled = (_column(regions, at + _WIDTH - axis, shape) * node.get("spatial_scale", 1) for at in (1, 3))
        start, end = map(_rounded_away_from_zero, scaled)
        length, number = maximum(end - start + 1, 1) / shape[axis], steps_along(shape, axis, start.dtype)
        low, high = elementwise("floor", number * length), elementwise("ceil", (number + 1) * length)
        return clip(low + start, 0, image.shape[axis]), clip(high + start, 0, image.shape[axis])

    def largest(values: Tensor, axis: int) -> Tensor:
        """Over the pixels, on the last axis, that lie in each bin of `axis`."""
        low, high = bounds(axis, values.shape)
        pixel = steps_along(values.shape, 4, low.dtype)
        return reduce(where((pixel >= low) & (pixel < high), values, lowest), "max", [4], keep=False)

    space = (count, channels, height, columns, rows)
    owners = cast(_column(regions, 0, space), DType.INT32)
    lines = largest(gather(image, space, lambda at: (owners, at[1], at[4], at[3])), _HEIGHT)
    result = largest(broadcast(unsqueeze(lines, [3]), (count, channels, height, width, columns)), _WIDTH)
    (top, bottom), (left, right) = bounds(_HEIGHT, result.shape), bounds(_WIDTH, result.shape)
    return where((top < bottom) & (left < right), result, 0)


def _rounded_away_from_zero(x: Tensor) -> Tensor:
    return where(x < 0, elementwise("ceil", x - 0.5), elementwise("floor", x + 0.5))
