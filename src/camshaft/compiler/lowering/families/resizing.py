"""Resize and Upsample. Coordinates take ONNX Runtime's FP32 steps, so both pick the same pixels."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import (
    as_tensor,
    cast,
    elementwise,
    maximum,
    minimum,
    reduce,
    where,
    widen,
)
from camshaft.compiler.ir.sources import iota, value_of
from camshaft.compiler.ir.symbolic import NotSymbolic, Ratio, ratios_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.ir.views import gather, replaced, select, view
from camshaft.compiler.lowering.interpolation import (
    CUBIC_SHARPNESS,
    Tap,
    blend,
    cubic_taps,
    cubic_weight,
    is_inside,
    linear_taps,
    per_element,
    split_coordinate,
    steps_along,
)
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core import index
from camshaft.core.dtypes import Array, DType
from camshaft.core.index import Dim, ceil_div, never_negative
from camshaft.core.shapes import Shape, volume

_TIE = 1e-6
"""How near to a half a coordinate must be to count as one, after its division has rounded."""
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_MOST_SIZES_TRIED = 1 << 16
_RADII = {"linear": 1, "cubic": 2}


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis."""

    axis: int
    old: Dim
    new: Dim
    ratio: Ratio
    scale: Tensor
    """The ratio in FP32."""


@lowers("Resize", "Upsample")
def resize(node: Node) -> Tensor:
    image, mode = node[0], node.get("mode", "nearest").removeprefix("bi")
    if mode not in ("nearest", *_RADII):
        raise NoLowering(f"its mode is {mode!r}")
    if mode != "nearest" and not image.dtype.is_float:
        raise NoLowering("it interpolates integers, and ONNX does not say how they round")
    crops = _transform(node) == "tf_crop_and_resize"
    stretches = [s for s in _stretches(node) if s.ratio.top != s.ratio.bottom or _is_cropped(node, s.axis)]
    shape = _stretched(image.shape, stretches)
    if not stretches or (shape == image.shape and not crops):  # Runtimes copy, whatever the scales.
        return image
    if mode == "nearest":
        result = _nearest(node, stretches, shape)
    elif node.get("antialias") and not all(never_negative(s.ratio.top - s.ratio.bottom) for s in stretches):
        result = functools.reduce(functools.partial(_filtered, node, mode), stretches[::-1], image)
    else:
        result = _interpolated(node, mode, stretches, shape)
    result = cast(result, image.dtype)
    for stretch in stretches if crops else ():
        source = _sources(node, stretch, shape)
        result = where((source < 0) | (source > stretch.old - 1), node.get("extrapolation_value", 0), result)
    return result


def _stretched(shape: Shape, stretches: list[_Stretch]) -> Shape:
    new = {stretch.axis: stretch.new for stretch in stretches}
    return tuple(new.get(axis, extent) for axis, extent in enumerate(shape))


def _axes(node: Node) -> list[int]:
    return [from_front(axis, node[0].rank) for axis in node.get("axes") or range(node[0].rank)]


