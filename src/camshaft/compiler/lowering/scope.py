"""Lowers the nodes of one graph, which may be the body of another's node."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from camshaft.compiler.ir.sources import constant
from camshaft.compiler.ir.symbolic import simplified
from camshaft.compiler.ir.tensor import Tensor, in_dependency_order
from camshaft.compiler.lowering.registry import LOWERINGS, Node, NoLowering, Value
from camshaft.core.errors import UnsupportedError


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    allow_tf32: bool
    values: ChainMap[ir.Value, Value] = field(default_factory=ChainMap)

    def lower(self, node: ir.Node) -> None:
        """Gives the node's outputs their values, or raises `NoLowering`."""
        lowering = LOWERINGS.get((node.domain, node.op_type))
        if lowering is None:
            raise NoLowering("the operator has no lowering")
        try:
            results = lowering(self._describe(node))
        except UnsupportedError as error:
            raise NoLowering(_as_phrase(error.cause)) from None
        listed = [results] if isinstance(results, Tensor) else results
        for output, result in zip(node.outputs, listed, strict=False):
            if result is not None:
                self.define(output, result, node.name or node.op_type)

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

    def _describe(self, node: ir.Node) -> Node:
        return Node(
            op=node.op_type,
            opset=self.opsets.get(node.domain, 1),
            inputs=tuple(None if value is None else self.value_of(value) for value in node.inputs),
            attributes={name: self._plain(attribute) for name, attribute in node.attributes.items()},
            wanted=tuple(bool(value.uses()) or value.is_graph_output() for value in node.outputs),
            allow_tf32=self.allow_tf32,
        )

    def _plain(self, attribute: ir.Attr) -> Any:
        if attribute.type is ir.AttributeType.TENSOR:
            return attribute.as_tensor().numpy()
        if attribute.type is ir.AttributeType.GRAPH:
            return functools.partial(self._lower_body, attribute.as_graph())
        return tuple(attribute.value) if isinstance(attribute.value, list) else attribute.value

    def _lower_body(self, body: ir.Graph, arguments: Sequence[Value]) -> list[Value]:
        given = dict(zip(body.inputs, arguments, strict=False))
        inner = Scope(self.opsets, self.allow_tf32, self.values.new_child(given))
        for node in body:
            try:
                inner.lower(node)
            except NoLowering as refusal:
                raise NoLowering(f"{node.op_type} in its body: {refusal}") from None
        return [inner.value_of(output) for output in body.outputs]


def _as_phrase(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].removesuffix(".")
