"""Which of a node's tensors change type when the node does, according to its schema."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from camshaft.graph.editing import bodies, operands, schema_of


@dataclass(frozen=True)
class Ports:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def ports_of(node: ir.Node, model: ir.Model, dtype: ir.DataType) -> Ports | None:
    """The FP32 tensors that become `dtype` with the node. None if it has no such form.

    They are those that share a type parameter with its result. Resize's scales, a sampling grid
    and the like have a type of their own, and so keep it.
    """
    schema = schema_of(node, model)
    tensors = [*operands(node), *(value for value in node.outputs if value.name)]
    if schema is None or bodies(node) or not all(isinstance(value.type, ir.TensorType) for value in tensors):
        return None
    inputs, outputs = _parameters(node.inputs, schema.inputs), _parameters(node.outputs, schema.outputs)
    parameter = next(iter((outputs or inputs).values()), None)
    allowed = {
        constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints
    }
    if parameter is None or f"tensor({dtype.name.lower()})" not in allowed.get(parameter, ()):
        return None
    if parameter not in inputs.values() and node.op_type != "Cast":
        return None  # An attribute gives the result's type.
    return Ports(
        tuple(index for index in inputs if inputs[index] == parameter),
        tuple(index for index in outputs if outputs[index] == parameter),
    )


def _parameters(
    values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
) -> dict[int, str]:
    """The type parameter of each FP32 value. A variadic formal is the last, and takes all the rest."""
    return {
        index: formals[min(index, len(formals) - 1)].type_str
        for index, value in enumerate(values)
        if value is not None and value.dtype == ir.DataType.FLOAT
    }
