"""Refuses a graph that no runtime could execute.

`onnx.checker` is not used whole: it also refuses what exporters really write and runtimes accept,
such as unsorted nodes, outputs without a shape, and plugin operators in the default domain.
"""

import onnx
import onnx_ir as ir

from camshaft.core.errors import ModelError
from camshaft.graph.editing import operands, schema_of
from camshaft.graph.inference import infer_types, skeleton
from camshaft.runtime.sessions import open_session


def invalid(name: str, reason: object) -> ModelError:
    first_line = str(reason).strip().partition("\n")[0].rstrip(". ")
    return ModelError(
        f"{name} is not a valid ONNX model: {first_line}.",
        "Export the model again, or mend the tool that edited it.",
    )


def validate(model: ir.Model, name: str) -> None:
    """Also sorts the nodes and gives the values their types."""
    if not model.graph.outputs:
        raise invalid(name, "it has no outputs")
    for value in model.graph.inputs:
        if value.type is None:
            raise invalid(name, f"its input {value.name!r} has no type")
    for graph in model.graphs():
        for value in graph.outputs:
            if not _is_defined(value):
                raise invalid(name, f"nothing computes its output {value.name!r}")
        for node in graph:
            if fault := _fault_of(node, model):
                raise invalid(name, f"node {node.name!r} ({node.op_type}) {fault}")
    try:
        model.graph.sort()
    except ValueError:
        raise invalid(name, "its nodes form a cycle") from None
    try:
        infer_types(model, strict=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        # ONNX's inference has faults of its own, so a model that ONNX Runtime takes is not refused.
        if not _runtime_accepts(model):
            raise invalid(name, error) from error
        infer_types(model)


def _runtime_accepts(model: ir.Model) -> bool:
    graph = model.graph
    proto = skeleton(model, graph, graph.inputs, graph.initializers.values(), graph.outputs)
    try:
        open_session(proto.SerializeToString(), optimise=False)
    except Exception:  # ONNX Runtime's errors have no common base.
        return False
    return True


def _is_defined(value: ir.Value) -> bool:
    return value.producer() is not None or value.is_graph_input() or value.is_initializer()


def _fault_of(node: ir.Node, model: ir.Model) -> str | None:
    for value in operands(node):
        if not _is_defined(value):
            return f"reads {value.name!r}, which nothing computes"
    schema = schema_of(node, model)
    if schema is None:
        return None
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        return f"cannot have {len(node.inputs)} inputs"
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        return f"cannot have {len(node.outputs)} outputs"
    for formal, source in zip(schema.inputs, node.inputs, strict=False):
        if source is None and formal.option == onnx.defs.OpSchema.FormalParameterOption.Single:
            return f"lacks its input {formal.name}"
    for attribute, formal_attribute in schema.attributes.items():
        given = node.attributes.get(attribute)
        if given is None and formal_attribute.required:
            return f"lacks its attribute {attribute}"
        expected = ir.AttributeType(formal_attribute.type)  # type: ignore[arg-type]
        if given is not None and given.type != expected:
            return f"has an attribute {attribute} of type {given.type.name}, not {expected.name}"
    return None
