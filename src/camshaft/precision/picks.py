"""Makes two graphs comparable where they pick rows: noise reorders picks, and all that follows them.

Both give what is picked from as further outputs. One also gives its picks, and the other takes those.
"""

import onnx_ir as ir

from camshaft.graph.cleaning import tidy
from camshaft.graph.editing import fed_values, op_of

_INDICES = {"NonMaxSuppression": 0, "NonZero": 0, "TopK": 1}
"""Which output holds them."""


def showing_picks(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """A copy, and the names of the outputs that are its picks."""
    model, pickers = _showing_candidates(model)
    for node in pickers:
        _show(model.graph, node.outputs[_INDICES[node.op_type]], _name_of_picks(node), ir.DataType.INT64)
    return model, [_name_of_picks(node) for node in pickers]


def following_picks(model: ir.Model) -> ir.Model:
    """A copy that has an input for each of those outputs."""
    model, pickers = _showing_candidates(model)
    for node in pickers:
        given = ir.Value(name=_name_of_picks(node), type=ir.TensorType(ir.DataType.INT64))
        model.graph.inputs.append(given)
        own = node.outputs[_INDICES[node.op_type]]
        for reader, index in own.uses():
            reader.replace_input_with(index, given)
        if own.is_graph_output():
            name, own.name = str(own.name), f"{given.name} of its own"
            model.graph.outputs.remove(own)
            _show(model.graph, given, name, ir.DataType.INT64)
    tidy(model)
    return model


def _showing_candidates(model: ir.Model) -> tuple[ir.Model, list[ir.Node]]:
    model = model.clone()
    fed = fed_values(model)
    pickers = [node for node in model.graph if op_of(node) in _INDICES and _selects_data(node, fed)]
    for node in pickers:
        for index, value in enumerate(node.inputs[: 2 if node.op_type == "NonMaxSuppression" else 1]):
            assert value is not None
            _show(model.graph, value, f"operand {index} of {node.name}", ir.DataType.FLOAT)
    return model, pickers


def _selects_data(picker: ir.Node, fed: set[ir.Value]) -> bool:
    """Picks that only name things, such as the best class, are the answer, and must be the graph's own."""
    pending = [value for value in picker.outputs[_INDICES[picker.op_type] :] if value in fed]
    seen = set(pending)
    while pending:
        for reader, index in pending.pop().uses():
            if reader.op_type.startswith("Gather") and index == 1 and reader.inputs[0] in fed:
                return True
            fresh = [value for value in reader.outputs if value in fed and value not in seen]
            pending += fresh
            seen.update(fresh)
    return False


def _show(graph: ir.Graph, value: ir.Value, name: str, dtype: ir.DataType) -> None:
    shown = ir.Value(name=name, type=ir.TensorType(dtype))
    graph.append(ir.node("Cast", [value], {"to": dtype.value}, outputs=[shown]))
    graph.outputs.append(shown)


def _name_of_picks(node: ir.Node) -> str:
    return f"picks of {node.name}"
