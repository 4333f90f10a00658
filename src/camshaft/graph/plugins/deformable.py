"""Deformable attention and deformable convolution.

Both are spelt as look-ups of whole rows of channels. Unlike GridSample and DeformConv, that exists in
opset 11, and lets the size of each map be data.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.graph.plugins.spelling import Plugin

_INT32 = ir.DataType.INT32


@dataclass(frozen=True)
class _Axis:
    """Where the samples lie along one axis of a map, how long that is, and how many rows a pixel spans."""

    coordinate: ir.Value
    extent: ir.Value
    pitch: ir.Value


def _bilinear(
    plugin: Plugin,
    rows: ir.Value,
    dtype: ir.DataType | None,
    origin: ir.Value,
    axes: list[_Axis],
    gain: ir.Value,
) -> ir.Value:
    """`gain` times each sample of the map that starts at row `origin`, with zeros around it."""
    rows = plugin.Pad(rows, [1, 0, 0, 0])
    origin, terms = plugin.cast(plugin.Add(origin, 1), _INT32), []
    for (y, y_inside, y_share), (x, x_inside, x_share) in itertools.product(
        *(_taps(plugin, a) for a in axes)
    ):
        row = plugin.Where(plugin.And(y_inside, x_inside), plugin.sum(origin, y, x), np.array(0, np.int32))
        share = plugin.cast(plugin.Mul(plugin.Mul(gain, y_share), x_share), dtype)
        terms.append(plugin.Mul(plugin.Gather(rows, row), plugin.Unsqueeze(share, axes=[-1])))
    return plugin.sum(*terms)


def _taps(plugin: Plugin, axis: _Axis) -> list[tuple[ir.Value, ir.Value, ir.Value]]:
    """For each of the two nearest pixels: its offset in rows, whether it exists, and its weight."""
    extent, pitch = plugin.cast(axis.extent, _INT32), plugin.cast(axis.pitch, _INT32)
    coordinate = plugin.Min(plugin.Max(axis.coordinate, -2.0), plugin.cast(axis.extent))
    floor = plugin.Floor(coordinate)
    pixel, fraction = plugin.cast(floor, _INT32), plugin.Sub(coordinate, floor)
    taps = []
    for at, share in (pixel, plugin.Sub(1.0, fraction)), (plugin.Add(pixel, np.array(1, np.int32)), fraction):
        inside = plugin.And(plugin.Greater(at, np.array(-1, np.int32)), plugin.Less(at, extent))
        taps.append((plugin.Mul(at, pitch), inside, share))
    return taps


def deformable_attention(plugin: Plugin) -> list[ir.Value]:
    """The samples are laid out as `[batch, queries, heads, levels, points]`."""
    value, shapes, starts, locations, weights = plugin.inputs(
        "value", "spatial_shapes", "level_start_index", "locations", "weights"
    )
    batch, pixels, heads, channels = plugin.extents(value, 4)
    shapes, starts = plugin.cast(shapes, ir.DataType.INT64), plugin.cast(starts, ir.DataType.INT64)
    height, width = (plugin.Gather(shapes, [axis], axis=1) for axis in range(2))

    def axis(part: int, extent: ir.Value, pitch: ir.Value) -> _Axis:
        place = plugin.cast(plugin.pick(locations, part, axis=5))
        return _Axis(plugin.Sub(plugin.Mul(place, plugin.cast(extent)), 0.5), extent, pitch)

    first_pixel = plugin.Add(plugin.Mul(plugin.steps(batch, 4), pixels), plugin.Unsqueeze(starts, axes=[1]))
    samples = _bilinear(
        plugin,
        plugin.reshape(value, -1, channels),
        value.dtype,
        plugin.Add(plugin.Mul(first_pixel, heads), plugin.steps(heads, 2)),
        [axis(1, height, plugin.Mul(width, heads)), axis(0, width, heads)],
        plugin.cast(weights),
    )
    return [plugin.ReduceSum(samples, axes=[3, 4], keepdims=0)]


def modulated_convolution(plugin: Plugin) -> list[ir.Value]:
    """The samples are laid out as `[batch, rows, columns, kernel rows, kernel columns, offset groups]`."""
    image, offsets, mask, weights = plugin.inputs("x", "offset", "mask", "weight")
    groups = plugin.integer("deformable_group", 1)
    strides, pads, dilations = plugin.pair("stride", 1), plugin.pair("padding", 0), plugin.pair("dilation", 1)
    batch, channels, *extents = plugin.extents(image, 4)
    kernel, steps = plugin.extents(weights, 4)[2:], plugin.extents(offsets, 4)[2:]
    pitches = [plugin.Mul(extents[1], groups), plugin.Identity(groups)]

    def by_tap(maps: ir.Value, parts: int, part: int) -> ir.Value:
        maps = plugin.pick(plugin.reshape(maps, batch, groups, *kernel, parts, *steps), part, axis=4)
        return plugin.cast(plugin.Transpose(maps, perm=[0, 4, 5, 2, 3, 1]))

    def axis(number: int) -> _Axis:
        step = plugin.Sub(plugin.Mul(plugin.steps(steps[number], 4 - number), strides[number]), pads[number])
        tap = plugin.Mul(plugin.steps(kernel[number], 2 - number), dilations[number])
        coordinate = plugin.Add(by_tap(offsets, 2, number), plugin.cast(plugin.Add(step, tap)))
        return _Axis(coordinate, extents[number], pitches[number])

    samples = _bilinear(
        plugin,
        plugin.reshape(plugin.Transpose(image, perm=[0, 2, 3, 1]), -1, plugin.Div(channels, groups)),
        image.dtype,
        plugin.Add(plugin.Mul(plugin.steps(batch, 5), plugin.Mul(extents[0], pitches[0])), np.arange(groups)),
        [axis(0), axis(1)],
        by_tap(mask, 1, 0),
    )
    # With the taps side by side on an axis of their own, the rest is a plain convolution.
    patches = plugin.Transpose(
        plugin.reshape(samples, 0, 0, 0, plugin.Mul(*kernel), channels), perm=[0, 4, 1, 2, 3]
    )
    filters, bias = plugin.Reshape(weights, [0, 0, 1, 1, -1]), plugin.optional(4)
    result = plugin.Conv(
        patches, filters, *([] if bias is None else [bias]), group=plugin.integer("group", 1)
    )
    return [plugin.Squeeze(result, axes=[4])]
