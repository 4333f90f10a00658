"""Activations and softmax."""

from camshaft.compiler.ir.compute import cast, clip, elementwise, maximum, reduce, where, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, lowers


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


@lowers("Softmax", "LogSoftmax")
def softmax(node: Node) -> Tensor:
    # Before opset 13 the axis began a block of axes that were normalised together.
    axes = [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)
    scores = widen(node[0])
    shifted = scores - reduce(scores, "max", axes)
    weights = elementwise("exp", shifted)
    total = reduce(weights, "add", axes)
    result = weights * (1 / total) if node.op == "Softmax" else shifted - elementwise("log", total)
    return cast(result, node[0].dtype)
