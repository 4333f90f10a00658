"""Lowers a whole model, node by node."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from camshaft.compiler.ir import assumptions
from camshaft.compiler.ir.primitives import Input
from camshaft.compiler.ir.sources import constant
from camshaft.compiler.ir.symbolic import simplified
from camshaft.compiler.ir.tensor import Tensor, in_dependency_order
from camshaft.compiler.lowering.registry import LOWERINGS, Node, NoLowering
from camshaft.core.dtypes import DType
from camshaft.core.errors import ModelError, UnsupportedError
from camshaft.core.shapes import Sizes, concrete, format_shape
from camshaft.engine.plan import Condition
from camshaft.engine.profile import Profile


@dataclass(frozen=True)
class Blocker:
    """A node that cannot run as kernels."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Lowered:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    """Incomplete if there are blockers."""
    conditions: tuple[Condition, ...]
    blockers: tuple[Blocker, ...]


def lower_model(model: ir.Model, profile: Profile, allow_tf32: bool = False) -> Lowered:
    graph = model.graph
    with assumptions.recorded(profile.points) as assumed:
        lowerer = _Lowerer(model, profile, allow_tf32, assumed)
        inputs = {}
        for value in graph.inputs:
            if value.name in profile.shapes and value.dtype is not None:
                name, dtype = value.name, DType.of(value.dtype.numpy())
                inputs[name] = lowerer.tensors[value] = Tensor(Input(name), (), profile.shapes[name], dtype)
        for node in graph:
            lowerer.lower(node)
        outputs = {str(v.name): tensor for v in graph.outputs if (tensor := lowerer.tensor_of(v)) is not None}
    return Lowered(inputs, outputs, tuple(assumed.conditions.values()), tuple(lowerer.blockers))


class _Lowerer:
    def __init__(self, model: ir.Model, profile: Profile, allow_tf32: bool, assumed: assumptions.Assumptions):
        self.opsets = model.opset_imports
        self.profile = profile
        self.allow_tf32 = allow_tf32
        self.assumed = assumed
        self.tensors: dict[ir.Value, Tensor] = {}
        self.blockers: list[Blocker] = []

    def tensor_of(self, value: ir.Value) -> Tensor | None:
        """None for what comes after a blocker."""
        if value not in self.tensors and value.const_value is not None:
            self.tensors[value] = constant(value.const_value.numpy())
        return self.tensors.get(value)

    def lower(self, node: ir.Node) -> None:
        name = self.assumed.node = node.name or node.op_type
        try:
            lowering = LOWERINGS.get((node.domain, node.op_type))
            if lowering is None:
                raise NoLowering("the operator has no lowering")
            if any(value is not None and self.tensor_of(value) is None for value in node.inputs):
                return
            results = lowering(self._describe(node))
        except (NoLowering, UnsupportedError) as refusal:
            reason = refusal.cause if isinstance(refusal, UnsupportedError) else str(refusal)
            self.blockers.append(Blocker(name, node.op_type, reason))
            return
        except assumptions.ShapeMismatch as mismatch:
            raise self._shape_error(node, str(mismatch), mismatch.sizes or self.profile.optimal) from None
        for value, result in zip(
            node.outputs, [results] if isinstance(results, Tensor) else results, strict=False
        ):
            if result is not None:
                self.tensors[value] = simplified(result)
                for tensor in in_dependency_order([self.tensors[value]], stop_at=lambda t: bool(t.origin)):
                    tensor.origin = tensor.origin or name

    def _describe(self, node: ir.Node) -> Node:
        return Node(
            op=node.op_type,
            opset=self.opsets.get(node.domain, 1),
            inputs=tuple(None if value is None else self.tensors[value] for value in node.inputs),
            attributes={name: _plain(attribute) for name, attribute in node.attributes.items()},
            wanted=tuple(bool(value.uses()) or value.is_graph_output() for value in node.outputs),
            allow_tf32=self.allow_tf32,
        )

    def _shape_error(self, node: ir.Node, need: str, sizes: Sizes) -> ModelError:
        shapes = (concrete(self.tensors[value].shape, sizes) for value in node.inputs if value is not None)
        given = (
            f"{name}:{format_shape(concrete(shape, sizes))}" for name, shape in self.profile.shapes.items()
        )
        return ModelError(
            f"Node {node.name!r} ({node.op_type}) needs {need}. "
            f"With {', '.join(given)} its inputs are {', '.join(map(format_shape, shapes))}.",
            "If the export baked in a size, export again with that axis dynamic, or build for that size alone.",
        )


def _plain(attribute: ir.Attr) -> Any:
    if attribute.type is ir.AttributeType.TENSOR:
        return attribute.as_tensor().numpy()
    return tuple(attribute.value) if isinstance(attribute.value, list) else attribute.value
