"""Rewrites a graph's types, given the type that each node is to have."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from camshaft.graph.cleaning import tidy
from camshaft.graph.editing import (
    SHAPE_READERS,
    Names,
    add_constant,
    all_values,
    op_of,
    replace_with_identity,
)
from camshaft.precision.ports import ports_of

_FP32 = ir.DataType.FLOAT


def convert(
    model: ir.Model,
    choices: Mapping[ir.Node, ir.DataType],
    was: ir.DataType = _FP32,
    *,
    copy_constants: bool = True,
) -> None:
    """Change the chosen nodes from `was`, with one Cast wherever a tensor is needed in another type.

    The model's inputs and outputs keep their names and types.
    """
    graph, names = model.graph, Names.of_values(model)
    values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
    affected = [value for value in values if value.type == ir.TensorType(was)]

    wanted: dict[tuple[ir.Node, int], ir.DataType] = {}
    for node, dtype, ports in [(n, t, ports_of(n, model, t, was)) for n, t in choices.items()]:
        assert ports is not None
        wanted.update({(node, index): dtype for index in ports.inputs})
        for index in ports.outputs:
            node.outputs[index].type = ir.TensorType(dtype)
        if node.op_type == "Cast" and ports.outputs:
            node.attributes["to"] = ir.AttrInt64("to", dtype.value)

    for value in affected:
        readers = defaultdict(list)
        for reader, index in value.uses():
            if not (reader.graph is graph and op_of(reader) in (*SHAPE_READERS, "Cast")):
                readers[wanted.get((reader, index), was)].append((reader, index))
        copies = {value.dtype: value}
        if value.is_graph_output() and value.dtype != was:
            copies[was] = _cast_output(graph, value, was, names)
        for dtype, uses in readers.items():
            copy = copies.get(dtype) or _in_type(graph, value, dtype, names, copy_constants)
            for reader, index in uses:
                reader.replace_input_with(index, copy)

    _drop_idle_casts(graph)
    tidy(model)


def widen_halves(model: ir.Model) -> None:
    """Compute in FP32 what the model spells in a half type. Its own Casts still round."""
    present = {value.dtype for value in all_values(model)}
    for half in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        if half in present:
            nodes = (n for n in model.graph if op_of(n) != "Cast" and ports_of(n, model, _FP32, half))
            convert(model, dict.fromkeys(nodes, _FP32), half)


def _in_type(graph: ir.Graph, value: ir.Value, dtype: ir.DataType, names: Names, copy: bool) -> ir.Value:
    name = names.fresh(f"{value.name}_{dtype.short_name()}")
    if value.const_value is None or not copy:
        return _cast(graph, value, dtype, name)
    with np.errstate(over="ignore"):
        return add_constant(graph, name, value.const_value.numpy().astype(dtype.numpy()))


def _cast(graph: ir.Graph, value: ir.Value, dtype: ir.DataType, name: str) -> ir.Value:
    result = ir.Value(name=name, type=ir.TensorType(dtype))
    cast = ir.node("Cast", [value], {"to": dtype.value}, outputs=[result], name=f"Cast_{name}")
    if (producer := value.producer()) is None:
        graph.insert_before(graph[0], cast)
    else:
        graph.insert_after(producer, cast)
    return result


def _cast_output(graph: ir.Graph, value: ir.Value, dtype: ir.DataType, names: Names) -> ir.Value:
    assert value.name is not None and value.dtype is not None
    name, value.name = value.name, names.fresh(f"{value.name}_{value.dtype.short_name()}")
    output = _cast(graph, value, dtype, name)
    output.shape, value.shape = value.shape, None
    for position, listed in enumerate(graph.outputs):
        if listed is value:
            graph.outputs[position] = output
    return output


def _drop_idle_casts(graph: ir.Graph) -> None:
    """Remove each Cast to the type that its operand has, or had before it was widened to FP32."""
    for node in graph:
        if op_of(node) != "Cast":
            continue
        source, dtype = node.inputs[0], node.outputs[0].dtype
        assert source is not None
        widening = source.producer()
        if widening is not None and op_of(widening) == "Cast" and source.dtype == _FP32:
            narrow = widening.inputs[0]
            if (
                narrow is not None
                and narrow.dtype == dtype
                and dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
            ):
                source = narrow
        if dtype is not None and source.dtype == dtype:
            replace_with_identity(node, source)
