"""Lowers the nodes of one graph, which may be the body of another's node."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from camshaft.compiler.ir.sources import constant
from camshaft.compiler.ir.symbolic import simplified
from camshaft.compiler.ir.tensor import Tensor, in_dependency_order
from camshaft.compiler.lowering import definitions
from camshaft.compiler.lowering.registry import LOWERINGS, Node, NoLowering, Value
from camshaft.core.errors import UnsupportedError

NO_LOWERING = "the operator has no lowering"


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    allow_tf32: bool
    values: ChainMap[ir.Value, Value] = field(default_factory=ChainMap)
    caller: str = ""
    """The model's node that this graph is the body of."""
    arguments: Mapping[str, ir.Attr] = field(default_factory=dict)
    """In an operator's standard body, the attributes that it was called with."""
    omitted: frozenset[ir.Value] = frozenset()
    """And the optional inputs that it was not."""

    def knows(self, node: ir.Node) -> bool:
        """Whether some uses of the node's operator can be lowered."""
        schema = definitions.schema_of(node, self.opsets)
        return self._has_lowering(node) or definitions.has_body(schema)

    def lower(self, node: ir.Node) -> None:
        """Gives the node's outputs their values, or raises `NoLowering`."""
        if not self.knows(node):
            raise NoLowering(NO_LOWERING)
        try:
            if self._has_lowering(node):
                results = LOWERINGS[node.domain, node.op_type](self._describe(node))
            else:
                results = self._expand(node)
        except UnsupportedError as error:
            raise NoLowering(_as_phrase(error.cause)) from None
        listed = [results] if isinstance(results, Tensor) else results
        for output, result in zip(node.outputs, listed, strict=False):
            if result is not None:
                self.define(output, result, self._name(node))

    def define(self, output: ir.Value, value: Value, origin: str) -> None:
        value = self.values[output] = value if isinstance(value, tuple) else simplified(value)
        tensors = value if isinstance(value, tuple) else [value]
        for tensor in in_dependency_order(tensors, stop_at=lambda tensor: bool(tensor.origin)):
            tensor.origin = tensor.origin or origin

    def value_of(self, value: ir.Value) -> Value:
        if value not in self.values:
            if value.const_value is None:
                raise NoLowering(f"its input {value.name!r} is known only on the host")
            self.values.maps[-1][value] = constant(value.const_value.numpy())
        return self.values[value]

    def _has_lowering(self, node: ir.Node) -> bool:
        schema = definitions.schema_of(node, self.opsets)
        version = schema.since_version if schema else 0
        return (node.domain, node.op_type) in LOWERINGS and version <= definitions.NEWEST_OPSET

    def _name(self, node: ir.Node) -> str:
        return self.caller or node.name or node.op_type

    def _inputs(self, node: ir.Node) -> tuple[Value | None, ...]:
        return tuple(None if v is None or v in self.omitted else self.value_of(v) for v in node.inputs)

    def _attributes(self, given: Mapping[str, ir.Attr]) -> dict[str, ir.Attr]:
        found = {
            name: self.arguments.get(a.ref_attr_name) if a.ref_attr_name else a for name, a in given.items()
        }
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _describe(self, node: ir.Node) -> Node:
        return Node(
            op=node.op_type,
            opset=self.opsets.get(node.domain, 1),
            inputs=self._inputs(node),
            attributes={name: self._plain(a, node) for name, a in self._attributes(node.attributes).items()},
            wanted=tuple(bool(value.uses()) or value.is_graph_output() for value in node.outputs),
            allow_tf32=self.allow_tf32,
        )

    def _plain(self, attribute: ir.Attr, node: ir.Node) -> Any:
        if attribute.type is ir.AttributeType.TENSOR:
            return attribute.as_tensor().numpy()
        if attribute.type is ir.AttributeType.GRAPH:
            return functools.partial(replace(self, caller=self._name(node))._lower_body, attribute.as_graph())
        return tuple(attribute.value) if isinstance(attribute.value, list) else attribute.value

    def _expand(self, node: ir.Node) -> list[Value]:
        schema, inputs = definitions.schema_of(node, self.opsets), self._inputs(node)
        assert schema is not None
        body = definitions.body_of(node, schema, inputs)
        if body is None:
            raise NoLowering(NO_LOWERING)
        given = {name: value for name, value in zip(body.inputs, inputs, strict=False) if value is not None}
        inside = replace(
            self,
            opsets={**self.opsets, **body.opset_imports},
            values=self.values.new_child(given),
            caller=self._name(node),
            arguments=self._attributes(definitions.attributes_of(node, schema)),
            omitted=frozenset(body.inputs).difference(given),
        )
        return inside._lower_body(body, ())

    def _lower_body(self, body: ir.Graph | ir.Function, inputs: Sequence[Value]) -> list[Value]:
        inside = replace(self, values=self.values.new_child(dict(zip(body.inputs, inputs, strict=False))))
        for node in body:
            try:
                inside.lower(node)
            except NoLowering as refusal:
                raise NoLowering(f"{node.op_type} in its body: {refusal}") from None
        return [inside.value_of(output) for output in body.outputs]


def _as_phrase(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].removesuffix(".")
