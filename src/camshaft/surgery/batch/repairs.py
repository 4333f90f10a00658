"""Rewrites the nodes that have the old batch size baked in, so that they take any."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from camshaft.builder.check.reference import Refusal
from camshaft.core.dtypes import Array
from camshaft.core.errors import ModelError, UnsupportedError
from camshaft.graph.editing import Names, add_constant, constant, op_of, operand, operands, sources
from camshaft.surgery.batch.places import Place, places_after_reshape
from camshaft.surgery.batch.tracing import Trace, Values

_SIZES_OPERAND = {"Expand": 1, "Resize": 3}
_FORGIVING = ("Einsum", "GatherElements")
"""ONNX Runtime runs these with an operand for too few samples, which the standard does not mean."""


class Repairer:
    def __init__(self, trace: Trace, batched_input: ir.Value) -> None:
        self._trace, self._input = trace, batched_input
        self._graph, self._names = trace.model.graph, Names.of_values(trace.model)
        self._pending: list[ir.Node] = []
        self.size: ir.Value | None = None
        """The batch size as a tensor of one element, if any repair needs it."""
        self.added: list[ir.Node] = []
        self.repaired: list[ir.Node] = []

    def repair(self) -> None:
        trace = self._trace
        first = trace.new[self._input]
        for node in trace.nodes():
            given = sources(node)
            try:
                run = trace.runner(node)
                trace.old |= (results := run(trace.old))
            except Refusal as refusal:
                raise ModelError(
                    f"The model does not run at its own batch size, on generated inputs: {refusal}.",
                    "If it has other dynamic axes, give sizes that suit it with --shapes.",
                ) from refusal
            if all(map(trace.is_unchanged, given)):
                trace.new |= results
                continue
            trace.new[self._input] = first  # The batch size is read from it.
            self._run_doubled(node, run)
            for value in results:
                trace.locate(value, given)
            if op_of(node) in ("Flatten", "Reshape"):
                self._follow_reshape(given[0], node.outputs[0])

    def _run_doubled(self, node: ir.Node, run: Callable[[Values], Values]) -> None:
        trace = self._trace
        try:
            results, refusal = run(trace.new), None
        except Refusal as error:
            results, refusal = {}, error
        before = list(node.inputs)
        if op_of(node) == "Reshape":
            self._free_reshape(node, results.get(node.outputs[0]))
        elif op_of(node) in _SIZES_OPERAND:
            self._free_sizes(node, _SIZES_OPERAND[op_of(node)])
        elif refusal or op_of(node) in _FORGIVING:
            self._repeat_constants(node)
        try:
            if before != list(node.inputs):
                self.repaired.append(node)
                self._insert_pending(node)
                results = trace.runner(node)(trace.new)
            elif refusal:
                raise refusal
        except Refusal as error:
            raise UnsupportedError(
                f"Node {node.name!r} ({node.op_type}) works only at a batch of {trace.batch}, in a way that "
                f"cannot be rewritten. At {2 * trace.batch}, {error}.",
                "Export the model again with a dynamic batch.",
            ) from error
        trace.new |= results

    def _free_reshape(self, node: ir.Node, unrepaired: Array | None) -> None:
        trace, (data, target) = self._trace, operands(node)
        if data not in trace.places or not trace.is_unchanged(target):
            return
        shape, sizes, was = trace.old[node.outputs[0]].shape, trace.old[target].copy(), trace.places[data]
        inferred = next((axis for axis, size in enumerate(sizes) if size == -1), None)
        places = places_after_reshape(
            was.elements_outside(trace.old[data].shape), trace.batch, shape, inferred
        )
        if not places or (
            unrepaired is not None and unrepaired.shape[places[0].axis] == 2 * shape[places[0].axis]
        ):
            return
        axis = places[0].axis
        keeps_size = axis == was.axis and shape[axis] == trace.old[data].shape[axis]
        may_copy = keeps_size and not node.attributes.get_int("allowzero", 0)
        if constant(target) is not None and (inferred is None or may_copy):
            sizes[axis] = -1 if inferred is None else 0
            node.replace_input_with(1, self._constant(sizes))
        else:
            node.replace_input_with(1, self._with_batch(target, axis, shape[axis] // trace.batch))

    def _follow_reshape(self, data: ir.Value, result: ir.Value) -> None:
        places, old = self._trace.places, self._trace.old
        if data in places and result in places:
            axis = places[result].axis
            outside = places[data].elements_outside(old[data].shape)
            places[result] = Place(axis, max(outside // max(math.prod(old[result].shape[:axis]), 1), 1))

    def _free_sizes(self, node: ir.Node, position: int) -> None:
        trace, data, sizes = self._trace, operands(node)[0], operand(node, position)
        if sizes is None or "axes" in node.attributes:
            return
        if data not in trace.places or not trace.is_unchanged(sizes):
            return
        entry = trace.places[data].axis - trace.old[data].ndim + len(trace.old[sizes])
        length = trace.old[data].shape[trace.places[data].axis]
        broadcasts = op_of(node) == "Expand" and length == 1
        if entry >= 0 and trace.old[sizes][entry] == length and not broadcasts:
            node.replace_input_with(position, self._with_batch(sizes, entry, length // trace.batch))

    def _repeat_constants(self, node: ir.Node) -> None:
        """Operands that are the same for every sample, such as a class token, must follow the batch."""
        trace = self._trace
        leader = next((value for value in operands(node) if value in trace.places), None)
        if leader is None or trace.places[leader].outer > 1:
            return
        place, shape = trace.places[leader], trace.old[leader].shape
        length = shape[place.axis]
        for position, value in enumerate(node.inputs):
            if value is None or not trace.is_unchanged(value) or not isinstance(trace.old[value], np.ndarray):
                continue
            array = trace.old[value]
            axis = _axis_by_label(node, leader, place.axis, position)
            axis = place.axis + array.ndim - len(shape) if axis is None else axis
            if not 0 <= axis < array.ndim or array.shape[axis] != length or length % trace.batch:
                continue
            samples = np.split(array, trace.batch, axis)
            if not all(np.array_equal(sample, samples[0]) for sample in samples):
                continue
            if trace.batch > 1:
                value = self._node(
                    "Gather", [value, self._constant(np.arange(length // trace.batch))], axis=axis
                )
            ones = self._constant(np.ones(array.ndim))
            node.replace_input_with(
                position, self._node("Tile", [value, self._with_batch(ones, axis, 1, array.ndim)])
            )

    def _with_batch(self, sizes: ir.Value, entry: int, factor: int, rank: int | None = None) -> ir.Value:
        """`sizes`, with one entry replaced by a multiple of the batch size."""
        if self.size is None:
            self.size = self._node(
                "Gather", [self._node("Shape", [self._input]), self._constant(np.zeros(1))]
            )
        chosen = np.arange(rank or len(self._trace.old[sizes])) == entry
        others = self._node("Mul", [sizes, self._constant(~chosen)])
        return self._node("Add", [others, self._node("Mul", [self.size, self._constant(chosen * factor)])])

    def _constant(self, integers: Array) -> ir.Value:
        value = add_constant(self._graph, self._names.fresh("batch_sizes"), integers.astype(np.int64))
        self._trace.new[value] = integers.astype(np.int64)
        return value

    def _node(self, op: str, inputs: Sequence[ir.Value], **attributes: int) -> ir.Value:
        result = ir.Value(name=self._names.fresh(f"batch_{op.lower()}"))
        self._pending.append(ir.node(op, inputs, attributes, outputs=[result], name=result.name))
        return result

    def _insert_pending(self, reader: ir.Node) -> None:
        for node in self._pending:
            self._graph.insert_before(reader, node)
            self._trace.new |= self._trace.runner(node)(self._trace.new)
        self.added += self._pending
        self._pending = []


def _axis_by_label(node: ir.Node, leader: ir.Value, axis: int, position: int) -> int | None:
    """The axis of an Einsum's operand that has the same letter, or -1. None where axes go by broadcasting."""
    equation = node.attributes.get_string("equation", "") if op_of(node) == "Einsum" else ""
    if not equation or "." in equation:
        return None
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    return terms[position].find(terms[node.inputs.index(leader)][axis])
