"""Operators that read an image at coordinates that the model computes."""

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import as_tensor, cast, clip, elementwise, minimum, where, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import gather, move_axis, reshape, select, transpose, unsqueeze
from camshaft.compiler.lowering.families.convolution import convolve, with_bias
from camshaft.compiler.lowering.interpolation import (
    Tap,
    blend,
    cubic_taps,
    gather_or_zero,
    linear_taps,
    near_image,
    per_element,
    steps_along,
)
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.compiler.lowering.windows import slides_of
from camshaft.core import index
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim

_FARTHEST = 2**30
"""Pixels. A coordinate is kept within this, so that its taps fit 32 bits."""


def _nearest_tap(coordinate: Tensor) -> list[Tap]:
    return [Tap(cast(elementwise("round", coordinate), DType.INT32))]


_TAPS = {"nearest": _nearest_tap, "linear": linear_taps, "cubic": cubic_taps}


@lowers("GridSample")
def grid_sample(node: Node) -> Tensor:
    image, grid, corners = node[0], node[1], bool(node.get("align_corners"))
    mode, padding = node.get("mode", "linear").removeprefix("bi"), node.get("padding_mode", "zeros")
    if mode not in _TAPS or padding not in ("zeros", "border", "reflection"):
        raise NoLowering(f"its modes are {mode!r} and {padding!r}")
    if not image.dtype.is_float:
        raise NoLowering("it samples integers, and ONNX does not say how they round")
    require_equal(grid.shape[-1], image.rank - 2, "a coordinate for each spatial axis")
    batch = require_equal(image.shape[0], grid.shape[0], "a grid for each image")
    shape = (batch, image.shape[1], *grid.shape[1:-1])

    def taps_along(axis: int) -> list[Tap]:
        extent = image.shape[axis]
        x = widen(per_element(unsqueeze(select(grid, -1, image.rank - 1 - axis), [1]), shape))
        x = (x + 1) * 0.5 * (extent - 1) if corners else ((x + 1) * extent - 1) * 0.5
        if padding == "reflection":
            taps = _TAPS[mode](clip(x, -_FARTHEST, _FARTHEST))
            return [Tap(_reflected(tap.position, extent, corners), tap.weight) for tap in taps]
        return _TAPS[mode](near_image(x, extent))

    def read(*positions: Tensor) -> Tensor:
        look_up = gather_or_zero if padding == "zeros" else gather
        return look_up(image, shape, lambda at: (*at[:2], *positions))

    return cast(blend(read, [taps_along(axis) for axis in range(2, image.rank)]), image.dtype)


def _reflected(position: Tensor, extent: Dim, corners: bool) -> Tensor:
    """The mirrors are the centres of the end pixels if `corners`, and their outer edges if not."""
    edge = int(not corners)
    period = index.maximum(2 * (extent - 1 + edge), 1)
    position = elementwise("fmod", where(position < 0, -edge - position, position), period)
    return minimum(position, as_tensor(period - edge, position.dtype) - position)


@lowers("AffineGrid")
def affine_grid(node: Node) -> Tensor:
    theta, (batch, _, *extents) = node[0], node.sizes(1) or []
    rank = require_equal(len(extents), theta.shape[1], "a row of its matrix for each spatial axis")
    require_equal(theta.shape[2], rank + 1, "a column of its matrix for each spatial axis, and one more")
    shape = (require_equal(batch, theta.shape[0], "a matrix for each image"), *extents, rank)

    def column(number: int) -> Tensor:
        return widen(per_element(unsqueeze(select(theta, 2, number), range(1, 1 + len(extents))), shape))

    result = column(len(extents))
    for axis, extent in enumerate(extents):
        x = steps_along(shape, 1 + axis, result.dtype)
        if node.get("align_corners"):
            x = 2 * x / index.maximum(extent - 1, 1) - 1
        else:
            x = (2 * x + 1) / extent - 1
        result = result + x * column(len(extents) - 1 - axis)
    return cast(result, theta.dtype)


@lowers("DeformConv")
def deform_conv(node: Node) -> Tensor:
    image, weights, mask = node[0], node[1], node.optional(4)
    (batch, channels, *extents), kernel = image.shape, weights.shape[2:]
    groups, offset_groups, rank = node.get("group", 1), node.get("offset_group", 1), len(extents)
    require_equal(channels, weights.shape[1] * groups, "as many input channels as its weights have")
    require_equal(channels % offset_groups, 0, "channels that divide into its offset groups")
    slides = slides_of(node, tuple(extents), kernel)
    steps, width = [slide.steps for slide in slides], channels // offset_groups
    shape = (batch, *steps, *kernel, offset_groups, width)

    def by_tap(maps: Tensor, parts: int, part: int) -> Tensor:
        for given, wanted in zip(maps.shape[2:], steps, strict=True):
            require_equal(given, wanted, "offsets and masks of its output's size")
        maps = select(reshape(maps, (batch, offset_groups, *kernel, parts, *steps)), 2 + rank, part)
        maps = transpose(maps, (0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1))
        return widen(per_element(unsqueeze(maps, [-1]), shape))

    def taps_along(axis: int) -> list[Tap]:
        offsets = by_tap(node[2], rank, axis)
        slide, (step, tap) = (
            slides[axis],
            (steps_along(shape, 1 + at + axis, offsets.dtype) for at in (0, rank)),
        )
        regular = step * slide.stride + tap * slide.dilation - slide.before
        return linear_taps(near_image(offsets + regular, extents[axis]))

    def read(*positions: Tensor) -> Tensor:
        return gather_or_zero(image, shape, lambda at: (at[0], at[-2] * width + at[-1], *positions))

    patches = blend(read, [taps_along(axis) for axis in range(rank)])
    if mask is not None:
        patches = patches * by_tap(mask, 1, 0)
    patches = reshape(cast(patches, image.dtype), (*shape[:-2], channels))
    return with_bias(convolve(patches, move_axis(weights, 1, -1), groups, node.allow_tf32), node.optional(3))
