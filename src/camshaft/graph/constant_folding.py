"""Computes at build time whatever depends only on constants."""

import logging
import math
from collections.abc import Collection

import onnx
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import (
    QUANTISERS,
    RANDOM_OPS,
    Names,
    add_constant,
    bodies,
    constant,
    op_of,
    operands,
)
from camshaft.graph.inference import infer, is_plain, skeleton
from camshaft.runtime.sessions import open_session

log = logging.getLogger(__name__)

_FREE_ELEMENTS = 1 << 20
"""A result may have this many elements however small its operands are."""
_NEVER_FOLDED = QUANTISERS | RANDOM_OPS | {"Dropout"}
_SIZED_BY_VALUES = frozenset({"Compress", "NonZero", "Unique"})


def fold_constants(model: ir.Model, spared: Collection[ir.Node] = ()) -> None:
    names = Names.of_values(model)
    for graph in list(model.graphs()):
        refused = set(spared)
        # A size is often known only once the constants that give it are, hence the rounds.
        while nodes := _affordable(model, _candidates(graph, refused)):
            if not _fold(model, graph, nodes, names):
                # One node that ONNX Runtime cannot run must not stop the others.
                for node in nodes:
                    if _reads_only_constants(node) and not _fold(model, graph, [node], names):
                        refused.add(node)


def _reads_only_constants(node: ir.Node) -> bool:
    return all(value.const_value is not None for value in operands(node))


def _candidates(graph: ir.Graph, refused: set[ir.Node]) -> list[ir.Node]:
    """The nodes that depend on constants alone, in order."""
    found: dict[ir.Node | None, None] = {}
    for node in graph:
        if node.domain or node.op_type in _NEVER_FOLDED or node in refused or bodies(node):
            continue
        if node.op_type == "Identity" and node.outputs[0].is_graph_output():
            continue
        if all(value.const_value is not None or value.producer() in found for value in operands(node)):
            found[node] = None
    return [node for node in found if node is not None]


def _as_model(model: ir.Model, nodes: list[ir.Node], outputs: list[ir.Value]) -> onnx.ModelProto:
    return skeleton(model, nodes, [], _constants_of(nodes).values(), outputs)


def _constants_of(nodes: list[ir.Node]) -> dict[str | None, ir.Value]:
    return {v.name: v for node in nodes for v in operands(node) if v.const_value is not None}


def _affordable(model: ir.Model, candidates: list[ir.Node]) -> list[ir.Node]:
    """Those whose results are known, before computing them, not to dwarf their operands."""
    if not candidates:
        return []
    types = infer(_as_model(model, candidates, []))
    sizes = {v: v.const_value.size for v in _constants_of(candidates).values() if v.const_value is not None}
    chosen = []
    for node in candidates:
        if not all(value in sizes for value in operands(node)):
            continue
        given = sum(sizes[value] for value in operands(node))
        unknown = given if op_of(node) in _SIZED_BY_VALUES else math.inf
        results = {v: _size(types.get(v.name), unknown) for v in node.outputs if v.name}
        if sum(results.values()) <= max(given, _FREE_ELEMENTS):
            sizes.update({value: int(size) for value, size in results.items()})
            chosen.append(node)
    return chosen


def _size(kind: onnx.TypeProto | None, unknown: float) -> float:
    """The number of elements. Infinite for a value that cannot become an array."""
    if (
        kind is None
        or not kind.tensor_type.elem_type
        or not is_plain(ir.DataType(kind.tensor_type.elem_type))
    ):
        return math.inf
    axes = kind.tensor_type.shape.dim
    if not kind.tensor_type.HasField("shape") or not all(axis.HasField("dim_value") for axis in axes):
        return unknown
    return math.prod(axis.dim_value for axis in axes)


def _fold(model: ir.Model, graph: ir.Graph, nodes: list[ir.Node], names: Names) -> bool:
    """Replace the nodes with their results, if ONNX Runtime can compute them."""
    folded = set(nodes)
    results = [
        value
        for node in nodes
        for value in node.outputs
        if value.is_graph_output() or not folded.issuperset(value.consumers())
    ]
    try:
        arrays = _evaluate(model, nodes, results) if results else []
    except Exception as error:  # ONNX Runtime's errors have no common base.
        log.debug("Cannot fold %s: %s", ", ".join(str(node.name) for node in nodes), error)
        return False
    for value, array in zip(results, arrays, strict=True):
        assert value.name is not None
        if value.is_graph_output():
            # An output is always computed by a node, which every runtime can then rely on.
            copy = ir.node("Identity", [add_constant(graph, names.fresh(f"{value.name}_value"), array)])
            graph.insert_before(nodes[0], copy)
            replacement = copy.outputs[0]
            replacement.name, replacement.type, replacement.shape = value.name, value.type, value.shape
        else:
            replacement = add_constant(graph, value.name, array)
        value.replace_all_uses_with(replacement, replace_graph_outputs=True)
    graph.remove(nodes, safe=True)
    return True


def _evaluate(model: ir.Model, nodes: list[ir.Node], results: list[ir.Value]) -> list[Array]:
    proto, constants = _as_model(model, nodes, results), _constants_of(nodes)
    feeds = {fed.name: constant(constants[fed.name]) for fed in proto.graph.input}
    return list(open_session(proto.SerializeToString(), optimise=False).run(None, feeds))