def _stretches(node: Node) -> list[_Stretch]:
    axes = _axes(node)
    old = [node[0].shape[axis] for axis in axes]
    scales = node.operand(2 if node.opset >= 11 else 1, "scales")
    if scales is not None and 0 not in scales.shape:
        require_equal(volume(scales.shape), len(axes), "one scale for each axis")
        ratios = _ratios(scales, old)
        for ratio in ratios:
            require(ratio.top - 1, "positive scales")
        return [
            _Stretch(axis, extent, extent * r.top // r.bottom, r, select(cast(scales, DType.FLOAT32), 0, at))
            for at, (axis, extent, r) in enumerate(zip(axes, old, ratios, strict=True))
        ]
    new = node.sizes(3) or []
    require_equal(len(new), len(axes), "one size for each axis")
    for size, extent in zip(new, old, strict=True):
        require(size if extent == 0 else size - 1, "positive sizes")
    ratios = [Ratio(1) if pair[0] == pair[1] else Ratio(*pair) for pair in zip(new, old, strict=True)]
    if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        common = functools.reduce(functools.partial(_extreme_ratio, policy == "not_smaller"), ratios)
        ratios = [common] * len(axes)
        new = [(2 * extent * common.top + common.bottom) // (2 * common.bottom) for extent in old]
    return [
        _Stretch(axis, extent, size, ratio, _real(ratio.top) / _real(ratio.bottom))
        for axis, extent, size, ratio in zip(axes, old, new, ratios, strict=True)
    ]


def _ratios(scales: Tensor, extents: list[Dim]) -> list[Ratio]:
    try:
        if scales.known is Known.AT_BUILD:
            return list(map(_ratio_for, value_of(scales).ravel().tolist(), extents))
        ratios = ratios_in(scales, may_be_rounded=True)
    except (NotSymbolic, OverflowError, ValueError):
        raise NoLowering("its scales are not finite numbers that the input's sizes decide") from None
    if not all(map(_survives_rounding, ratios, extents)):
        raise NoLowering("at some sizes its scales round to another output size")
    return ratios


def _survives_rounding(ratio: Ratio, extent: Dim) -> bool:
    """Whether FP32 gives the exact size all through the profile. 41 * (64 / 41) gives 63."""
    if not ratio.rounded:
        return True
    symbols = index.symbols_in((ratio, extent))
    if math.prod(symbol.high - symbol.low + 1 for symbol in symbols) > _MOST_SIZES_TRIED:
        return False
    grid = np.meshgrid(*(np.arange(symbol.low, symbol.high + 1) for symbol in symbols), sparse=True)
    sizes: dict[index.Var, Array] = dict(zip(symbols, grid, strict=True))
    top, bottom, old = (
        np.asarray(index.evaluate(value, sizes)) for value in (ratio.top, ratio.bottom, extent)
    )
    scale = top.astype(np.float32) / bottom.astype(np.float32)
    return bool((np.floor(old.astype(np.float32) * scale) == old * top // bottom).all())


def _ratio_for(scale: float, extent: Dim) -> Ratio:
    """A fraction that gives the sizes that an FP32 product does: 0.7 of 10 is 7, not just under it."""
    exact = Fraction(scale)
    meant = exact.limit_denominator(1 << 12)
    if np.float32(meant) != scale:
        return Ratio(exact.numerator, exact.denominator)
    low, high = index.bounds(extent)
    sizes = np.arange(low, min(high, low + _MOST_SIZES_TRIED) + 1)
    wanted = np.floor(sizes.astype(np.float32) * np.float32(scale))
    best = min(meant, exact, key=lambda f: np.count_nonzero(sizes * f.numerator // f.denominator != wanted))
    return Ratio(best.numerator, best.denominator)


def _extreme_ratio(larger: bool, left: Ratio, right: Ratio) -> Ratio:
    excess = right.top * left.bottom - left.top * right.bottom
    takes_right = index.clamp(excess if larger else -excess, 0, 1)
    return Ratio(
        left.top + (right.top - left.top) * takes_right,
        left.bottom + (right.bottom - left.bottom) * takes_right,
    )


def _real(size: Dim) -> Tensor:
    return as_tensor(size, DType.FLOAT32)


def _transform(node: Node) -> str:
    return str(node.get("coordinate_transformation_mode", "half_pixel") if node.opset >= 11 else "asymmetric")


def _region(node: Node, axis: int) -> tuple[Tensor, Tensor]:
    """Where the crop of `axis` starts and ends, as fractions."""
    roi, axes = node.optional(1), _axes(node)
    if roi is None or 0 in roi.shape:
        return _real(0), _real(1)
    require_equal(roi.shape[0], 2 * len(axes), "a start and an end for each axis")
    roi, at = cast(roi, DType.FLOAT32), axes.index(axis)
    return select(roi, 0, at), select(roi, 0, len(axes) + at)


def _is_cropped(node: Node, axis: int) -> bool:
    return _transform(node) == "tf_crop_and_resize" and any(
        end.known is not Known.AT_BUILD or value_of(end) != whole
        for whole, end in enumerate(_region(node, axis))
    )


def _sources(node: Node, stretch: _Stretch, shape: Shape) -> Tensor:
    """The input coordinate of each output position. It broadcasts to `shape`."""
    x, scale = steps_along(shape, stretch.axis, DType.FLOAT32), stretch.scale
    old, new = _real(stretch.old), _real(stretch.new)
    match transform := _transform(node):
        case "asymmetric":
            return x / scale
        case "half_pixel":
            return (x + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            return where(new > 1, (x + 0.5) / scale - 0.5, 0)
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + (x + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "align_corners":
            return x * (old - 1) / maximum(new - 1, 1)
        case "tf_crop_and_resize":
            start, end = (per_element(bound, shape) for bound in _region(node, stretch.axis))
            spread = start * (old - 1) + x * (end - start) * (old - 1) / (new - 1)
            return where(new > 1, spread, 0.5 * (start + end) * (old - 1))
    raise NoLowering(f"its coordinate transformation is {transform!r}")


def _read(image: Tensor, shape: Shape, positions: dict[int, Tensor]) -> Tensor:
    return gather(image, shape, lambda at: (positions.get(axis, at[axis]) for axis in range(image.rank)))


def _nearest(node: Node, stretches: list[_Stretch], shape: Shape) -> Tensor:
    repeated = {s.axis: factor for s in stretches if (factor := _repeats(node, s))}
    image = view(
        node[0],
        _stretched(node[0].shape, [s for s in stretches if s.axis in repeated]),
        lambda at: (value // repeated.get(axis, 1) for axis, value in enumerate(at)),
    )
    pixels = {s.axis: _nearest_pixels(node, s, shape) for s in stretches if s.axis not in repeated}
    return _read(image, shape, pixels) if pixels else image


def _rounding(node: Node) -> str:
    return str(node.get("nearest_mode", "round_prefer_floor") if node.opset >= 11 else "floor")


def _repeats(node: Node, stretch: _Stretch) -> int | None:
    """How many times each pixel is repeated, if that is all that happens."""
    factor, transform, rounding = stretch.ratio.floor, _transform(node), _rounding(node)
    if not isinstance(factor, int) or stretch.ratio.top != factor * stretch.ratio.bottom:
        return None
    if rounding == "floor":
        return factor if transform in ("asymmetric", "tf_half_pixel_for_nn") else None
    return factor if rounding.startswith("round") and transform in _CENTRED else None


def _nearest_pixels(node: Node, stretch: _Stretch, shape: Shape) -> Tensor:
    pixel, fraction = split_coordinate(_sources(node, stretch, shape))
    match rounding := _rounding(node):
        case "floor" if node.opset < 11:
            rounds_up = (fraction > 0) & (stretch.scale < 1)
        case "floor":
            return pixel
        case "ceil":
            rounds_up = fraction > 0
        case "round_prefer_floor":
            rounds_up = fraction - 0.5 > _TIE
        case "round_prefer_ceil":
            rounds_up = fraction - 0.5 >= -_TIE
        case _:
            raise NoLowering(f"its nearest mode is {rounding!r}")
    return pixel + cast(rounds_up, pixel.dtype)


def _interpolated(node: Node, mode: str, stretches: list[_Stretch], shape: Shape) -> Tensor:
    def taps_of(stretch: _Stretch) -> list[Tap]:
        source = _sources(node, stretch, shape)
        if mode == "linear":  # Leaving out a tap beyond the edge is the same as clamping it.
            return linear_taps(source)
        taps = cubic_taps(source, node.get("cubic_coeff_a", CUBIC_SHARPNESS))
        if not node.get("exclude_outside"):
            return taps
        weights = [where(is_inside(tap.position, stretch.old), tap.weight or 1, 0) for tap in taps]
        whole = functools.reduce(Tensor.__add__, weights)
        return [Tap(tap.position, weight / whole) for tap, weight in zip(taps, weights, strict=True)]

    def read(*positions: Tensor) -> Tensor:
        return _read(node[0], shape, {s.axis: at for s, at in zip(stretches, positions, strict=True)})

    return blend(read, [taps_of(stretch) for stretch in stretches])


def _filtered(node: Node, mode: str, image: Tensor, stretch: _Stretch) -> Tensor:
    """One axis with antialiasing. The filter widens as the image shrinks, so each axis is a pass."""
    radius = _RADII[mode]
    reach = index.maximum(ceil_div(radius * stretch.ratio.bottom, stretch.ratio.top), radius)
    lines = replaced((1,) * image.rank, stretch.axis, stretch.new)
    pixel, fraction = split_coordinate(_sources(node, stretch, (*lines, 2 * reach)))
    offsets = iota([2 * reach], lambda at: at[0] + 1 - reach, DType.INT32)
    positions = pixel + offsets
    distance = elementwise("abs", (cast(offsets, DType.FLOAT32) - fraction) * minimum(stretch.scale, 1))
    if mode == "linear":
        weights = maximum(1 - distance, 0)
    else:
        weights = cubic_weight(distance, node.get("cubic_coeff_a", CUBIC_SHARPNESS))
    if node.get("exclude_outside"):
        weights = where(is_inside(positions, stretch.old), weights, 0)
    weights = weights / reduce(weights, "add", [-1])
    shape = (*replaced(image.shape, stretch.axis, stretch.new), 2 * reach)
    pixels = widen(_read(image, shape, {stretch.axis: positions}))
    return reduce(pixels * cast(weights, pixels.dtype), "add", [-1], keep=False)
