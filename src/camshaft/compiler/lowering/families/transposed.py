"""ConvTranspose and Col2Im. They scatter each step over a window; here each pixel collects instead."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import reduce
from camshaft.compiler.ir.quantised import contract
from camshaft.compiler.ir.sources import folded
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import move_axis, pad, reshape, squeeze, transpose, unsqueeze, view
from camshaft.compiler.lowering.families.convolution import with_bias
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.compiler.lowering.windows import slides_of
from camshaft.core.index import Dim, ceil_div, maximum
from camshaft.core.shapes import Coordinates, Shape, volume


@dataclass(frozen=True)
class _Scatter:
    """Along one axis, a step's tap lands on pixel `step * stride + tap * dilation - before`."""

    taps: Dim
    stride: int
    dilation: int
    before: Dim
    pixels: Dim

    @property
    def _common(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def _period(self) -> int:
        """How far apart the taps are that land on one pixel."""
        return self.stride // self._common

    @property
    def hits(self) -> Dim:
        """The most taps that land on one pixel."""
        return ceil_div(self.taps, self._period)

    def tap(self, pixel: Dim, hit: Dim) -> Dim:
        """It lies beyond the kernel if the pixel has no such hit."""
        inverse = pow(self.dilation // self._common, -1, self._period)
        place = pixel + self.before
        return (
            place // self._common * inverse % self._period
            + hit * self._period
            + place % self._common * self.taps
        )

    def step(self, pixel: Dim, hit: Dim) -> Dim:
        return (pixel + self.before - self.tap(pixel, hit) * self.dilation) // self.stride


@lowers("ConvTranspose")
def conv_transpose(node: Node) -> Tensor:
    image, weights, groups = node[0], node[1], node.get("group", 1)
    channels = require_equal(image.shape[1], weights.shape[0], "as many input channels as its weights have")
    require_equal(channels % groups, 0, "channels that divide into its groups")
    scatters = [_scatter_of(node, axis) for axis in range(image.rank - 2)]
    if groups > 1 and channels == groups:
        return with_bias(_depthwise(image, weights, scatters), node.optional(2))
    return with_bias(_by_phase(image, weights, scatters, groups, node.allow_tf32), node.optional(2))


def _scatter_of(node: Node, axis: int) -> _Scatter:
    rank, auto_pad = node[0].rank - 2, node.get("auto_pad", "NOTSET")
    steps, taps = node[0].shape[2 + axis], node[1].shape[2 + axis]
    stride, dilation = (node.get(name, (1,) * rank)[axis] for name in ("strides", "dilations"))
    whole = (steps - 1) * stride + (taps - 1) * dilation + 1 + node.get("output_padding", (0,) * rank)[axis]
    if (wanted := node.get("output_shape")) or auto_pad.startswith("SAME"):
        padding = maximum(whole - (wanted[axis - rank] if wanted else steps * stride), 0)
        before = (padding + (auto_pad != "SAME_UPPER")) // 2
        pixels = wanted[axis - rank] if wanted else whole - padding
    else:
        before, after = node.get("pads", (0,) * 2 * rank)[axis::rank]
        pixels = whole - before - after
    require(pixels - 1, "padding that leaves some output")
    return _Scatter(taps, stride, dilation, before, pixels)


def _taps(scatters: Sequence[_Scatter], pixel: Coordinates, hit: Coordinates) -> Coordinates:
    return tuple(s.tap(*pair) for s, *pair in zip(scatters, pixel, hit, strict=True))


def _steps(scatters: Sequence[_Scatter], pixel: Coordinates, hit: Coordinates) -> Coordinates:
    return tuple(s.step(*pair) for s, *pair in zip(scatters, pixel, hit, strict=True))


def _by_phase(image: Tensor, weights: Tensor, scatters: list[_Scatter], groups: int, tf32: bool) -> Tensor:
    """Pixels a stride apart are hit by the same taps, so each such phase is a plain convolution.

    The phases are one matrix product, which interleaves them as it writes.
    """
    rank, depth, count = len(scatters), image.shape[1] // groups, weights.shape[1]
    phases = tuple(s.stride for s in scatters)
    cells = tuple(ceil_div(s.pixels, s.stride) for s in scatters)
    hits = tuple(s.hits for s in scatters)
    # Phases that read the same steps are more columns; otherwise each is a product of its own.
    shared = all(s.stride == 1 or (s.dilation == 1 and s.before % s.stride == 0) for s in scatters)

    def pixel_under(at: Coordinates) -> Coordinates:
        group, phase, (sample, *cell), hit = (
            at[0],
            at[1 : 1 + rank],
            at[1 + rank : -rank - 1],
            at[-rank - 1 : -1],
        )
        return (
            sample,
            group * depth + at[-1],
            *(c + s for c, s in zip(cell, _steps(scatters, phase, hit), strict=True)),
        )

    def weight_under(at: Coordinates) -> Coordinates:
        return at[0] * depth + at[-1], at[1 + rank], *_taps(scatters, at[1 : 1 + rank], at[-rank - 1 : -1])

    rows = (image.shape[0], *cells)
    patches = view(
        image, (groups, *((1,) * rank if shared else phases), *rows, *hits, depth), pixel_under, fill=0
    )
    filters = view(weights, (groups, *phases, count, *hits, depth), weight_under, fill=0)
    phase_axes, row_axes = range(1, 1 + rank), range(1 + rank, 2 + 2 * rank)
    if shared:
        result = contract(squeeze(patches, phase_axes), filters, 1, rank + 1, tf32)
        row_axes, phase_axes = range(1, 2 + rank), range(2 + rank, 2 + 2 * rank)
    else:
        result = contract(patches, filters, 1 + rank, rank + 1, tf32)
    interleaved = (axis for pair in zip(row_axes[1:], phase_axes, strict=True) for axis in pair)
    result = transpose(result, (row_axes[0], 0, result.rank - 1, *interleaved))
    covered = [cell * phase for cell, phase in zip(cells, phases, strict=True)]
    result = reshape(result, (image.shape[0], groups * count, *covered))
    return pad(
        result, [0] * result.rank, [0, 0, *(s.pixels - n for s, n in zip(scatters, covered, strict=True))]
    )


def _depthwise(image: Tensor, weights: Tensor, scatters: list[_Scatter]) -> Tensor:
    rank, (channels, count) = len(scatters), weights.shape[:2]
    pixels, space = _spaces(scatters)

    def place(at: Coordinates) -> tuple[Coordinates, Coordinates]:
        return at[:rank], at[rank : 2 * rank]

    patches = view(
        image,
        (image.shape[0], *space, channels),
        lambda at: (at[0], at[-1], *_steps(scatters, *place(at[1:]))),
        fill=0,
    )
    filters = view(
        folded(transpose(weights, (*range(2, 2 + rank), 0, 1))),
        (*space, channels, count),
        lambda at: (*_taps(scatters, *place(at)), *at[-2:]),
        fill=0,
    )
    result = reduce(unsqueeze(patches, [-1]) * filters, "add", range(1 + rank, 1 + 2 * rank))
    return move_axis(reshape(result, (image.shape[0], *pixels, channels * count)), -1, 1)


def _spaces(scatters: Sequence[_Scatter]) -> tuple[Shape, Shape]:
    """The pixels, and the pixels followed by their hits."""
    pixels = tuple(s.pixels for s in scatters)
    return pixels, (*pixels, *(s.hits for s in scatters))


@lowers("Col2Im")
def col2im(node: Node) -> Tensor:
    columns, pixels, block = node[0], tuple(node.sizes(1) or ()), node.sizes(2) or []
    rank, slides = len(pixels), slides_of(node, pixels, block)
    scatters = [
        _Scatter(s.taps, s.stride, s.dilation, s.before, n) for s, n in zip(slides, pixels, strict=True)
    ]
    batch, channels = columns.shape[0], columns.shape[1] // volume(block)
    blocks = reshape(columns, (batch, channels, *block, *(s.steps for s in slides)))

    def element(at: Coordinates) -> Coordinates:
        pixel, hit = at[2 : 2 + rank], at[2 + rank :]
        return *at[:2], *_taps(scatters, pixel, hit), *_steps(scatters, pixel, hit)

    terms = view(blocks, (batch, channels, *_spaces(scatters)[1]), element, fill=0)
    return reduce(terms, "add", range(2 + rank, terms.rank), keep=False)
