"""Arithmetic, comparisons, logic and casts."""

import functools

import onnx_ir as ir

from camshaft.compiler.ir.compute import cast, elementwise, logical_not, maximum, minimum
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.dtypes import DType

_FUNCTIONS = {
    **{op: op.lower() for op in ("Abs", "Ceil", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sqrt")},
    **{op: op.lower() for op in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{op: op.lower() for op in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less", "Where")},
    "LessOrEqual": "less_equal",
}


@lowers(*_FUNCTIONS)
def scalar_function(node: Node) -> Tensor:
    return elementwise(_FUNCTIONS[node.op], *node.tensors)


@lowers("Greater", "GreaterOrEqual")
def greater(node: Node) -> Tensor:
    return node[0] > node[1] if node.op == "Greater" else node[0] >= node[1]


@lowers("Sum", "Max", "Min")
def variadic(node: Node) -> Tensor:
    function = "add" if node.op == "Sum" else node.op.lower()
    return functools.reduce(functools.partial(elementwise, function), node.tensors)


@lowers("Neg")
def neg(node: Node) -> Tensor:
    return node[0] * -1


@lowers("Not")
def negation(node: Node) -> Tensor:
    return logical_not(node[0])


@lowers("Reciprocal")
def reciprocal(node: Node) -> Tensor:
    return 1 / node[0]


@lowers("Pow")
def power(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    if isinstance(exponent.op, Literal) and exponent.rank <= base.rank and exponent.op.value in (1, 2, 3, 4):
        if all(extent == 1 for extent in exponent.shape):
            return functools.reduce(Tensor.__mul__, [base] * int(exponent.op.value))
    if base.dtype.is_float:
        wide = base.dtype.arithmetic
        return cast(elementwise("pow", cast(base, wide), cast(exponent, wide)), base.dtype)
    return cast(elementwise("pow", cast(base, DType.FLOAT64), cast(exponent, DType.FLOAT64)), base.dtype)


@lowers("Clip")
def clip(node: Node) -> Tensor:
    result, low, high = node[0], node.operand(1, "min"), node.operand(2, "max")
    if low is not None:
        result = maximum(result, cast(low, result.dtype))
    return result if high is None else minimum(result, cast(high, result.dtype))


@lowers("Cast")
def cast_to(node: Node) -> Tensor:
    return cast(node[0], DType.of(ir.DataType(node.get("to")).numpy()))


@lowers("CastLike")
def cast_like(node: Node) -> Tensor:
    return cast(node[0], node[1].dtype)


@lowers("Identity")
def identity(node: Node) -> Tensor:
    return node[0]
