"""Convolutions, as matrix products over window views."""

import dataclasses
import math

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import reduce, stored
from camshaft.compiler.ir.quantised import contract, storage_type
from camshaft.compiler.ir.sources import folded
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, move_axis, pad, reshape, unsqueeze, view
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.compiler.lowering.windows import Slide, slides_of, windows
from camshaft.core.index import Dim, bounds, ceil_div
from camshaft.core.shapes import Coordinates, is_static, unflatten, volume

_VECTOR_BYTES = 16
"""The widest load. Tensor cores are fed at full speed only by runs of whole, aligned vectors."""
_FEW_CHANNELS = 32


@lowers("Conv")
def conv(node: Node) -> Tensor:
    image, weights, groups = node[0], node[1], node.get("group", 1)
    require_equal(image.shape[1], weights.shape[1] * groups, "as many input channels as its weights have")
    slides = slides_of(node, image.shape[2:], weights.shape[2:])
    if groups == 1 and _gains_from_padding(image, slides):
        copies = [
            rewrite(image, weights, slides) for rewrite in (_padded_to_whole_vectors, _strides_as_channels)
        ]
        image, weights, slides = min(filter(None, copies), key=lambda copy: bounds(volume(copy[1].shape)))
    result = convolve(windows(image, slides, fill=0), move_axis(weights, 1, -1), groups, node.allow_tf32)
    return with_bias(result, node.optional(2))


def with_bias(image: Tensor, bias: Tensor | None) -> Tensor:
    return image if bias is None else image + along(bias, 1, image.rank)


def convolve(patches: Tensor, filters: Tensor, groups: int, tf32: bool) -> Tensor:
    """`[N, *steps, *taps, C]` and `[K, *taps, C / groups]` give `[N, K, *steps]`."""
    count, *taps, depth = filters.shape
    positions = patches.shape[: patches.rank - len(taps) - 1]
    if groups > 1 and depth == 1:
        # Depthwise: one channel is no depth for a matrix product, so multiply and add directly.
        filters = folded(move_axis(reshape(filters, (count, *taps)), 0, -1))
        products = unsqueeze(patches, [-1]) * reshape(filters, (*taps, groups, count // groups))
        result = reduce(products, "add", range(len(positions), len(positions) + len(taps)))
    else:
        patches = move_axis(reshape(patches, (*positions, *taps, groups, depth)), -2, 0)
        filters = reshape(filters, (groups, count // groups, *taps, depth))
        result = move_axis(contract(patches, filters, 1, len(taps) + 1, tf32), 0, -2)
    return move_axis(reshape(result, (*positions, count)), -1, 1)


def _gains_from_padding(image: Tensor, slides: list[Slide]) -> bool:
    channels, last = image.shape[1], slides[-1]
    if all(slide.taps == 1 for slide in slides):
        return False
    if not isinstance(channels, int) or not isinstance(last.taps, int) or last.dilation != 1:
        return False
    return channels < _FEW_CHANNELS and channels * storage_type(image).itemsize % _VECTOR_BYTES != 0


def _padded_to_whole_vectors(
    image: Tensor, weights: Tensor, slides: list[Slide]
) -> tuple[Tensor, Tensor, list[Slide]]:
    """Rewrites a convolution over a few channels, such as a network's first, for vector loads.

    In a channels-last copy with its padding written out, a row of taps is one unguarded run of
    memory. Channels, taps and width each grow just enough to align that run.
    """
    channels, last, lanes = image.shape[1], slides[-1], _VECTOR_BYTES // storage_type(image).itemsize
    padded_channels = _rounded_up(channels, lanes // math.gcd(lanes, last.stride))
    assert isinstance(padded_channels, int)
    pixels = lanes // math.gcd(lanes, padded_channels)
    slides = [*slides[:-1], dataclasses.replace(last, taps=_rounded_up(last.taps, pixels))]
    extents = [s.position(s.steps - 1, s.taps - 1) + s.before + 1 for s in slides]
    extents[-1] = _rounded_up(extents[-1], pixels)

    more_channels = padded_channels - channels
    after = [new - old - s.before for s, new, old in zip(slides, extents, image.shape[2:], strict=True)]
    image = stored(pad(image, [0, 0, *(s.before for s in slides)], [0, more_channels, *after]))
    more_taps = [s.taps - taps for s, taps in zip(slides, weights.shape[2:], strict=True)]
    weights = pad(weights, [0] * weights.rank, [0, more_channels, *more_taps])
    return image, weights, [dataclasses.replace(slide, before=0) for slide in slides]


def _strides_as_channels(
    image: Tensor, weights: Tensor, slides: list[Slide]
) -> tuple[Tensor, Tensor, list[Slide]] | None:
    """The same, from a copy whose pixels are whole strides of the image. It may need less padding."""
    if not is_static(weights.shape) or any(slide.dilation != 1 for slide in slides):
        return None
    strides, lanes = [slide.stride for slide in slides], _VECTOR_BYTES // storage_type(image).itemsize
    channels = _rounded_up(image.shape[1], lanes // math.gcd(lanes, math.prod(strides)))

    def regrouped(source: Tensor, before: list[Dim], cells: list[Dim]) -> Tensor:
        after = [
            n * s - old - b for n, s, old, b in zip(cells, strides, source.shape[2:], before, strict=True)
        ]
        padded = pad(source, [0, 0, *before], [0, channels - source.shape[1], *after])

        def place(at: Coordinates) -> Coordinates:
            *phases, channel = unflatten(at[1], (*strides, channels))
            return (
                at[0],
                channel,
                *(n * s + phase for n, s, phase in zip(at[2:], strides, phases, strict=True)),
            )

        return view(padded, (source.shape[0], channels * math.prod(strides), *cells), place)

    taps = [ceil_div(slide.taps, slide.stride) for slide in slides]
    cells = [slide.steps + count - 1 for slide, count in zip(slides, taps, strict=True)]
    return (
        stored(regrouped(image, [slide.before for slide in slides], cells)),
        regrouped(weights, [0] * len(slides), taps),
        [
            dataclasses.replace(s, taps=count, stride=1, before=0)
            for s, count in zip(slides, taps, strict=True)
        ],
    )


def _rounded_up(value: Dim, multiple: int) -> Dim:
    return ceil_div(value, multiple) * multiple
