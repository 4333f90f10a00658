"""`set_batch`: repairs a model for any batch, proves the repair on samples, and declares the new size."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from camshaft.builder.check.comparison import Judge
from camshaft.builder.check.reference import Reference, Refusal
from camshaft.builder.check.tolerances import tolerance_of_graph
from camshaft.builder.samples import generate_inputs
from camshaft.core.dtypes import Array
from camshaft.core.errors import CheckError, ModelError, OptionError
from camshaft.core.phrases import first_few
from camshaft.graph.constant_folding import fold_constants
from camshaft.graph.editing import Names as FreshNames
from camshaft.graph.editing import add_constant, fed_values, name_nodes
from camshaft.graph.loading import ModelSource
from camshaft.graph.signature import inputs_of
from camshaft.surgery.batch.places import Place, doubled_axis
from camshaft.surgery.batch.repairs import Repairer
from camshaft.surgery.batch.tracing import Trace
from camshaft.surgery.files import editable, with_standard_operators
from camshaft.surgery.lookup import Names, find_among

log = logging.getLogger(__name__)

Feed = dict[str, Array]

_USUAL_SIZE = 64
"""For a dynamic axis that was given none."""


def set_batch(
    model: ModelSource,
    size: int | str,
    *,
    inputs: Names = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    check: bool = True,
) -> ir.Model:
    """The model with another batch size, or with a dynamic one.

    Args:
        model: It is run on the CPU, at its own batch and at twice that.
        size: A number, or a name for the axis to make it dynamic.
        inputs: Those whose first axis is the batch. By default, all that agree with the first in it.
        shapes: For those runs, the shapes of inputs that have other dynamic axes.
        check: Whether each sample must give the results that the model gave it before.
    """
    if (
        isinstance(size, bool)
        or not isinstance(size, int | str)
        or not size
        or (isinstance(size, int) and size < 0)
    ):
        raise OptionError(
            f"The batch cannot be {size!r}.", "Give a number from 1, or a name such as `batch`."
        )
    edited = editable(model)
    passes.InlinePass()(edited)
    name_nodes(edited)
    batched = _batched_inputs(edited, inputs)
    declared = _first_axis(batched[0])
    batch = declared if isinstance(declared, int) else 1
    halves, doubled = _samples(edited, batched, batch, shapes or {})
    reference = _open(edited)

    places = None if isinstance(declared, int) else _places_if_free(edited, reference, halves[0], doubled)
    if places is None:
        given = (
            {value: feed[str(value.name)] for value in edited.graph.inputs} for feed in (halves[0], doubled)
        )
        trace = Trace(edited, batch, *given)
        (repairer := Repairer(trace, batched[0])).repair()
        if check:
            _check(trace, reference, halves)
        _finish(edited, repairer, size)
        places = trace.places
    for value in batched:
        value.shape = _resized(value, 0, size)
    for value in edited.graph.outputs:
        if value not in batched:
            _declare_output(value, places.get(value), declared, size)
    return edited


def _first_axis(value: ir.Value) -> int | ir.SymbolicDim | None:
    return value.shape[0] if value.shape is not None and len(value.shape) else None


def _batched_inputs(model: ir.Model, names: Names) -> list[ir.Value]:
    named = find_among(model.graph.inputs, names, "input")
    candidates = named or [value for value in model.graph.inputs if _first_axis(value) is not None]
    if not candidates or any(_first_axis(value) is None for value in candidates):
        subject = first_few(repr(value.name) for value in named if _first_axis(value) is None) or "The model"
        raise ModelError(
            f"{subject} has no declared axis to be the batch.",
            "Name inputs that have a shape, or export the model again with its inputs' shapes.",
        )
    sizes = {value: n if isinstance(n := _first_axis(value), int) else "dynamic" for value in candidates}
    batched = [value for value in candidates if sizes[value] == sizes[candidates[0]]]
    if named and batched != named:
        found = ", ".join(f"{value.name!r} has {sizes[value]}" for value in named)
        raise OptionError(
            f"These inputs differ in their first axis: {found}.", "Name those that have the batch."
        )
    if others := [repr(value.name) for value in candidates if value not in batched]:
        log.info("The first axis of %s is not the batch, and stays.", first_few(others))
    return batched


def _samples(
    model: ir.Model, batched: Sequence[ir.Value], batch: int, given: Mapping[str, Sequence[int]]
) -> tuple[list[Feed], Feed]:
    """Two different batches, and one that joins them."""
    find_among(model.graph.inputs, list(given), "input")
    infos, names, shapes = inputs_of(model), [str(value.name) for value in batched], {}
    for info in infos:
        shape = given.get(info.name, [n if isinstance(n, int) else _USUAL_SIZE for n in info.shape or ()])
        shapes[info.name] = (batch, *shape[1:]) if info.name in names else tuple(shape)
    first, second = (generate_inputs(infos, shapes, seed) for seed in range(2))
    doubled = first | {name: np.concatenate([first[name], second[name]]) for name in names}
    return [first, first | {name: second[name] for name in names}], doubled


def _open(model: ir.Model) -> Reference:
    try:
        return Reference(with_standard_operators(model))
    except Refusal as refusal:
        raise ModelError(
            f"Changing the batch takes a run of the model, which ONNX Runtime cannot load: {refusal}.",
            "Export it again with the batch that you need.",
        ) from refusal


def _places_if_free(
    model: ir.Model, reference: Reference, single: Feed, doubled: Feed
) -> dict[ir.Value, Place] | None:
    """Where each output has the batch. None if the model only claims to be dynamic."""
    try:
        old, new = reference.run(single), reference.run(doubled)
    except Refusal:
        return None
    shapes = {v: (np.shape(old[str(v.name)]), np.shape(new[str(v.name)])) for v in model.graph.outputs}
    if any(was == now and was[:1] == (1,) for was, now in shapes.values()):
        return None
    axes = {value: doubled_axis(*pair) for value, pair in shapes.items()}
    return {value: Place(axis) for value, axis in axes.items() if axis is not None}


def _check(trace: Trace, reference: Reference, halves: Sequence[Feed]) -> None:
    remedy = "Export it again with a dynamic batch. If it is meant to mix its samples, give --no-check."
    outputs = {str(value.name): value for value in trace.model.graph.outputs}
    batched = {name: value for name, value in outputs.items() if value in trace.places}
    fed = fed_values(trace.model)
    for name, value in outputs.items():
        if name in batched or value not in fed:
            continue
        if np.shape(trace.old[value])[:1] == np.shape(trace.new[value])[:1] == (trace.batch,):
            raise CheckError(f"Output {name!r} keeps its size when the batch grows.", remedy)
        log.warning("Output %r has no batch axis, so it could not be checked.", name)
    tolerance = tolerance_of_graph(trace.model, "fp32", 0.0)
    for which, half in enumerate(halves):
        actual = {name: trace.places[value].half(trace.new[value], which) for name, value in batched.items()}
        lineages = {name: reference.lineages[name] for name in batched}
        for name, verdict in (
            Judge(reference.run(half), lineages, tolerance, trace.batch).judge(actual).items()
        ):
            if verdict.fault:
                raise CheckError(
                    f"In a larger batch, samples get other results: output {name!r} {verdict.fault}.",
                    remedy,
                )


def _finish(model: ir.Model, repairer: Repairer, size: int | str) -> None:
    if repairer.repaired:
        log.info(
            "The old batch size was baked into %s.", first_few(repr(node.name) for node in repairer.repaired)
        )
    if isinstance(size, int) and repairer.size is not None:
        name = FreshNames.of_values(model).fresh("batch_size")
        repairer.size.replace_all_uses_with(add_constant(model.graph, name, np.array([size], np.int64)))
        fold_constants(model, spared=set(model.graph).difference(repairer.added))
    if repairer.repaired:
        passes.RemoveUnusedNodesPass()(model)
        name_nodes(model)


def _declare_output(value: ir.Value, place: Place | None, declared: object, size: int | str) -> None:
    if value.shape is None:
        return
    if not isinstance(declared, int):
        is_named = isinstance(declared, ir.SymbolicDim) and declared.value is not None
        value.shape = ir.Shape([size if is_named and n == declared else n for n in value.shape])
        declared = 1
        if place is None or place.axis >= len(value.shape) or value.shape[place.axis] == size:
            return
    if (
        place is not None
        and place.axis < len(value.shape)
        and isinstance(length := value.shape[place.axis], int)
    ):
        factor = length // declared
        value.shape = _resized(
            value, place.axis, size * factor if isinstance(size, int) or factor == 1 else None
        )


def _resized(value: ir.Value, axis: int, size: int | str | None) -> ir.Shape:
    axes: list[Any] = list(value.shape or ())
    axes[axis] = size
    return ir.Shape(axes)
