"""A second opinion where a close call may explain a difference: the reference follows the engine's picks.

Those are a TopK's indices, and a comparison's results, such as an attention mask made by a threshold.
An engine does not show its picks, so a twin is built that has them as further outputs. They are held
to the reference's scores, and all that comes after them to the usual tolerance.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping

import onnx_ir as ir

from camshaft.builder.check.cases import Case
from camshaft.builder.check.comparison import Judge, Verdict
from camshaft.builder.check.decisions import Comparison, kind_of
from camshaft.builder.check.lineage import decides_on_data
from camshaft.builder.check.reference import Reference, Refusal
from camshaft.core.dtypes import Array
from camshaft.engine.contents import Contents
from camshaft.graph.cleaning import flattened
from camshaft.graph.editing import Names, fed_values, op_of
from camshaft.graph.packing import unpack
from camshaft.runtime.runner import Runner

log = logging.getLogger(__name__)

Verdicts = dict[str, Verdict]


class PickFollower:
    def __init__(self, original: ir.Model, contents: Contents, start: Callable[[ir.Model], Runner]) -> None:
        """`start` builds a portable graph as the engine's was, and gives a runner that its caller closes."""
        self._original, self._contents, self._start = original, contents, start

    def reconsider(self, case: Case, judge: Judge, outputs: Mapping[str, Array], first: Verdicts) -> Verdicts:
        """Better verdicts on `outputs` than the `first`, or else those."""
        disputed = (judge.lineages[name] for name, verdict in first.items() if verdict.fault or verdict.doubt)
        by_top_k = any(op_of(node) == "TopK" for lineage in disputed for node in lineage.decisions)
        # A lineage forgets a comparison at the next product, which may not blur it enough.
        if not (by_top_k or (_has_fault(first) and _comparisons(flattened(self._original)))):
            return first
        try:
            twin, reference, links = self._prepared
            shown = twin.run(case.inputs, case.profile, case.sizes)
            expected = reference.run(case.inputs | {link.given: shown[link.shown] for link in links})
        except Refusal:
            return first
        picks = {link.own: shown[link.shown] for link in links}
        follower = dataclasses.replace(judge, expected=expected, lineages=reference.lineages)
        second = follower.judge({**picks, **outputs})
        if not _has_fault(second):
            return second
        # If the twin is right, it may only have picked otherwise than the engine.
        twin_is_wrong = _has_fault(follower.judge({**picks, **shown}))
        return second if twin_is_wrong and not _has_fault(first) else first

    @functools.cached_property
    def _prepared(self) -> tuple[Runner, Reference, list["_Link"]]:
        log.info("The engine may have decided a close call otherwise, so the check follows its picks.")
        twin = unpack(self._contents.portable, self._contents.portable_weights)
        led = flattened(self._original)
        names, in_twin, links = Names.of_values(led), _picks_by_node(twin), []
        for node, own in _picks_by_node(led).items():
            if (shown := in_twin.get(node)) is None:
                continue
            dtype = ir.DataType.INT64 if op_of(own.producer()) == "TopK" else ir.DataType.BOOL
            given = ir.Value(name=names.fresh(f"{own.name}_given"), type=ir.TensorType(dtype))
            led.graph.inputs.append(given)
            for reader, position in own.uses():
                reader.replace_input_with(position, given)
            for graph, value in ((led.graph, own), (twin.graph, shown)):
                if not value.is_graph_output():
                    value.type = given.type
                    graph.outputs.append(value)
            links.append(_Link(str(shown.name), str(given.name), str(own.name)))
        return self._start(twin), Reference(led), links


@dataclasses.dataclass(frozen=True)
class _Link:
    """The names of one node's picks."""

    shown: str
    """The twin's output."""
    given: str
    """The reference's input, which its later nodes read."""
    own: str
    """The reference's output: what it would have picked."""


def _picks_by_node(model: ir.Model) -> dict[str | None, ir.Value]:
    pickers = [node for node in model.graph if op_of(node) == "TopK"]
    return {node.name: node.outputs[-1] for node in (*pickers, *_comparisons(model))}


def _comparisons(model: ir.Model) -> list[ir.Node]:
    fed = fed_values(model)
    return [node for node in model.graph if kind_of(node) is Comparison and decides_on_data(node, fed)]


def _has_fault(verdicts: Verdicts) -> bool:
    return any(verdict.fault for verdict in verdicts.values())
