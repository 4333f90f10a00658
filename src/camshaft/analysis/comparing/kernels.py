"""Judges each kernel alone: ONNX Runtime computes its nodes from the very operands that it read.

So neither the rounding of earlier layers nor an earlier close call can count against a kernel, and a
fault does not spread to the kernels after it.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from camshaft.analysis.comparing.capture import Capture
from camshaft.analysis.comparing.findings import Judgement, Status
from camshaft.analysis.comparing.measures import peak_error, relative_error
from camshaft.analysis.comparing.replay import Replay, Segment
from camshaft.builder.check.cases import Case
from camshaft.builder.check.comparison import Judge, Verdict
from camshaft.builder.check.distance import is_float
from camshaft.builder.check.reference import Refusal
from camshaft.builder.check.tolerances import TOLERANCES
from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.kernel import Access
from camshaft.core.dtypes import Array
from camshaft.core.progress import stage
from camshaft.engine.plan import Plan
from camshaft.graph.editing import operands

_LAST_BITS = {ir.DataType.FLOAT: 2.0**-21, ir.DataType.FLOAT16: 2.0**-10, ir.DataType.BFLOAT16: 2.0**-7}
"""FP32 has a few, since a sum in another order rounds more than once."""
_TOLERANCES = {ir.DataType.FLOAT: TOLERANCES["fp32"], ir.DataType.FLOAT16: 4e-3, ir.DataType.BFLOAT16: 3e-2}
"""For the half types, about four times the last bit."""
_TIPPED_ROUNDING = 2e-2
_TIPPED_FP8 = 5e-2
"""Where a kernel rounds to 8 bits, a few values honestly land on the next step."""
_BYTE_RANGE = 255.0
_TIPPED_BYTES = 0.4 / _BYTE_RANGE
"""One value in six may be a step away. Truncating in place of rounding would move one in two."""
_PEAK_TOLERANCES = 8
"""An average would hide a few wild values, such as a tile's edge."""
_SENSITIVITY_MARGIN = 2


