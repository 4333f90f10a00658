"""Copies a part of a model out as a model of its own."""

from collections.abc import Container, Iterable, Sequence

import onnx_ir as ir
from onnx_ir.passes import common as passes

from camshaft.graph.editing import sources


def main_values(model: ir.Model) -> dict[str, ir.Value]:
    """The main graph's values by name, in the order of their making."""
    graph = model.graph
    values = (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs))
    return {value.name: value for value in values if value.name}


def upstream(
    outputs: Iterable[ir.Value], cuts: Container[ir.Value] = ()
) -> tuple[set[ir.Node], list[ir.Value]]:
    """The nodes that compute `outputs`, and what they start from: cuts, inputs and initialisers."""
    nodes: set[ir.Node] = set()
    starts: dict[ir.Value, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        value = pending.pop()
        if value in cuts or (node := value.producer()) is None:
            starts[value] = None
        elif node not in nodes:
            nodes.add(node)
            pending += sources(node)[::-1]
    return nodes, list(starts)


def cut_out(
    model: ir.Model,
    outputs: Sequence[ir.Value],
    cuts: Container[ir.Value] = (),
    order: Iterable[ir.Node] = (),
) -> ir.Model:
    """What computes `outputs`, sharing the model's weights. The `cuts` that it reaches become inputs.

    A caller that knows the nodes can give their `order`, which spares a walk over the whole graph.
    """
    nodes, starts = upstream(outputs, cuts)
    inputs = [value for value in starts if value in cuts or not value.is_initializer()]
    view = ir.GraphView(
        inputs,
        outputs,
        nodes=[node for node in order or model.graph if node in nodes],
        initializers=[value for value in starts if value not in inputs],
        opset_imports=dict(model.opset_imports),
        name=model.graph.name or "graph",
    )
    part = ir.Model(
        view.clone(),
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        doc_string=model.doc_string,
        functions=[function.clone() for function in model.functions.values()],
        metadata_props=dict(model.metadata_props),
    )
    for value in part.graph.inputs:
        value.const_value = None
    _part_from_siblings(part)
    drop_unused_functions(part)
    return part


def drop_unused_functions(model: ir.Model) -> None:
    if model.functions:
        passes.RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call, unused-ignore]


def _part_from_siblings(part: ir.Model) -> None:
    """A node that stays for one of its results still makes the others, whose names inputs may now bear."""
    given = {value.name: value for value in part.graph.inputs}
    for node in part.graph:
        for value in node.outputs:
            if value.name in given:
                value.replace_all_uses_with(given[value.name])
                value.name = f"{value.name}/unused"
