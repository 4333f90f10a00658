"""What the ONNX standard itself says of an operator: its version, and its body in simpler operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Value

Schema = Any
"""An `onnx.defs.OpSchema`, whose type stubs leave out its function bodies."""

NEWEST_OPSET = 29
"""The last that the lowerings were written for. A later version of an operator may mean something else."""


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> Schema | None:
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return None


def has_body(schema: Schema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(node: ir.Node, schema: Schema, inputs: Sequence[Value | None]) -> ir.Function | None:
    """None if the standard gives no body for these inputs and attributes."""
    if schema.has_function:
        return ir.serde.deserialize_function(schema.function_body)
    types = [_type_of(value).SerializeToString() for value in inputs]
    version = min(schema.context_dependent_function_opset_versions)
    call = ir.serde.serialize_node(node).SerializeToString()
    body = schema.get_context_dependent_function_with_opset_version(version, call, types)
    if not body:
        return None
    function = onnx.FunctionProto.FromString(body)
    del function.output[len(node.outputs) :]  # It declares optional outputs that it does not make.
    return ir.serde.deserialize_function(function)


def attributes_of(node: ir.Node, schema: Schema) -> dict[str, ir.Attr]:
    """The node's own, and the defaults of those that it leaves out."""
    defaults = (entry.default_value for entry in schema.attributes.values() if entry.default_value.name)
    return {proto.name: ir.serde.deserialize_attribute(proto) for proto in defaults} | dict(node.attributes)


def _type_of(value: Value | None) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    shape = [extent if isinstance(extent, int) else str(extent) for extent in value.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy), shape)
