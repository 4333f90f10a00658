"""Runs a model node by node at its own batch and at twice that, and so sees where each tensor has it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from camshaft.builder.check.reference import Refusal
from camshaft.graph.cutting import cut_out
from camshaft.graph.editing import op_of, sources
from camshaft.graph.packing import pack
from camshaft.graph.plugins.expansion import expand_plugins
from camshaft.runtime.sessions import open_session, run_session
from camshaft.surgery.batch.places import Place, doubled_axis

Values = dict[ir.Value, Any]


class Trace:
    """It holds a value, in both runs, only until its last reader has run."""

    def __init__(self, model: ir.Model, batch: int, old: Values, new: Values) -> None:
        self.model, self.batch = model, batch
        weights = {
            v: v.const_value.numpy() for v in model.graph.initializers.values() if v.const_value is not None
        }
        self.old, self.new = weights | old, weights | new
        self.places = {value: Place(0) for value in old if new[value] is not old[value]}

    def nodes(self) -> Iterator[ir.Node]:
        """The model's own, in order. The caller runs each."""
        reads = {node: sources(node) for node in self.model.graph}
        uses_left = Counter(value for values in reads.values() for value in values)
        for node, values in reads.items():
            yield node
            uses_left.subtract(values)
            for value in values:
                if not uses_left[value] and not value.is_graph_output():
                    self.old.pop(value, None)
                    self.new.pop(value, None)

    def runner(self, node: ir.Node) -> Callable[[Values], Values]:
        """A function from the node's operands to its results. Both raise `Refusal`."""
        results = [value for value in node.outputs if value.name]
        makers = (value.producer() for value in sources(node))
        literals = list(dict.fromkeys(maker for maker in makers if maker and op_of(maker) == "Constant"))
        fed = {v: None for v in sources(node) if not v.is_initializer() and v.producer() not in literals}
        part, by_name = cut_out(self.model, results, fed, [*literals, node]), {v.name: v for v in fed}
        for value in part.graph.inputs:
            if isinstance(array := self.new[by_name[value.name]], np.ndarray):
                value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
                # ONNX takes a list of unknown length for an empty one.
                is_steady_list = (
                    array.ndim == 1 and np.shape(self.old.get(by_name[value.name], array)) == array.shape
                )
                value.shape = ir.Shape(array.shape if is_steady_list else [None] * array.ndim)
        for value in part.graph.outputs:
            value.shape = None
        expand_plugins(part)
        try:
            session = open_session(*pack(part), optimise=False)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise Refusal(error) from error

        def run(values: Mapping[ir.Value, Any]) -> Values:
            try:
                found = run_session(session, {str(value.name): values[value] for value in fed})
            except Exception as error:
                raise Refusal(error) from error
            return {value: found[str(value.name)] for value in results}

        return run

    def is_unchanged(self, value: ir.Value) -> bool:
        old, new = self.old[value], self.new[value]
        return old is new or (isinstance(old, np.ndarray) and np.array_equal(old, new))

    def locate(self, value: ir.Value, operands: list[ir.Value]) -> None:
        """Note where a result has the batch. An axis as long as an operand's is taken to be made up alike."""
        old, new = self.old[value], self.new[value]
        if not isinstance(old, np.ndarray) or (axis := doubled_axis(old.shape, new.shape)) is None:
            return
        batched = (
            (self.places[operand], self.old[operand].shape) for operand in operands if operand in self.places
        )
        outers = (place.outer for place, shape in batched if shape[place.axis] == old.shape[axis])
        self.places[value] = Place(axis, next(outers, 1))
