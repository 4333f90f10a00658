"""Holds a repaired model to the original: in a doubled batch, each half must get what it got alone."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from camshaft.builder.check.comparison import Judge
from camshaft.builder.check.reference import Reference
from camshaft.builder.check.tolerances import tolerance_of_graph
from camshaft.core.dtypes import Array
from camshaft.core.errors import CheckError
from camshaft.graph.editing import fed_values
from camshaft.surgery.batch.tracing import Trace

log = logging.getLogger(__name__)

_REMEDY = "Export it again with a dynamic batch. If it is meant to mix its samples, give --no-check."


def prove(trace: Trace, original: Reference, halves: Sequence[Mapping[str, Array]]) -> None:
    """Raises `CheckError`."""
    fed = fed_values(trace.model)
    outputs = {str(value.name): value for value in trace.model.graph.outputs}
    batched = {name: value for name, value in outputs.items() if value in trace.places}
    doubts = {name: "has no batch axis" for name, v in outputs.items() if v in fed and name not in batched}
    for name in doubts:
        if np.shape(trace.old[outputs[name]])[:1] == np.shape(trace.new[outputs[name]])[:1] == (trace.batch,):
            raise CheckError(f"Output {name!r} keeps its size when the batch grows.", _REMEDY)
    tolerance = tolerance_of_graph(trace.model, "fp32", 0.0)
    for which, half in enumerate(halves):
        judge = Judge(original.run(half), {n: original.lineages[n] for n in batched}, tolerance, trace.batch)
        actual = {name: trace.places[value].half(trace.new[value], which) for name, value in batched.items()}
        for name, verdict in judge.judge(actual).items():
            if verdict.fault:
                cause = f"In a larger batch, samples get other results: output {name!r} {verdict.fault}."
                raise CheckError(cause, _REMEDY)
            if verdict.doubt:
                doubts[name] = verdict.doubt
    for name, doubt in doubts.items():
        log.warning("Output %r could not be checked: it %s.", name, doubt)
