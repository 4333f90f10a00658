"""Which decisions each of a model's outputs depends on."""

from dataclasses import dataclass

import onnx_ir as ir

from camshaft.builder.check.decisions import kind_of
from camshaft.graph.editing import (
    MATRIX_OPS,
    RANDOM_OPS,
    SHAPE_READERS,
    constant,
    fed_values,
    op_of,
    operand,
    operands,
    sources,
)

RELABELLINGS = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
"""These keep their operand's values, in order."""
_ROW_PICKERS = frozenset({"Compress", "NonMaxSuppression", "NonZero", "TopK"})


@dataclass(frozen=True)
class Lineage:
    decisions: tuple[ir.Node, ...]
    """In the graph's order."""
    direct: ir.Node | None
    """The decision whose result the output is."""
    pickers: tuple[ir.Node, ...]
    """The nodes upstream that pick some rows out of many."""
    random: ir.Node | None

    @property
    def probes(self) -> list[ir.Value]:
        """The tensors that judging the output needs from the reference."""
        read = [value for node in self.decisions for value in operands(node)]
        return read + [node.outputs[-1] for node in (*self.decisions, *self.pickers)]


def trace_outputs(model: ir.Model) -> dict[str, Lineage]:
    fed = fed_values(model)
    deciding = {node for node in model.graph if kind_of(node) and decides_on_data(node, fed)}
    upstream: dict[ir.Value, frozenset[ir.Node]] = {}
    for node in model.graph:
        op = op_of(node)
        inherited = frozenset[ir.Node]().union(*(upstream.get(value, ()) for value in sources(node)))
        if op in SHAPE_READERS:
            inherited = frozenset(n for n in inherited if op_of(n) in _ROW_PICKERS - {"TopK"})
        elif op in MATRIX_OPS:
            # A sum over many values blurs one that flipped, and the usual tolerance applies again.
            inherited = frozenset(n for n in inherited if op_of(n) in _ROW_PICKERS or _is_random(n))
        upstream.update(dict.fromkeys(node.outputs, inherited))
        if node in deciding or _is_random(node) or (op in _ROW_PICKERS and inherited):
            values_are_steady = op == "TopK" and node.attributes.get_int("sorted") != 0
            upstream.update(
                dict.fromkeys(node.outputs[1:] if values_are_steady else node.outputs, inherited | {node})
            )

    lineages = {}
    for output in model.graph.outputs:
        nodes = [node for node in model.graph if node in upstream.get(output, ())]
        lineages[str(output.name)] = Lineage(
            decisions=tuple(node for node in nodes if node in deciding),
            direct=_direct_decision(output, deciding),
            pickers=tuple(node for node in nodes if op_of(node) in _ROW_PICKERS),
            random=next(filter(_is_random, nodes), None),
        )
    return lineages


def decides_on_data(node: ir.Node, fed: set[ir.Value]) -> bool:
    return any(value in fed and value.dtype and value.dtype.is_floating_point() for value in operands(node))


def _is_random(node: ir.Node) -> bool:
    if op_of(node) == "Dropout" and (mode := operand(node, 2)) is not None:
        training = constant(mode)
        return training is None or bool(training.any())
    return op_of(node) in RANDOM_OPS


def _direct_decision(value: ir.Value, deciding: set[ir.Node]) -> ir.Node | None:
    while (node := value.producer()) is not None:
        if node in deciding:
            return node if value is node.outputs[-1] and op_of(node) != "NonMaxSuppression" else None
        if op_of(node) not in RELABELLINGS:
            break
        value = operands(node)[0]
    return None
