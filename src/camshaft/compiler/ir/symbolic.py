"""Reads small tensors that depend only on sizes as expressions, so shape arithmetic launches nothing."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.sources import extents, value_of
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.core import index
from camshaft.core.dtypes import Array, DType
from camshaft.core.index import Dim, never_negative
from camshaft.core.shapes import Coordinates, concrete, flatten, is_static, position

_MOST_ELEMENTS = 64
_DEEPEST = 48
_LARGEST_DENOMINATOR = 1 << 12
"""A float with a longer mantissa makes products that round, which exact fractions would not follow."""


class NotSymbolic(Exception):
    """A tensor's elements cannot be written as expressions of the symbols."""


@dataclass(frozen=True)
class Ratio:
    """An exact fraction with a positive denominator. Exporters compute sizes in floats too."""

    top: Dim
    bottom: Dim = 1
    rounded: bool = False
    """Whether a float holds it only nearly. Its floor is still right; further arithmetic may not be."""

    @property
    def floor(self) -> Dim:
        return self.top // self.bottom

    @property
    def whole(self) -> Dim:
        if self.top % self.bottom != 0:
            raise NotSymbolic
        return self.floor


def sizes_in(tensor: Tensor) -> list[Dim]:
    """The elements of an integer tensor, in row-major order."""
    if tensor.known is Known.AT_BUILD:
        return [int(value) for value in value_of(tensor).flat]
    return [ratio.whole for ratio in ratios_in(tensor)]


def ratios_in(tensor: Tensor, may_be_rounded: bool = False) -> list[Ratio]:
    if tensor.known is Known.FROM_DATA or not is_static(tensor.shape):
        raise NotSymbolic
    depth = 0

    @functools.cache
    def element(source: Tensor, at: tuple[int, ...]) -> Ratio:
        nonlocal depth
        if (depth := depth + 1) > _DEEPEST:
            raise NotSymbolic
        ratio = _element(source, at, element)
        depth -= 1
        return ratio

    ratios = [element(tensor, at) for at in itertools.product(*map(range, concrete(tensor.shape, {})))]
    if not may_be_rounded and any(ratio.rounded for ratio in ratios):
        raise NotSymbolic
    return ratios


def simplified(tensor: Tensor) -> Tensor:
    """`tensor` as a constant or a list of sizes, if it is small and can be read as one."""
    if tensor.known is not Known.FROM_SIZES or not is_static(tensor.shape):
        return tensor
    shape = concrete(tensor.shape, {})
    if math.prod(shape) > _MOST_ELEMENTS:
        return tensor
    try:
        values = sizes_in(tensor)
    except NotSymbolic:
        return tensor
    return extents(values, shape, tensor.dtype) if tensor.dtype.is_integer or is_static(values) else tensor


def expression_of(tensor: Tensor, at: Coordinates) -> Dim:
    """An integer tensor's element at `at`, if it is made of ranges, as the positions in a slice are."""
    if tensor.known is Known.FROM_DATA:
        raise NotSymbolic
    axes = p.axes(tensor.shape)
    match tensor.op:
        case p.Literal(value):
            return int(value)
        case p.Iota(value):
            return p.apply((value,), axes, at)[0]
        case p.Constant(array):
            return _as_linear(array, at)
        case p.View(place, ()):
            return expression_of(tensor.inputs[0], p.apply(place, axes, at))
        case p.Map("cast") if (tensor.inputs[0].dtype, tensor.dtype) == (DType.INT32, DType.INT64):
            return expression_of(tensor.inputs[0], at)
        case p.Concat(axis):
            rest = at[axis]
            for piece in tensor.inputs:
                if not _is_at_least_zero(rest - piece.shape[axis]):
                    return expression_of(piece, (*at[:axis], rest, *at[axis + 1 :]))
                rest -= piece.shape[axis]
    raise NotSymbolic


def _as_linear(array: Array, at: Coordinates) -> Dim:
    part = np.asarray(
        array[tuple(value if isinstance(value, int) else slice(None) for value in at)], np.int64
    )
    steps = [np.unique(np.diff(part, axis=axis)).tolist() or [0] for axis in range(part.ndim)]
    if any(len(found) > 1 for found in steps):
        raise NotSymbolic
    moving = [value for value in at if not isinstance(value, int)]
    return int(part.flat[0]) + position(moving, [step for (step,) in steps])


