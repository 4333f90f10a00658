"""Decides where activations are rounded to 8 bits, and which nodes read them so."""

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from camshaft.graph.editing import MATRIX_OPS, SHAPE_READERS, op_of, operands
from camshaft.precision.layers import Layer


@dataclass(frozen=True)
class Rounding:
    value: ir.Value
    readers: frozenset[ir.Node]
    """Any others go on reading it as it was."""


def roundable(layers: Collection[Layer]) -> dict[str, int]:
    """Every tensor that `place` may round for some of `layers`, with its channel axis."""
    results = {str(layer.result.name): 1 for layer in layers if _has_roundable_result(layer)}
    return results | {str(layer.source.name): layer.channel_axis for layer in layers}


def place(layers: Collection[Layer], kept_wide: Collection[str], for_cpu: bool) -> list[Rounding]:
    """Each layer's source, and what else must have 8 bits for nothing wider to be stored between them.

    ONNX Runtime runs a convolution in 8 bits only if its result is rounded at once, so `for_cpu` does that.
    """
    nodes = {layer.node for layer in layers}
    convolutions = {layer.node for layer in layers if layer.is_convolution}
    roundings = {}
    for value in (layer.source for layer in layers):
        readers = {node for node in value.consumers() if op_of(node) not in SHAPE_READERS}
        residuals = {node for node in readers if op_of(node) == "Add" and node.name not in kept_wide}
        needs_one_copy = readers - residuals <= convolutions and _is_internal(value)
        roundings[value] = readers if needs_one_copy else readers & nodes
    for layer in filter(_has_roundable_result, layers):
        readers = set(layer.result.consumers())
        if layer.result in roundings or any(
            node.name in kept_wide or op_of(node) in MATRIX_OPS for node in readers
        ):
            continue
        if for_cpu or all(_waits_for_another(layer, node, convolutions) for node in readers):
            roundings[layer.result] = readers
    return [Rounding(value, frozenset(readers)) for value, readers in roundings.items()]


def _is_internal(value: ir.Value) -> bool:
    return not (value.is_graph_input() or value.is_graph_output())


def _has_roundable_result(layer: Layer) -> bool:
    """A ReLU's result is rounded in place of its operand, and nothing on the way out is."""
    if not layer.is_convolution or not _is_internal(layer.result):
        return False
    if all(op_of(node) in ("Relu", "Clip") for node in layer.result.consumers()):
        return False
    pending, seen = [layer.node], {layer.node}
    while pending:
        for node in set(pending.pop().successors()) - seen:
            if op_of(node) in MATRIX_OPS:
                return True
            seen.add(node)
            pending.append(node)
    return False


def _waits_for_another(layer: Layer, reader: ir.Node, convolutions: set[ir.Node]) -> bool:
    """Of two convolutions that are added, the one that can start first is stored for the other's epilogue."""
    pair = [value.producer() for value in operands(reader)]
    if op_of(reader) != "Add" or pair[0] is pair[1] or not convolutions.issuperset(pair):
        return False
    assert reader.graph is not None
    order: dict[ir.Node | None, int] = {node: number for number, node in enumerate(reader.graph)}
    return min(filter(None, pair), key=lambda node: order.get(operands(node)[0].producer(), -1)) is layer.node
