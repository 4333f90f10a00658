"""Any set of a graph's nodes as a model of its own, with the inputs that those nodes had in one run."""

import contextlib
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.analysis.comparing.replay import Replay
from camshaft.compiler.lowering.model import lower_model
from camshaft.core.dtypes import Array
from camshaft.core.errors import Error, UnsupportedError
from camshaft.core.index import counts_in
from camshaft.core.shapes import Shape, concrete
from camshaft.engine.profile import Profile
from camshaft.graph.cutting import cut_out
from camshaft.graph.editing import SHAPE_READERS, fed_values, op_of


@dataclass(frozen=True)
class Excerpt:
    model: ir.Model
    inputs: dict[str, Array]
    shapes: dict[str, list[tuple[int, ...]]]
    """The smallest, optimal and largest of each input."""


class Excerpts:
    """Only nodes that data flows through are chosen. Those that make their weights and sizes come along."""

    def __init__(self, replay: Replay, known: Mapping[str, Array], profile: Profile) -> None:
        self._replay, self._known, self._profile = replay, dict(known), profile
        self._fed = fed_values(replay.model)
        self._shapes: dict[str, Shape] = {}
        with contextlib.suppress(Error):
            self._shapes = lower_model(replay.model, profile).shapes
        self.may_be_dynamic = bool(profile.symbols and self._shapes)

    def in_order(self, nodes: Container[ir.Node]) -> list[ir.Node]:
        return [n for n in self._replay.model.graph if n in nodes and not self._fed.isdisjoint(n.outputs)]

    def of(self, nodes: Collection[ir.Node], dynamic: bool) -> Excerpt:
        """If `dynamic`, its inputs take the same range of sizes as they do in the whole."""
        made, chosen = [value for node in nodes for value in node.outputs], set(nodes)
        outputs = [value for value in made if value.is_graph_output() or _is_read_outside(value, chosen)]
        model = cut_out(self._replay.model, outputs or made[-1:], self._fed.difference(made))
        ports = {str(value.name): value for value in (*model.graph.inputs, *model.graph.outputs)}
        self._known |= self._replay.completed(ports, self._known)
        for name, value in ports.items():
            if not isinstance(array := self._known[name], np.ndarray):
                raise UnsupportedError(f"The graph cannot be cut at {name!r}, which is not a tensor.")
            value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
            value.shape = self._declared(value, array.shape, dynamic)
        inputs = {str(value.name): self._known[str(value.name)] for value in model.graph.inputs}
        return Excerpt(model, inputs, {name: self._range(name, dynamic) for name in inputs})

    def _symbolic(self, name: str) -> Shape | None:
        shape = self._shapes.get(name)
        return None if shape is None or counts_in(shape) else shape

    def _declared(self, value: ir.Value, actual: tuple[int, ...], dynamic: bool) -> ir.Shape:
        shape = self._symbolic(str(value.name))
        if shape is None:
            return ir.Shape(actual if value.is_graph_input() else [None] * len(actual))
        return ir.Shape([n if isinstance(n, int) else str(n) for n in shape] if dynamic else actual)

    def _range(self, name: str, dynamic: bool) -> list[tuple[int, ...]]:
        shape, profile = self._symbolic(name), self._profile
        if shape is None or not dynamic:
            return [self._known[name].shape] * 3
        return [concrete(shape, sizes) for sizes in (profile.smallest, profile.optimal, profile.largest)]


def _is_read_outside(value: ir.Value, nodes: Container[ir.Node]) -> bool:
    return any(reader not in nodes and op_of(reader) not in SHAPE_READERS for reader in value.consumers())