def _element(
    tensor: Tensor, at: tuple[int, ...], element: Callable[[Tensor, tuple[int, ...]], Ratio]
) -> Ratio:
    def here(expressions: tuple[Dim, ...]) -> tuple[Dim, ...]:
        return p.apply(expressions, p.axes(tensor.shape), at)

    def read(source: Tensor, place: tuple[Dim, ...]) -> Ratio:
        if not is_static(place):
            raise NotSymbolic
        return element(source, concrete(place, {}))

    match tensor.op:
        case p.Literal(value):
            return _exactly(value)
        case p.Constant(array):
            return _exactly(array[at].astype(tensor.dtype.arithmetic.numpy).item())
        case p.Iota(value):
            return Ratio(here((value,))[0])
        case p.Extents(values):
            return Ratio(values[index.evaluate(flatten(at, tensor.shape), {})])
        case p.View(place, guards, fill):
            inside = all(_is_at_least_zero(guard) for guard in here(guards))
            return read(tensor.inputs[0], here(place)) if inside else _exactly(fill)
        case p.Gather(place, ranges):
            found = [element(positions, at).whole for positions in tensor.inputs[1:]]
            clamped = tuple(index.clamp(value, 0, end - 1) for value, end in zip(found, ranges, strict=True))
            return read(tensor.inputs[0], p.apply(here(place), p.lookups(ranges), clamped))
        case p.Concat(axis):
            rest: Dim = at[axis]
            for piece in tensor.inputs:
                if not _is_at_least_zero(rest - piece.shape[axis]):
                    return read(piece, (*at[:axis], rest, *at[axis + 1 :]))
                rest -= piece.shape[axis]
        case p.Reduce(combine, axes) if is_static(tensor.inputs[0].shape):
            source = tensor.inputs[0]
            spans = (
                range(n) if axis in axes else [at[axis]] for axis, n in enumerate(concrete(source.shape, {}))
            )
            terms = (element(source, place) for place in itertools.product(*spans))
            return functools.reduce(lambda left, right: _apply(combine, tensor, left, right), terms)
        case p.Map("where"):
            condition, chosen, otherwise = tensor.inputs
            return element(chosen if element(condition, at).top else otherwise, at)
        case p.Map(function):
            return _apply(function, tensor, *(element(source, at) for source in tensor.inputs))
    raise NotSymbolic


def _exactly(value: p.Number) -> Ratio:
    if not math.isfinite(value) or value.as_integer_ratio()[1] > _LARGEST_DENOMINATOR:
        raise NotSymbolic
    return Ratio(*value.as_integer_ratio())


def _is_at_least_zero(value: Dim) -> bool:
    if never_negative(value) or never_negative(-1 - value):
        return never_negative(value)
    raise NotSymbolic


def _toward_zero(value: Ratio) -> Dim:
    if value.bottom == 1:
        return value.top
    return -(-value.top // value.bottom) if never_negative(-value.top) else _non_negative(value).floor


def _non_negative(value: Ratio) -> Ratio:
    if not never_negative(value.top):
        raise NotSymbolic
    return value


def _apply(function: str, result: Tensor, a: Ratio, b: Ratio = Ratio(0)) -> Ratio:
    left, right, bottom = a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom
    if (a.rounded or b.rounded) and function not in ("cast", "copy", "floor", "ceil"):
        raise NotSymbolic
    match function:
        case "cast" if result.dtype.is_integer:
            (low, high), limits = index.bounds(_toward_zero(a)), np.iinfo(result.dtype.numpy)
            if limits.min <= low and high <= limits.max:
                return Ratio(_toward_zero(a))
        case "cast" if result.dtype is DType.BOOL:
            return Ratio(int(not _are_equal(a.top, 0)))
        case "cast" | "copy" if result.dtype.itemsize > 2:
            return a
        case "add" | "sub":
            return Ratio(left + right if function == "add" else left - right, bottom)
        case "mul":
            return Ratio(a.top * b.top, bottom)
        case "div" | "fmod" if right != 0:
            ratio = Ratio(left, right) if _is_at_least_zero(right) else Ratio(-left, -right)
            if function == "fmod":
                return Ratio(left - _toward_zero(ratio) * right, bottom)
            if not result.dtype.is_float or ratio.top % ratio.bottom == 0:
                return Ratio(_toward_zero(ratio))
            by_power_of_two = isinstance(ratio.bottom, int) and ratio.bottom.bit_count() == 1
            return Ratio(ratio.top, ratio.bottom, rounded=not by_power_of_two)
        case "max" | "min":
            return Ratio((index.maximum if function == "max" else index.minimum)(left, right), bottom)
        case "abs":
            return Ratio(index.maximum(a.top, -a.top), a.bottom)
        case "floor":
            return Ratio(a.floor)
        case "ceil":
            return Ratio(index.ceil_div(a.top, a.bottom))
        case "equal":
            return Ratio(int(_are_equal(left, right)))
        case "less" | "less_equal":
            return Ratio(int(_is_at_least_zero(right - left - (function == "less"))))
        case "and" | "or" | "xor" if isinstance(left, int) and isinstance(right, int):
            return Ratio({"and": left & right, "or": left | right, "xor": left ^ right}[function])
    raise NotSymbolic


def _are_equal(left: Dim, right: Dim) -> bool:
    if left == right or never_negative(left - right - 1) or never_negative(right - left - 1):
        return left == right
    raise NotSymbolic
