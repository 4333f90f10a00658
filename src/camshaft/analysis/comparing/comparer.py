"""Compares an engine with a model or another engine: its outputs, its stored tensors and its kernels."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from camshaft.analysis.comparing.boxes import Boxes, overlap, overlaps_of_outputs, summed
from camshaft.analysis.comparing.capture import Capture, capture, open_runner
from camshaft.analysis.comparing.counterparts import counterpart_of
from camshaft.analysis.comparing.findings import Blame, Findings, Judgement, Kernel, Overlap, Status, Tensor
from camshaft.analysis.comparing.kernels import KernelJudge, hidden_writers
from camshaft.analysis.comparing.measures import count_invalid, relative_error
from camshaft.analysis.comparing.replay import Replay
from camshaft.analysis.comparing.standard import Standard, output_tolerance
from camshaft.analysis.comparing.twin import Twin
from camshaft.builder.check.cases import Case
from camshaft.builder.check.comparison import Judge
from camshaft.builder.check.picks import PickFollower
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Plan
from camshaft.graph.editing import fed_values
from camshaft.graph.packing import unpack
from camshaft.precision.modes import find_precision

Detect = Callable[[Mapping[str, Array]], list[Boxes]]
"""From a batch's outputs to the objects in each of its images."""


@dataclass(frozen=True)
class Batch:
    case: Case
    detect: Detect | None = None


@dataclass(frozen=True)
class Tolerances:
    """None for what suits the engine's precision."""

    outputs: float | None = None
    kernels: float | None = None


@dataclass(frozen=True)
class Comparison:
    """The findings on one batch, with all that they were drawn from."""

    findings: Findings
    case: Case
    run: Capture


