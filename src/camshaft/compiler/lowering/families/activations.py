"""Activations."""

import math

from camshaft.compiler.ir.compute import cast, clip, elementwise, maximum, where
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.dtypes import DType


@lowers("Relu")
def relu(node: Node) -> Tensor:
    return maximum(node[0], 0)


@lowers("LeakyRelu")
def leaky_relu(node: Node) -> Tensor:
    return where(node[0] < 0, node[0] * node.get("alpha", 0.01), node[0])


@lowers("PRelu")
def prelu(node: Node) -> Tensor:
    return where(node[0] < 0, node[0] * node[1], node[0])


@lowers("HardSigmoid")
def hard_sigmoid(node: Node) -> Tensor:
    return clip(node[0] * node.get("alpha", 0.2) + node.get("beta", 0.5), 0, 1)


@lowers("HardSwish")
def hard_swish(node: Node) -> Tensor:
    return node[0] * clip(node[0] * (1 / 6) + 0.5, 0, 1)


@lowers("ThresholdedRelu")
def thresholded_relu(node: Node) -> Tensor:
    return where(node[0] > node.get("alpha", 1.0), node[0], 0)


@lowers("Shrink")
def shrink(node: Node) -> Tensor:
    x = node[0] if node[0].dtype.is_float else cast(node[0], DType.FLOAT64)
    bias, limit = node.get("bias", 0.0), node.get("lambd", 0.5)
    return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), node[0].dtype)


def _exponential_below_zero(x: Tensor, exponent: Tensor, alpha: float) -> Tensor:
    return where(x < 0, elementwise("expm1", exponent) * alpha, x)


@lowers("Elu")
def elu(node: Node) -> Tensor:
    return _exponential_below_zero(node[0], node[0], node.get("alpha", 1.0))


@lowers("Celu")
def celu(node: Node) -> Tensor:
    alpha = node.get("alpha", 1.0)
    return _exponential_below_zero(node[0], node[0] / alpha, alpha)


@lowers("Selu")
def selu(node: Node) -> Tensor:
    gamma: float = node.get("gamma", 1.0507010221481323)
    return _exponential_below_zero(node[0], node[0], node.get("alpha", 1.6732631921768188)) * gamma


@lowers("Softplus")
def softplus(node: Node) -> Tensor:
    """Written so that the exponential cannot overflow."""
    return maximum(node[0], 0) + elementwise("log1p", elementwise("exp", elementwise("abs", node[0]) * -1))


@lowers("Softsign")
def softsign(node: Node) -> Tensor:
    return node[0] / (elementwise("abs", node[0]) + 1)


@lowers("Mish")
def mish(node: Node) -> Tensor:
    return node[0] * elementwise("tanh", softplus(node))


@lowers("Swish")
def swish(node: Node) -> Tensor:
    return node[0] * elementwise("sigmoid", node[0] * node.get("alpha", 1.0))


@lowers("Gelu")
def gelu(node: Node) -> Tensor:
    x = node[0]
    if node.get("approximate") == "tanh":
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel below zero.
        return x * elementwise("sigmoid", x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
    return x * 0.5 * (elementwise("erf", x * math.sqrt(0.5)) + 1)


@lowers("SwiGLU", "GeGLU")
def gated(node: Node) -> Tensor:
    return (swish(node) if node.op == "SwiGLU" else gelu(node)) * node[1]