class KernelJudge:
    def __init__(self, replay: Replay, allows_tf32: bool, tolerance: float | None) -> None:
        """Without a `tolerance`, each kernel's follows from the narrowest type that it uses."""
        self._replay, self._allows_tf32, self._tolerance = replay, allows_tf32, tolerance
        self._quantised = _quantised_values(replay.model)

    def judge(self, case: Case, run: Capture, invalid: Collection[str]) -> dict[str, Judgement]:
        """By stored tensor. `invalid` names those with NaN or infinity that should have none."""
        results = defaultdict(list)
        for name in run.stored:
            results[run.launches[name]].append(name)
        known, judgements = case.inputs | run.stored, dict[str, Judgement]()
        with stage("Judging each kernel", len(results)) as advance:
            for names in results.values():
                judgements |= self._judge_launch(names, known, case.batch, invalid)
                advance(1)
        return judgements

    def _judge_launch(
        self, names: Sequence[str], known: Mapping[str, Array], batch: int, invalid: Collection[str]
    ) -> dict[str, Judgement]:
        try:
            segment = self._replay.segment(names, known)
            expected = self._as_numbers(segment.run(known))
        except Refusal as refusal:
            reason = f"cannot be computed by ONNX Runtime from its kernel's operands: {refusal}"
            return dict.fromkeys(names, Judgement(Status.UNDECIDED, None, self._tolerance or 0.0, reason))
        actual = self._as_numbers({name: known[name] for name in names})
        judgements = {name: self._judge_value(name, segment, actual, expected, batch) for name in names}
        for name in [name for name in names if judgements[name].status is Status.WRONG]:
            excuse = None
            if spoilt := next((operand for operand in segment.inputs if operand in invalid), None):
                excuse = f"comes from {spoilt!r}, which has NaN or infinity"
            elif self._tolerance is None:
                excuse = self._too_sensitive(name, segment, known, expected[name])
            if excuse:
                judgements[name] = dataclasses.replace(
                    judgements[name], status=Status.UNDECIDED, reason=excuse
                )
        return judgements

    def _judge_value(
        self,
        name: str,
        segment: Segment,
        actual: Mapping[str, Array],
        expected: Mapping[str, Array],
        batch: int,
    ) -> Judgement:
        tolerance, scale = self._tolerance_of(name, segment), self._least_scale(name)
        ours, theirs, lineage = actual[name], expected[name], segment.lineages[name]
        # Outputs that list the same picked rows are judged together.
        related = segment.lineages if lineage.pickers else {name: lineage}
        verdict = Judge(expected, related, tolerance, batch, {name: scale}).judge(actual)[name]
        is_smooth = is_float(theirs) and not (verdict.fault or verdict.doubt or lineage.decisions)
        if is_smooth and (peak := peak_error(ours, theirs, scale)) > _PEAK_TOLERANCES * tolerance:
            verdict = Verdict(fault=f"has a value that is off by {peak:.2g} of its range")
        distance = relative_error(ours, theirs, scale) if verdict.fault or verdict.doubt else None
        return Judgement.of(verdict, distance, tolerance)

    def _too_sensitive(
        self, name: str, segment: Segment, known: Mapping[str, Array], expected: Array
    ) -> str | None:
        """An excuse, if a change in the operands' last bits moves the reference as far as the kernel is."""
        actual, random = known[name], np.random.default_rng(0)
        if actual.shape != expected.shape or not is_float(expected):
            return None
        if (np.isfinite(actual) != np.isfinite(expected)).any():
            return None
        nudged = {
            operand: _nudged(known[operand], _LAST_BITS[self._narrowest(segment)], random)
            for operand in segment.inputs
        }
        try:
            moved = self._as_numbers(segment.run(nudged))[name]
        except Refusal:
            return None
        actual = actual.astype(expected.dtype)
        is_as_far = moved.shape == expected.shape and all(
            (measure(actual, expected) or 0) <= _SENSITIVITY_MARGIN * (measure(moved, expected) or 0)
            for measure in (relative_error, peak_error)
        )
        return "differs, but no more than the last bits of its operands can make it" if is_as_far else None

    def _narrowest(self, segment: Segment) -> ir.DataType:
        """TF32 has the bits of FP16."""
        widest = ir.DataType.FLOAT16 if self._allows_tf32 else ir.DataType.FLOAT
        return max(
            [widest, *(dtype for dtype in _LAST_BITS if dtype in segment.dtypes)], key=_LAST_BITS.__getitem__
        )

    def _tolerance_of(self, name: str, segment: Segment) -> float:
        if self._tolerance is not None:
            return self._tolerance
        if name in self._quantised:
            return _TIPPED_BYTES
        tolerance = _TOLERANCES[self._narrowest(segment)]
        if any(map(_quantises, segment.operators)):
            return max(
                tolerance, _TIPPED_FP8 if ir.DataType.FLOAT8E4M3FN in segment.dtypes else _TIPPED_ROUNDING
            )
        return tolerance

    def _least_scale(self, name: str) -> float:
        return _BYTE_RANGE if name in self._quantised else 0.0

    def _as_numbers(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Other integers must be equal, but quantised ones stand for real numbers."""
        return {n: array.astype(np.float32) if n in self._quantised else array for n, array in arrays.items()}


def hidden_writers(plan: Plan, launch: int) -> tuple[int, ...]:
    """The earlier launches whose results reach this one's without being values of the model on the way."""
    shown = {(value.launch, value.buffer) for value in plan.values}
    written = [_written_by(plan, number) for number in range(launch + 1)]
    found, reached = [], set(plan.launches[launch].buffers)
    for number in reversed(range(launch)):
        if any((number, buffer) not in shown for buffer in written[number] & reached):
            found.append(number)
            reached.update(plan.launches[number].buffers)
    return tuple(reversed(found))


def _written_by(plan: Plan, number: int) -> set[int]:
    launch = plan.launches[number]
    slots = definition_of(plan.programs[launch.variants[0].program]).kernel.slots
    return {buffer for buffer, slot in zip(launch.buffers, slots, strict=True) if slot.access is Access.WRITE}


def _nudged(array: Array, share: float, random: np.random.Generator) -> Array:
    if not is_float(array) or array.itemsize == 1:
        return array
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        moved = wide * (1 + share * random.choice((-1, 1), array.shape))
        # Whole numbers tend to be masks and indices, which nothing has rounded.
        return np.where(wide == np.rint(wide), wide, moved).astype(array.dtype)


def _quantises(operator: str) -> bool:
    name = operator.rpartition(".")[2]
    return name.endswith("QuantizeLinear") or name.startswith(("QLinear", "QGemm"))


def _quantised_values(model: ir.Model) -> set[str]:
    found: set[str] = set()
    for node in model.graph:
        if _quantises(node.op_type) or any(value.name in found for value in operands(node)):
            found.update(str(v.name) for v in node.outputs if _may_be_bytes(v, _quantises(node.op_type)))
    return found


def _may_be_bytes(value: ir.Value, if_untyped: bool) -> bool:
    return if_untyped if value.dtype is None else value.dtype in (ir.DataType.INT8, ir.DataType.UINT8)