class Comparer:
    def __init__(
        self, engine: Contents, reference: ir.Model | Contents, device: str, tolerances: Tolerances
    ) -> None:
        self.engine, self.device = engine, device
        self.replay = Replay(unpack(engine.portable, engine.portable_weights))
        engines = [engine, reference] if isinstance(reference, Contents) else [engine]
        usual = max(map(output_tolerance, engines))
        self.output_tolerance = usual if tolerances.outputs is None else tolerances.outputs
        self.kernel_tolerance = tolerances.kernels
        allows_tf32 = find_precision(engine.precision).allows_tf32
        self._kernels = KernelJudge(self.replay, allows_tf32, tolerances.kernels)
        with contextlib.ExitStack() as opened:
            self.standard = opened.enter_context(contextlib.closing(Standard(reference, engine, device)))
            self._runner = opened.enter_context(contextlib.closing(open_runner(engine, device)))
            self._resources = opened.pop_all()

    def close(self) -> None:
        self._resources.close()

    def compare(self, batches: Iterable[Batch]) -> Comparison:
        """The worst batch's comparison."""
        worst, boxes, count = None, list[Overlap](), 0
        for count, batch in enumerate(batches, 1):
            comparison = self._compare_one(batch, count - 1)
            boxes += comparison.findings.boxes
            if worst is None or _badness(comparison.findings) > _badness(worst.findings):
                worst = comparison
        if worst is None:
            raise InputError("There are no inputs to compare on.", "Check their paths.")
        findings = dataclasses.replace(worst.findings, boxes=summed(boxes), batches=count)
        return dataclasses.replace(worst, findings=findings)

    def _compare_one(self, batch: Batch, number: int) -> Comparison:
        case = batch.case
        expected, theirs = self.standard.run(case)
        run = capture(self.engine, self._runner, case)
        tensors = list(self._measured(case, run, theirs))
        invalid = [tensor.name for tensor in tensors if tensor.is_invalid]
        if run.plan is not None:
            own = self._kernels.judge(case, run, invalid)
            tensors = [dataclasses.replace(tensor, own=own[tensor.name]) for tensor in tensors]
        outputs, blame = self._judge_outputs(case, run, expected), _first_blame(run.plan, tensors)
        drifted = (t.name for t in tensors if (t.error or 0) > self.output_tolerance)
        findings = Findings(
            passed=blame is None and all(output.status is not Status.WRONG for output in outputs.values()),
            device=self.device,
            precision=self.engine.precision,
            inputs=case.origin,
            shapes=case.shapes,
            outputs=outputs,
            boxes=_overlaps(batch, run.outputs, {name: expected[name] for name in run.outputs}),
            first_wrong_kernel=blame,
            first_invalid_tensor=next(iter(invalid), None),
            first_drifted_tensor=next(drifted, None),
            kernels=() if run.plan is None else tuple(_kernels_of(run.plan, case.sizes)),
            tensors=tuple(tensors),
            batch=number,
        )
        return Comparison(findings, case, run)

    def _measured(self, case: Case, run: Capture, theirs: Mapping[str, Array]) -> Iterator[Tensor]:
        """Each stored tensor beside the reference's. `theirs` are those that it has shown already."""
        ours = run.stored if run.plan is not None else self._tensors_on_cpu(case, run)
        counterparts = {name: counterpart_of(self.replay.values[name], self.standard.values) for name in ours}
        expected = self.standard.tensors({c.name for c in counterparts.values() if c}, case, theirs)
        for name, array in ours.items():
            counterpart, error, allowed = counterparts[name], None, (0, math.inf)
            if counterpart is not None and counterpart.name in expected:
                error = relative_error(counterpart.restore(array), expected[counterpart.name])
                allowed = count_invalid(expected[counterpart.name])
            nans, infinities = count_invalid(array)
            is_invalid = nans > allowed[0] or infinities > allowed[1]
            launch = run.launches.get(name)
            yield Tensor(
                name, array.dtype.name, array.shape, launch, error, None, nans, infinities, is_invalid
            )

    def _tensors_on_cpu(self, case: Case, run: Capture) -> dict[str, Array]:
        """The CPU has no plan, so its tensors are all the floats that the data flows through."""
        fed = fed_values(self.replay.model)
        names = [
            name
            for name, value in self.replay.values.items()
            if value in fed and value.producer() and isinstance(value.type, ir.TensorType)
            if value.type.dtype.is_floating_point() and name in self.standard.values
        ]
        return self.replay.completed(names, case.inputs)

    def _judge_outputs(self, case: Case, run: Capture, expected: Mapping[str, Array]) -> dict[str, Judgement]:
        lineages = {name: self.standard.lineages[name] for name in run.outputs}
        judge = Judge(expected, lineages, self.output_tolerance, case.batch)
        verdicts = judge.judge(run.outputs)
        if self.standard.is_model:
            known = run.stored | run.outputs
            follower = PickFollower(
                self.standard.model, self.engine, lambda model: Twin(model, self.engine, self.device, known)
            )
            verdicts = follower.reconsider(case, judge, run.outputs, verdicts)
        # The follower judges the picks too, and those count against the outputs that rest on them.
        picks = ((name, verdict.fault) for name, verdict in verdicts.items() if name not in lineages)
        bad_pick = next((f"rests on {name!r}, which {fault}" for name, fault in picks if fault), None)
        return {
            name: Judgement.of(
                dataclasses.replace(verdicts[name], fault=verdicts[name].fault or bad_pick),
                relative_error(array, expected[name]),
                self.output_tolerance,
            )
            for name, array in run.outputs.items()
        }


def _overlaps(batch: Batch, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> tuple[Overlap, ...]:
    if batch.detect is None:
        return tuple(overlaps_of_outputs(ours, theirs))
    return (overlap("detections", batch.detect(ours), batch.detect(theirs)),)


def _first_blame(plan: Plan | None, tensors: Iterable[Tensor]) -> Blame | None:
    for tensor in tensors:
        if plan and tensor.kernel is not None and tensor.own and tensor.own.status is Status.WRONG:
            return Blame(
                tensor.kernel, tensor.name, str(tensor.own.reason), hidden_writers(plan, tensor.kernel)
            )
    return None


def _kernels_of(plan: Plan, sizes: Sizes) -> Iterator[Kernel]:
    for index, launch in enumerate(plan.launches):
        variant = launch.variant_at(sizes)
        yield Kernel(index, plan.programs[variant.program].name, launch.kind, variant.tactic, launch.nodes)


def _badness(findings: Findings) -> tuple[bool, bool, bool, float]:
    outputs = findings.outputs.values()
    return (
        findings.first_wrong_kernel is not None,
        not findings.passed,
        any(output.status is Status.UNDECIDED for output in outputs),
        max(output.error or 0 for output in outputs),
    )
