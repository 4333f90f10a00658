"""The layers that can run in 8 bits: products of a tensor with constant weights."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import QUANTISERS, constant, op_of, operand


@dataclass(frozen=True)
class Layer:
    node: ir.Node
    source: ir.Value
    weights: Array
    axis: int
    """The axis of the weights that has an entry for each channel of the result."""

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def result(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def channel_axis(self) -> int:
        """Of its source and its result."""
        return 1 if self.is_convolution else -1

    @property
    def filters(self) -> Array:
        """The weights as `[result channel, source channel of its group, tap]`."""
        filters = np.moveaxis(self.weights, self.axis, 0)
        return filters.reshape(*filters.shape[:2], -1)

    def weights_from(self, filters: Array) -> Array:
        shape = np.moveaxis(self.weights, self.axis, 0).shape
        return np.ascontiguousarray(np.moveaxis(filters.reshape(shape), 0, self.axis))


def find_layers(model: ir.Model) -> dict[str, Layer]:
    """Those of the main graph, by name, in order."""
    return {layer.name: layer for node in model.graph if (layer := _as_layer(node)) is not None}


def is_quantised(model: ir.Model) -> bool:
    """Whether the model says itself which activations have 8 bits."""
    return any(
        op_of(node) in QUANTISERS - {"DequantizeLinear"} or node.op_type.startswith("QLinear")
        for node in model.graph.all_nodes()
    )


def _as_layer(node: ir.Node) -> Layer | None:
    op = op_of(node)
    if op not in ("Conv", "Gemm", "MatMul") or node.attributes.get_int("transA"):
        return None
    source, weights, bias = node.inputs[0], constant(node.inputs[1]), operand(node, 2)
    if source is None or source.const_value is not None or weights is None or weights.dtype != np.float32:
        return None
    if not weights.size or not np.isfinite(weights).all() or (op != "Conv" and weights.ndim != 2):
        return None
    axis = 0 if op == "Conv" or node.attributes.get_int("transB") else 1
    channels = weights.shape[axis]
    if bias is not None and (
        bias.const_value is None or bias.const_value.shape not in ([channels], [1, channels])
    ):
        return None
    if any(node.attributes.get_float(factor, 1.0) != 1 for factor in ("alpha", "beta")):
        return None
    return Layer(node, source, weights, axis)
