"""Cuts a failing engine's graph down to the fewest nodes that, built afresh, still fail."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from camshaft.analysis.comparing.comparer import Batch, Comparer, Comparison, Tolerances
from camshaft.analysis.comparing.counterparts import counterpart_of
from camshaft.analysis.comparing.excerpts import Excerpt, Excerpts
from camshaft.builder.check.cases import given_cases
from camshaft.builder.check.reference import Refusal
from camshaft.builder.options import BuildOptions
from camshaft.builder.pipeline import build_engine
from camshaft.core import progress
from camshaft.core.errors import Error, UnsupportedError
from camshaft.graph.cutting import upstream
from camshaft.graph.editing import all_values
from camshaft.graph.loading import load_model
from camshaft.precision.modes import find_precision
from camshaft.runtime.devices import CPU, EMULATOR

log = logging.getLogger(__name__)

T = TypeVar("T")
_MOST_BUILDS = 80
_HALVES = {ir.DataType.BFLOAT16: "bf16", ir.DataType.FLOAT16: "fp16"}


@dataclass(frozen=True)
class Reduction:
    excerpt: Excerpt
    precision: str
    tolerances: Tolerances
    """To build it in, and to compare it with."""
    still_fails: bool
    """If not, even a fresh build of the whole graph passes, and this is what the failing kernel computes."""
    builds: int


def reduce(comparer: Comparer, failure: Comparison) -> Reduction:
    return _Reducer(comparer, failure).reduce()


def fewest(items: Sequence[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Delta debugging: drops ever smaller runs of `items`, until no single one can go."""
    kept, size = list(items), len(items)
    while len(kept) > 1:
        size, start, before = -(-min(size, len(kept)) // 2), 0, len(kept)
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            if rest and fails(rest):
                kept = rest
            else:
                start += size
        if size == 1 and len(kept) == before:
            break
    return kept


class _Reducer:
    """A wrong kernel is sought in the engine's own graph, and a loss of accuracy in the model's."""

    def __init__(self, comparer: Comparer, failure: Comparison) -> None:
        self._comparer, self._findings = comparer, failure.findings
        self._blame = failure.findings.first_wrong_kernel
        if self._blame is None:
            _require_reducible(comparer)
        self._replay = comparer.replay if self._blame else comparer.standard.replay
        known = failure.case.inputs | (failure.run.stored if self._blame else {})
        self._excerpts = Excerpts(self._replay, known, comparer.engine.profiles[failure.case.profile])
        outputs = None if self._blame else comparer.output_tolerance
        self._tolerances = Tolerances(outputs, comparer.kernel_tolerance)
        self._tried: dict[tuple[frozenset[ir.Node], bool], bool] = {}

    def reduce(self) -> Reduction:
        starts = [self._excerpts.in_order(nodes) for nodes in self._widening_starts()]
        for nodes in filter(None, starts):
            # Some faults show only in kernels that take their sizes as arguments.
            for dynamic in (False, True)[: 1 + self._excerpts.may_be_dynamic]:
                if self._fails(nodes, dynamic):
                    kept = fewest(nodes, functools.partial(self._fails, dynamic=dynamic))
                    return self._result(kept, dynamic, still_fails=True)
        return self._result(next(filter(None, starts)), False, still_fails=False)

    def _result(self, nodes: list[ir.Node], dynamic: bool, *, still_fails: bool) -> Reduction:
        if len(self._tried) >= _MOST_BUILDS:
            log.warning("The search stopped after %d builds, so a smaller graph may fail too.", _MOST_BUILDS)
        excerpt = self._excerpts.of(nodes, dynamic)
        return Reduction(
            excerpt, self._precision_for(excerpt), self._tolerances, still_fails, len(self._tried)
        )

    def _widening_starts(self) -> Iterator[set[ir.Node]]:
        """The kernel's nodes; those and their neighbours, which decide its layouts; then everything."""
        findings = self._findings
        lost = findings.first_invalid_tensor or findings.first_drifted_tensor
        if suspect := self._blame.tensor if self._blame else lost:
            kernels = {tensor.name: tensor.kernel for tensor in findings.tensors}
            siblings = [
                name for name, kernel in kernels.items() if kernel is not None and kernel == kernels[suspect]
            ]
            shown, results = self._values_of(list(kernels)), self._values_of([suspect, *siblings])
            nodes, operands = upstream(results, shown - results)
            yield nodes
            before, _ = upstream(results, shown - results - set(operands))
            yield before | {reader for value in results for reader in value.consumers()}
        yield set(self._replay.model.graph)

    def _values_of(self, names: Sequence[str]) -> set[ir.Value]:
        """In the graph that is being cut."""
        ours, theirs = self._comparer.replay.values, self._replay.values
        found = (counterpart_of(ours[name], theirs) for name in names)
        return {theirs[counterpart.name] for counterpart in found if counterpart}

    def _fails(self, nodes: list[ir.Node], dynamic: bool) -> bool:
        key = frozenset(nodes), dynamic
        if key not in self._tried and len(self._tried) < _MOST_BUILDS:
            try:
                with _quietly():
                    self._tried[key] = self._fails_when_built(self._excerpts.of(nodes, dynamic))
                outcome = "fails" if self._tried[key] else "passes"
            except (Error, Refusal) as error:
                log.debug("%s", error)
                self._tried[key], outcome = False, "cannot be built alone"
            log.info("Reducing: a graph of %d node%s %s.", len(nodes), "s" * (len(nodes) > 1), outcome)
        return self._tried.get(key, False)

    def _fails_when_built(self, excerpt: Excerpt) -> bool:
        """Exactly as `camshaft build --no-check` and `camshaft compare` would find."""
        device, model = self._comparer.device, load_model(ir.to_proto(excerpt.model))
        options = BuildOptions(
            precision=self._precision_for(excerpt),
            shapes=excerpt.shapes,
            device=CPU if device == EMULATOR else device,
            check=False,
        )
        engine = build_engine(model, options)
        with contextlib.closing(Comparer(engine, model, device, self._tolerances)) as comparer:
            findings = comparer.compare(map(Batch, given_cases(engine, excerpt.inputs))).findings
        return findings.first_wrong_kernel is not None if self._blame else not findings.passed

    def _precision_for(self, excerpt: Excerpt) -> str:
        """The engine's own graph spells its types, so this need only leave them as they are."""
        precision = self._comparer.engine.precision
        if self._blame is None:
            return precision
        dtypes = {value.dtype for value in all_values(excerpt.model)}
        halves = (name for dtype, name in _HALVES.items() if dtype in dtypes)
        return next(halves, "tf32" if find_precision(precision).allows_tf32 else "fp32")


def _require_reducible(comparer: Comparer) -> None:
    if not comparer.standard.is_model:
        raise UnsupportedError(
            "No kernel of the first engine is wrong, so there is no graph of its own to reduce.",
            "Compare each engine with the ONNX model.",
        )
    if find_precision(comparer.engine.precision).bytes is not None:
        raise UnsupportedError(
            "No kernel is wrong, and a smaller graph would not have this engine's calibration.",
            "Build with --max-accuracy-drop, which finds the layers that lose the most.",
        )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Without the logs and the progress of each small build, unless details were asked for."""
    logger = logging.getLogger("camshaft")
    level = logger.level
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.ERROR)
    try:
        with progress.shown_by(lambda title, total: contextlib.nullcontext(lambda steps: None)):
            yield
    finally:
        logger.setLevel(level)
