"""The scalar functions that `Map` applies: what each means, and how Triton spells it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft.compiler.ir.primitives import Number
from camshaft.core.dtypes import LARGEST_FLOAT8, Array, DType

CHEAP, COSTLY = 1, 8


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Any]
    triton: str
    """A format string over the operands, which arrive in their arithmetic type."""
    integer: str | None = None
    """The spelling for integers, if it differs."""
    half: str | None = None
    """A faster spelling that is as accurate as a 16-bit result can show."""
    cost: int = CHEAP
    compares: bool = False

    def spelling(self, dtype: DType) -> str:
        if not dtype.is_float:
            return self.integer or self.triton
        return (self.half if dtype.itemsize == 2 else None) or self.triton


def triton_type(dtype: DType) -> str:
    return "tl." + {DType.BOOL: "int1", DType.FLOAT8: "float8e4nv"}.get(dtype, dtype)


def converted(values: Array, dtype: DType) -> Array:
    """What `cast` means. As on a GPU, FP8 saturates."""
    if dtype is DType.FLOAT8:
        values = np.clip(values.astype(np.float32), -LARGEST_FLOAT8, LARGEST_FLOAT8)
    return np.asarray(values).astype(dtype.numpy)


def saturate(x: Array) -> Any:
    """Into 0 to 1, with NaN as 0."""
    return np.fmin(np.fmax(x, 0), 1)


def _divide(left: Array, right: Array) -> Any:
    if left.dtype.kind == "f":
        return left / right
    return (left - np.fmod(left, right)) // right  # Integers round toward zero, as in C.


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


def round_to_tf32(x: Array) -> Any:
    """The nearest value with 10 bits of mantissa, ties away from zero."""
    rounded = ((x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isfinite(x), rounded, x)


def _libdevice(name: str, numpy: Callable[..., Any], arity: int = 1) -> Function:
    operands = ", ".join(f"{{{number}}}" for number in range(arity))
    return Function(numpy, f"libdevice.{name}({operands})", cost=COSTLY)


def _bit_casts(real: DType) -> dict[str, Function]:
    """Between a float type and the signed integer of its width."""
    integer = DType(f"int{8 * real.itemsize}")
    return {
        f"{real}_to_bits": Function(
            lambda x: x.astype(real.numpy).view(integer.numpy),
            f"tl.cast(tl.cast({{0}}, {triton_type(real)}), tl.{integer}, bitcast=True)",
        ),
        f"{real}_from_bits": Function(
            lambda x: x.view(real.numpy),
            f"tl.cast(tl.cast({{0}}, {triton_type(real)}, bitcast=True), tl.{real.arithmetic})",
        ),
    }


def _instruction(name: str, operand: str) -> str:
    return f'tl.inline_asm_elementwise("{name} $0, $1;", "=r,r", [{operand}], tl.float32, True, 1)'


_SQUARE = "tl.minimum({0} * {0}, 25.0)"
_ERF_AS_TANH = f"{{0}} * (1.12831359 + {_SQUARE} * (0.10364407 - 0.00161783 * {_SQUARE}))"
"""Its tanh is within 6e-5 of erf, relatively, and takes a quarter of the instructions."""
_KEEP_NAN = "propagate_nan=tl.PropagateNan.ALL"

FUNCTIONS: dict[str, Function] = {
    # The emitter and the evaluator convert for `cast`; `store` is a copy that must reach memory.
    "cast": Function(np.asarray, "{0}", cost=0),
    "copy": Function(np.asarray, "{0}", cost=0),
    "store": Function(np.asarray, "{0}", cost=0),
    # Tensor cores truncate FP32 operands, and that bias would add up from layer to layer.
    "tf32": Function(round_to_tf32, _instruction("cvt.rna.tf32.f32", "{0}")),
    # It costs nothing, as a flag on the instruction before it.
    "saturate": Function(saturate, _instruction("cvt.sat.f32.f32", "{0}")),
    "centre": Function(lambda zero, x: x.astype(np.int32) - zero, "tl.cast({1}, tl.int32) - {0}"),
    # Spelt out, because the conversion from a byte that would be chosen runs at a quarter of the rate.
    "dequantise": Function(
        lambda zero, scale, x: (x - zero).astype(np.float32) * scale,
        "({2} - {0}) * {1}",
        integer=_instruction("cvt.rn.f32.s32", "tl.cast({2}, tl.int32) - {0}") + " * {1}",
    ),
    "add": Function(np.add, "{0} + {1}"),
    "sub": Function(np.subtract, "{0} - {1}"),
    "mul": Function(np.multiply, "{0} * {1}"),
    "div": Function(_divide, "libdevice.div_rn({0}, {1})", integer="{0} // {1}", half="{0} / {1}", cost=2),
    "fmod": Function(np.fmod, "libdevice.fmod({0}, {1})", integer="{0} % {1}", cost=COSTLY),
    "max": Function(np.maximum, f"tl.maximum({{0}}, {{1}}, {_KEEP_NAN})", integer="tl.maximum({0}, {1})"),
    "min": Function(np.minimum, f"tl.minimum({{0}}, {{1}}, {_KEEP_NAN})", integer="tl.minimum({0}, {1})"),
    "abs": Function(np.abs, "tl.abs({0})"),
    "floor": Function(np.floor, "tl.floor({0})"),
    "ceil": Function(np.ceil, "tl.ceil({0})"),
    "round": Function(np.rint, "libdevice.rint({0})"),
    "sqrt": Function(np.sqrt, "libdevice.sqrt_rn({0})", half="tl.sqrt({0})", cost=4),
    "exp": Function(np.exp, "tl.exp({0})", cost=4),
    "sigmoid": Function(
        lambda x: 1 / (1 + np.exp(-x)),
        "1 / (1 + tl.exp(-{0}))",
        half=_instruction("rcp.approx.ftz.f32", f"1 + tl.exp2({{0}} * {-math.log2(math.e)})"),
        cost=COSTLY,
    ),
    "log": Function(np.log, "tl.log({0})", cost=COSTLY),
    "erf": Function(_erf, "tl.erf({0})", half=_instruction("tanh.approx.f32", _ERF_AS_TANH), cost=COSTLY),
    "pow": _libdevice("pow", np.power, arity=2),
    "log1p": _libdevice("log1p", np.log1p),
    "logaddexp": Function(
        np.logaddexp,
        f"tl.maximum({{0}}, {{1}}, {_KEEP_NAN})"
        " + libdevice.log1p(tl.exp(tl.where({0} == {1}, 0, -tl.abs({0} - {1}))))",
        cost=COSTLY,
    ),
    "expm1": _libdevice("expm1", np.expm1),
    **{name: _libdevice(name, getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        name: _libdevice(name, getattr(np, name))
        for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")
    },
    "equal": Function(np.equal, "{0} == {1}", compares=True),
    "less": Function(np.less, "{0} < {1}", compares=True),
    "less_equal": Function(np.less_equal, "{0} <= {1}", compares=True),
    "and": Function(np.bitwise_and, "{0} & {1}"),
    "or": Function(np.bitwise_or, "{0} | {1}"),
    "xor": Function(np.bitwise_xor, "{0} ^ {1}"),
    "shift_left": Function(np.left_shift, "{0} << {1}"),
    "shift_right": Function(np.right_shift, "{0} >> {1}"),
    **{name: cast for dtype in DType if dtype.is_float for name, cast in _bit_casts(dtype).items()},
    "where": Function(np.where, "tl.where({0}, {1}, {2})"),
}

COMBINERS = ("add", "mul", "max", "min", "logaddexp")
"""The functions that `Reduce` and `Scan` may fold with."""


def identity_of(combine: str, dtype: DType) -> Number:
    """The value that `combine` leaves its other operand unchanged by."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype.is_float:
        return math.inf if combine == "min" else -math.inf
    limits = np.iinfo(dtype.numpy)
    return int(limits.min if combine == "max" else limits.max)
