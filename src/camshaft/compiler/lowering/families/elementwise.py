"""Arithmetic, comparisons and logic."""

import contextlib
import functools
import math

from camshaft.compiler.ir.compute import (
    cast,
    clip,
    elementwise,
    equal,
    logical_not,
    maximum,
    minimum,
    where,
    widen,
)
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.sources import extents, full
from camshaft.compiler.ir.symbolic import NotSymbolic, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.ir.views import broadcast, broadcast_shape
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import bounds, never_negative
from camshaft.core.shapes import concrete, volume

_FUNCTIONS = {
    **{op: op.lower() for op in ("Abs", "Ceil", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sqrt")},
    **{op: op.lower() for op in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Log1p", "Expm1")},
    **{op: op.lower() for op in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less")},
    **{f"Bitwise{op}": op.lower() for op in ("And", "Or", "Xor")},
    "LessOrEqual": "less_equal",
}
_MOST_SIZES = 16
"""The longest tensor that may be a shape or its pads."""
_EXPONENT_BITS = 6
"""A longer exponent overflows every integer but -1, 0 and 1, for which only its parity matters."""


@lowers(*_FUNCTIONS)
def scalar_function(node: Node) -> Tensor:
    return elementwise(_FUNCTIONS[node.op], *node.tensors)


@lowers("Where")
def choice(node: Node) -> Tensor:
    """A constant mask that masks nothing is dropped, so that it cannot stand in the way of a pattern."""
    result, mask = where(node[0], node[1], node[2]), node[0].op
    if isinstance(mask, Literal):
        return broadcast(node[1] if mask.value else node[2], result.shape)
    return result


@lowers("Erf")
def erf(node: Node) -> Tensor:
    source = node[0]  # Opsets 9 to 12 allow integers.
    return cast(
        elementwise("erf", source if source.dtype.is_float else cast(source, DType.FLOAT64)), source.dtype
    )


@lowers("Greater", "GreaterOrEqual")
def greater(node: Node) -> Tensor:
    return node[0] > node[1] if node.op == "Greater" else node[0] >= node[1]


@lowers("Sum", "Max", "Min")
def variadic(node: Node) -> Tensor:
    function = "add" if node.op == "Sum" else node.op.lower()
    return functools.reduce(functools.partial(elementwise, function), node.tensors)


@lowers("Mean")
def average(node: Node) -> Tensor:
    return cast(functools.reduce(Tensor.__add__, map(widen, node.tensors)) / len(node.inputs), node[0].dtype)


@lowers("Neg")
def neg(node: Node) -> Tensor:
    return node[0] * -1


@lowers("Sign")
def sign(node: Node) -> Tensor:
    x = node[0]
    return minimum(x, 1) if x.dtype.is_unsigned else where(x > 0, 1, where(x < 0, -1, x))


@lowers("Not")
def negation(node: Node) -> Tensor:
    return logical_not(node[0])


@lowers("BitwiseNot")
def bitwise_not(node: Node) -> Tensor:
    dtype = node[0].dtype
    return elementwise("xor", node[0], 256**dtype.itemsize - 1 if dtype.is_unsigned else -1)


@lowers("BitShift")
def bit_shift(node: Node) -> Tensor:
    value, amount, direction = node[0], node[1], node.get("direction").lower()
    within = clip(amount, 0, 8 * value.dtype.itemsize - 1)
    beyond = (
        where(value < 0, -1, full((), 0, value.dtype))
        if direction == "right" and not value.dtype.is_unsigned
        else 0
    )
    return where(equal(amount, within), elementwise(f"shift_{direction}", value, within), beyond)


@lowers("IsNaN")
def is_nan(node: Node) -> Tensor:
    return logical_not(equal(node[0], node[0]))


@lowers("IsInf")
def is_inf(node: Node) -> Tensor:
    source = node[0]
    result = full(source.shape, False, DType.BOOL)
    for attribute, infinity in (("detect_negative", -math.inf), ("detect_positive", math.inf)):
        if node.get(attribute, 1):
            result |= equal(source, infinity)
    return result


@lowers("Reciprocal")
def reciprocal(node: Node) -> Tensor:
    return 1 / node[0]


@lowers("Mod")
def mod(node: Node) -> Tensor:
    dividend, divisor = node[0], node[1]
    rest = elementwise("fmod", dividend, divisor)
    if node.get("fmod") or rest.dtype.is_unsigned:
        return rest
    is_short = bounds(volume(rest.shape))[1] <= _MOST_SIZES
    if rest.known is Known.FROM_SIZES and rest.dtype.is_integer and is_short:
        # The sign of a remainder of sizes is seldom provable, but the index algebra rounds down itself.
        with contextlib.suppress(NotSymbolic):
            tops, bottoms = (sizes_in(broadcast(tensor, rest.shape)) for tensor in (dividend, divisor))
            if all(never_negative(bottom - 1) for bottom in bottoms):
                rests = [top % bottom for top, bottom in zip(tops, bottoms, strict=True)]
                return extents(rests, concrete(rest.shape, {}), rest.dtype)
    rest = where(where(divisor < 0, rest > 0, rest < 0), rest + divisor, rest)
    if rest.dtype.is_float:  # Even a zero takes the divisor's sign.
        return elementwise("abs", rest) * where(divisor < 0, -1, full((), 1, rest.dtype))
    return rest


@lowers("Pow")
def power(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    if isinstance(exponent.op, Literal) and exponent.op.value in (1, 2, 3, 4):
        base = broadcast(base, broadcast_shape(base.shape, exponent.shape))
        return functools.reduce(Tensor.__mul__, [base] * int(exponent.op.value))
    if base.dtype.is_float:
        wide = base.dtype.arithmetic
        return cast(elementwise("pow", cast(base, wide), cast(exponent, wide)), base.dtype)
    exact = _integer_power(base, cast(exponent, DType.INT64))
    if exponent.dtype.is_integer:
        return exact
    rounded = elementwise("pow", cast(base, DType.FLOAT64), cast(exponent, DType.FLOAT64))
    return where(equal(exponent, elementwise("floor", exponent)), exact, cast(rounded, base.dtype))


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since a double holds too few digits and a GPU's `pow` may fall just short."""
    bits = minimum(elementwise("abs", exponent), (exponent & 1) + (2**_EXPONENT_BITS - 2))
    result, square = full((), 1, base.dtype), base
    for bit in range(_EXPONENT_BITS):
        result, square = where((bits & 2**bit) > 0, result * square, result), square * square
    return where((exponent >= 0) | equal(elementwise("abs", base), 1), result, 0)


@lowers("Clip")
def clip_node(node: Node) -> Tensor:
    result, low, high = node[0], node.operand(1, "min"), node.operand(2, "max")
    if low is not None:
        result = maximum(result, cast(low, result.dtype))
    return result if high is None else minimum(result, cast(high, result.dtype))
