"""Edits that change where a model begins and ends."""

import logging
from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common as passes

from camshaft.core.errors import OptionError
from camshaft.core.phrases import first_few
from camshaft.graph.cutting import cut_out, drop_unused_functions, upstream
from camshaft.graph.loading import ModelSource
from camshaft.graph.weights import DATA_FILES
from camshaft.surgery.files import editable
from camshaft.surgery.lookup import Names, find_among, find_tensors, require_fitting
from camshaft.surgery.shapes import Shapes

log = logging.getLogger(__name__)


def extract(
    model: ModelSource,
    *,
    inputs: Names = (),
    outputs: Names = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> ir.Model:
    """The part of a model between some of its tensors.

    Args:
        model: The whole.
        inputs: Where the part begins. Those of the model's own inputs that it still needs stay.
        outputs: Where it ends. By default, at the model's outputs.
        shapes: Shapes for the part's inputs, where their own are dynamic or unknown.
    """
    whole = editable(model)
    cuts, ends = find_tensors(whole, inputs), find_tensors(whole, outputs) or list(whole.graph.outputs)
    nodes, starts = upstream(ends, cuts)
    if idle := [value.name for value in cuts if value not in starts]:
        raise OptionError(
            f"The outputs do not depend on {first_few(map(repr, idle))}, except through the other inputs."
            if len(cuts) > 1
            else f"The outputs do not depend on {idle[0]!r}.",
            "Name inputs that come before the outputs.",
        )
    if not nodes:
        raise OptionError("There is no node between these inputs and outputs.", "Name later outputs.")
    kept = [value for value in whole.graph.inputs if value in starts and value not in cuts]
    if cuts and kept:
        log.warning(
            "The part also needs the model's %s. If it reads only their sizes, set the batch and fold first.",
            first_few(repr(value.name) for value in kept),
        )
    known = Shapes(whole)
    for value in (*cuts, *ends):
        known.declare(value)
    for name, shape in (shapes or {}).items():
        for value in find_among([*cuts, *kept], name, "new input"):
            require_fitting(value, shape)
            value.shape = ir.Shape(shape)
    part = cut_out(whole, ends, cuts)
    order = [value.name for value in (*cuts, *kept)]
    ordered = sorted(part.graph.inputs, key=lambda value: order.index(value.name))
    part.graph.inputs.clear()
    part.graph.inputs.extend(ordered)
    part.meta[DATA_FILES] = whole.meta.get(DATA_FILES, {})
    return part


def add_outputs(model: ModelSource, names: Names) -> ir.Model:
    """The model with these tensors as further outputs, after its own."""
    edited = editable(model)
    added, known = find_tensors(edited, names), Shapes(edited)
    for value in added:
        if not value.is_graph_output():
            known.declare(value)
            edited.graph.outputs.append(value)
    return edited


def drop_outputs(model: ModelSource, names: Names) -> ir.Model:
    """The model without these outputs, and without what only they need. Its inputs all stay."""
    edited = editable(model)
    dropped = find_among(edited.graph.outputs, names, "output")
    kept = [value for value in edited.graph.outputs if value not in dropped]
    if not kept:
        raise OptionError("The model would have no outputs left.", "Add another output first.")
    edited.graph.outputs.clear()
    edited.graph.outputs.extend(kept)
    passes.RemoveUnusedNodesPass()(edited)
    drop_unused_functions(edited)
    return edited
