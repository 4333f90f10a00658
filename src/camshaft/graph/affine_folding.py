"""Moves a per-channel scale and shift into the weights of the layer before it."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import Names, add_constant, constant, op_of, operand, set_operand


@dataclass(frozen=True)
class _Affine:
    """`x*scale + shift`, with one float64 of each per channel."""

    scale: Array
    shift: Array

    def then(self, later: "_Affine") -> "_Affine":
        return _Affine(self.scale * later.scale, self.shift * later.scale + later.shift)


def fold_affine(model: ir.Model) -> None:
    """Fold BatchNorm and constant per-channel arithmetic into Conv, ConvTranspose and Gemm."""
    names = Names.of_values(model)
    with np.errstate(all="ignore"):  # What does not come out finite is left unfolded.
        for node in list(model.graph.all_nodes()):
            if op_of(node) in ("Conv", "ConvTranspose", "Gemm"):
                _fold_followers(node, names)


def _fold_followers(layer: ir.Node, names: Names) -> None:
    weights, bias = constant(operand(layer, 1)), constant(operand(layer, 2))
    if weights is None or weights.dtype.kind != "f" or (bias is None and operand(layer, 2) is not None):
        return
    channels = _channels(layer, weights)
    total = _Affine(np.ones(channels), np.zeros(channels))
    followers: list[ir.Node] = []
    end = layer.outputs[0]
    while len(end.uses()) == 1 and not end.is_graph_output():
        ((follower, position),) = end.uses()
        step = _as_affine(follower, position, channels, weights.ndim)
        if step is None or follower.graph is not layer.graph:
            break
        total, end = total.then(step), follower.outputs[0]
        followers.append(follower)
    if not followers:
        return

    old_bias = 0.0 if bias is None else bias.astype(np.float64) * layer.attributes.get_float("beta", 1.0)
    folded = {2: (old_bias * total.scale + total.shift).astype(weights.dtype)}
    if (total.scale != 1).any():
        folded[1] = _scaled(layer, weights, total.scale)
    if not all(np.isfinite(array).all() for array in folded.values()):
        return

    # The old constants may have other users, so the layer gets new ones.
    graph, output = layer.graph, layer.outputs[0]
    assert graph is not None
    for index, array in folded.items():
        name = names.fresh(f"{layer.name}.{'weight' if index == 1 else 'bias'}")
        set_operand(layer, index, add_constant(graph, name, array))
    layer.attributes.pop("beta", None)
    end.replace_all_uses_with(output, replace_graph_outputs=True)
    graph.remove(followers, safe=True)
    output.name, output.shape = end.name, end.shape


def _channels(layer: ir.Node, weights: Array) -> int:
    if layer.op_type == "ConvTranspose":
        return int(weights.shape[1] * layer.attributes.get_int("group", 1))
    return int(weights.shape[_channel_axis(layer)])


def _channel_axis(layer: ir.Node) -> int:
    return int(layer.op_type == "Gemm" and not layer.attributes.get_int("transB", 0))


def _scaled(layer: ir.Node, weights: Array, scale: Array) -> Array:
    if layer.op_type == "ConvTranspose":
        # Its weights are (inputs, outputs per group, ...), with the groups along the inputs.
        groups, outputs = layer.attributes.get_int("group", 1), weights.shape[1]
        view = weights.reshape(groups, weights.shape[0] // groups, outputs, -1)
        scale = scale.reshape(groups, 1, outputs, 1)
    else:
        view = weights
        scale = scale.reshape([-1 if axis == _channel_axis(layer) else 1 for axis in range(weights.ndim)])
    product: Array = view * scale.astype(np.promote_types(weights.dtype, np.float32))
    return product.astype(weights.dtype, copy=False).reshape(weights.shape)


def _as_affine(node: ir.Node, position: int, channels: int, rank: int) -> _Affine | None:
    """What `node` does to its operand at `position`, whose channels are its second axis."""
    op = op_of(node)
    if op == "BatchNormalization" and position == 0:
        return _batch_norm(node, channels)
    if op not in ("Add", "Sub", "Mul", "Div") or (op == "Div" and position == 1):
        return None
    other = constant(node.inputs[1 - position])
    if other is None or other.ndim > rank:
        return None
    shape = (1,) * (rank - other.ndim) + other.shape
    if shape[1] not in (1, channels) or other.size != shape[1]:
        return None
    values = np.broadcast_to(other.ravel().astype(np.float64), channels)
    ones, zeros = np.ones(channels), np.zeros(channels)
    if op == "Add":
        return _Affine(ones, values)
    if op == "Sub":
        return _Affine(ones, -values) if position == 0 else _Affine(-ones, values)
    return _Affine(values if op == "Mul" else 1 / values, zeros)


def _batch_norm(node: ir.Node, channels: int) -> _Affine | None:
    if len(node.outputs) > 1 or node.attributes.get_int("training_mode"):
        return None
    found = (constant(value) for value in node.inputs[1:])
    parameters = [array.astype(np.float64) for array in found if array is not None]
    if [array.shape for array in parameters] != [(channels,)] * 4:
        return None
    gain, offset, mean, variance = parameters
    scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return _Affine(scale, offset - mean * scale)
