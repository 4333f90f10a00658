"""Spells 8-bit layers in a graph, with QuantizeLinear and DequantizeLinear.

Activations have one scale and weights one for each channel. Both are symmetric about zero, so that
padding is zero and a product needs no correction.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.cleaning import tidy
from camshaft.graph.editing import Names, add_constant, constant, op_of, operand, set_operand
from camshaft.precision.calibration.ranges import Ranges
from camshaft.precision.layers import Layer
from camshaft.precision.modes import INT8, Precision
from camshaft.precision.placement import Rounding, place

CALIBRATED = "camshaft.calibrated"
"""In a model's metadata, the 8-bit precision that it was given here."""
_SMALLEST_SCALE = 1e-18
"""For a tensor of zeros. The product of two is still a normal FP32."""
_MOST_BIAS_STEPS = 2**30
"""ONNX Runtime adds the bias to the 32-bit sum."""


def quantise(
    model: ir.Model,
    layers: Collection[Layer],
    ranges: Ranges,
    precision: Precision,
    *,
    kept_wide: Collection[str] = (),
    for_cpu: bool = False,
) -> None:
    """Every layer's source must have a range. The nodes in `kept_wide` read nothing that is rounded."""
    writer = _Writer(model, ranges, precision)
    sources = {layer.name: str(layer.source.name) for layer in layers}
    for rounding in place(layers, kept_wide, for_cpu):
        if ranges.covers(str(rounding.value.name)):
            writer.round_activation(rounding)
    for layer in layers:
        writer.round_weights(layer, sources[layer.name])
    model.metadata_props[CALIBRATED] = precision.name
    tidy(model)


class _Writer:
    def __init__(self, model: ir.Model, ranges: Ranges, precision: Precision) -> None:
        assert precision.bytes is not None
        self.graph, self.names = model.graph, Names.of_values(model)
        self.ranges, self.precision, self.dtype = ranges, precision, precision.bytes

    def round_activation(self, rounding: Rounding) -> None:
        value, name = rounding.value, str(rounding.value.name)
        uses = [(reader, index) for reader, index in value.uses() if reader in rounding.readers]
        settings = self._settings(name, self._scale_of(name))
        if (factors := self.ranges.smoothing.get(name)) is not None:
            value = self._after(value, "Mul", [self._constant(f"{name}_evening", 1 / factors)], "smoothed")
        pool = value.producer()
        if self.precision is INT8 and _is_plain_max_pool(pool) and len(uses) == len(value.uses()):
            # Rounding keeps the order of values, so the pool's larger operand can have 8 bits too.
            assert pool is not None and pool.inputs[0] is not None
            pool.replace_input_with(
                0, self._after(pool.inputs[0], "QuantizeLinear", settings, "q", self.dtype)
            )
            value.type = ir.TensorType(self.dtype)
        else:
            value = self._after(value, "QuantizeLinear", settings, "q", self.dtype)
        value = self._after(value, "DequantizeLinear", settings, "dq")
        for reader, index in uses:
            reader.replace_input_with(index, value)
            if op_of(reader) == "Add" and index == 1 and reader.inputs[0] is not rounding.value:
                # The compiler starts on the first operand, and fuses the sum with what it does last.
                reader.replace_input_with(1, reader.inputs[0])
                reader.replace_input_with(0, value)

    def round_weights(self, layer: Layer, source: str) -> None:
        filters, means, source_scale = layer.filters, self.ranges.means.get(source), self._scale_of(source)
        if (factors := self.ranges.smoothing.get(source)) is not None:
            filters, means = filters * factors[:, None], None if means is None else means / factors
        bias = constant(operand(layer.node, 2))
        bias = np.zeros(len(filters), np.float32) if bias is None else bias.ravel()
        scales = np.maximum(np.abs(filters).max(axis=(1, 2)) / self.precision.most_steps, _SMALLEST_SCALE)
        if self.precision is INT8:
            scales = np.maximum(scales, np.abs(bias) / source_scale / _MOST_BIAS_STEPS)
        steps = self.precision.rounded(filters / scales[:, None, None])

        if means is not None:
            # The rounding errors of a filter do not cancel over inputs whose mean is not zero.
            errors = (steps.astype(np.float32) * scales[:, None, None] - filters).sum(axis=2)
            errors = errors.reshape(layer.groups, -1, errors.shape[1])
            bias = bias - np.einsum("gkc,gc->gk", errors, means.reshape(layer.groups, -1)).ravel()
        if self.precision is INT8:  # A whole number of the sum's steps, as every device can add it.
            bias = np.rint(bias / (scales * source_scale)) * (scales * source_scale)

        name = f"{layer.name}_weights"
        weights = add_constant(self.graph, self.names.fresh(f"{name}_q"), layer.weights_from(steps))
        expansion = self._node(
            "DequantizeLinear", [weights, *self._settings(name, scales)], name, axis=layer.axis
        )
        self.graph.insert_before(layer.node, expansion)
        layer.node.replace_input_with(1, expansion.outputs[0])
        if layer.node.op_type != "MatMul":
            set_operand(layer.node, 2, self._constant(f"{layer.name}_bias", bias))
        elif bias.any():
            self._correct_later_bias(layer, bias)

    def _correct_later_bias(self, layer: Layer, correction: Array) -> None:
        """A MatMul's bias is the Add after it. With none, the correction would cost a node of its own."""
        if len(layer.result.uses()) != 1 or layer.result.is_graph_output():
            return
        ((reader, index),) = layer.result.uses()
        bias = constant(reader.inputs[1 - index]) if op_of(reader) == "Add" else None
        if bias is not None:
            reader.replace_input_with(1 - index, self._constant(f"{layer.name}_bias", bias + correction))

    def _scale_of(self, name: str) -> Array:
        return np.asarray(
            max(self.ranges.limit(name) / self.precision.most_steps, _SMALLEST_SCALE), np.float32
        )

    def _settings(self, name: str, scale: Array) -> list[ir.Value]:
        zero = add_constant(
            self.graph, self.names.fresh(f"{name}_zero"), np.zeros(scale.shape, self.dtype.numpy())
        )
        return [self._constant(f"{name}_scale", scale), zero]

    def _constant(self, name: str, array: Array) -> ir.Value:
        return add_constant(self.graph, self.names.fresh(name), np.asarray(array, np.float32))

    def _node(
        self,
        op: str,
        inputs: Sequence[ir.Value],
        name: str,
        dtype: ir.DataType = ir.DataType.FLOAT,
        **attributes: Any,
    ) -> ir.Node:
        result = ir.Value(name=self.names.fresh(name), type=ir.TensorType(dtype))
        return ir.node(op, inputs, attributes, outputs=[result], name=f"{op}_{result.name}")

    def _after(
        self,
        value: ir.Value,
        op: str,
        settings: Sequence[ir.Value],
        suffix: str,
        dtype: ir.DataType = ir.DataType.FLOAT,
    ) -> ir.Value:
        node = self._node(op, [value, *settings], f"{value.name}_{suffix}", dtype)
        if (producer := value.producer()) is None:
            self.graph.insert_before(self.graph[0], node)
        else:
            self.graph.insert_after(producer, node)
        return node.outputs[0]


def _is_plain_max_pool(node: ir.Node | None) -> bool:
    if node is None or op_of(node) != "MaxPool":
        return False
    return len(node.outputs) == 1 and not node.outputs[0].is_graph_output()
