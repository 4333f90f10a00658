"""Judges one run of an engine against one run of the reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from camshaft.builder.check.decisions import MARGIN, Decision, kind_of
from camshaft.builder.check.distance import by_sample, differences, is_float, rms, scales
from camshaft.builder.check.lineage import Lineage
from camshaft.builder.check.rows import match_rows
from camshaft.core.dtypes import Array
from camshaft.core.shapes import format_shape

_MOST_EXCUSED = 0.25
"""If close calls must excuse more than this share of a sample, the rest proves too little."""


@dataclass(frozen=True)
class Verdict:
    error: float = 0.0
    fault: str | None = None
    """How the output is wrong, as the rest of a sentence that begins with its name."""
    doubt: str | None = None
    """Why it cannot be judged, likewise."""


@dataclass(frozen=True)
class Judge:
    expected: Mapping[str, Array]
    """The reference's outputs, and the tensors that the lineages ask for."""
    lineages: Mapping[str, Lineage]
    tolerance: float
    batch: int
    least_scales: Mapping[str, float] = field(default_factory=dict)
    """For an output of few values, their usual size: in one run they may all be near zero."""

    def judge(self, actual: Mapping[str, Array]) -> dict[str, Verdict]:
        with np.errstate(all="ignore"):
            return {name: self._judge_output(name, actual) for name in self.lineages}

    def _judge_output(self, name: str, outputs: Mapping[str, Array]) -> Verdict:
        if name not in outputs:
            return Verdict(fault="is missing")
        actual, expected, lineage = outputs[name], self.expected[name], self.lineages[name]
        if actual.dtype != expected.dtype:
            return Verdict(fault=f"is {actual.dtype}, not {expected.dtype}")
        if lineage.random is not None:
            return Verdict(doubt=f"depends on the random node {lineage.random.name!r}")
        plain = self._as_numbers(name, actual)
        if plain.fault is None or not lineage.decisions:
            return plain
        if lineage.direct is not None and actual.shape == expected.shape:
            decision = self._decision(lineage.direct)
            refused = np.count_nonzero(~decision.allows(actual.reshape(decision.result.shape)))
            if not refused:
                return Verdict()
            if len(lineage.decisions) == 1:
                return Verdict(
                    fault=f"differs in {refused} of {actual.size} values where {_title(decision.node)} "
                    "had no close call"
                )
        if (axis := self._row_axis(name, actual)) is not None:
            return self._as_rows(name, axis, outputs)
        return self._excusing_close_calls(name, actual, plain) if actual.shape == expected.shape else plain

    def _as_numbers(self, name: str, actual: Array) -> Verdict:
        expected = self.expected[name]
        if actual.shape != expected.shape:
            return Verdict(
                fault=f"has shape {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
            )
        gaps, sizes = self._gaps_and_scales(name, actual)
        if unmatched := np.count_nonzero(np.isinf(gaps)):
            what = "NaN or infinity on one side only" if is_float(expected) else "a different value"
            return Verdict(fault=f"has {what} in {unmatched} of {expected.size} places")
        if expected.size and is_float(expected) and np.isnan(expected).all():
            return Verdict(doubt="is all NaN in the reference too")
        # The worst sample's error bounds that of the whole.
        errors = rms(gaps) / sizes
        worst = int(errors.argmax())
        if errors[worst] <= self.tolerance:
            return Verdict(float(errors[worst]))
        return self._too_far(errors[worst], f" in sample {worst}" if len(errors) > 1 else "")

    def _too_far(self, error: float, place: str = "") -> Verdict:
        return Verdict(
            fault=f"has a relative error of {error:.2g}{place}; the tolerance is {self.tolerance:g}"
        )

    def _gaps_and_scales(self, name: str, actual: Array) -> tuple[Array, Array]:
        expected = by_sample(self.expected[name], self.batch)
        gaps = differences(by_sample(actual, self.batch), expected)
        return gaps, scales(expected, self.least_scales.get(name, 0.0))

    def _excusing_close_calls(self, name: str, actual: Array, plain: Verdict) -> Verdict:
        """Drop from each sample as large a share of its worst values as the decisions had close calls."""
        decisions = [self._decision(node) for node in self.lineages[name].decisions]
        gaps, sizes = self._gaps_and_scales(name, actual)
        width = gaps.shape[1]
        # Column n is the error that remains with only the n smallest gaps counted.
        remaining = (
            np.sqrt(np.cumsum(np.pad(np.sort(gaps) ** 2, ((0, 0), (1, 0))), axis=1) / width) / sizes[:, None]
        )
        within = remaining <= self.tolerance
        excused = int((~within).sum(axis=1).max())
        if excused <= math.ceil(width * sum(self._share(d.close_calls()) for d in decisions)):
            return _excused(excused / width, float(remaining[within].max()), decisions)
        wrong_samples = np.count_nonzero(~within[:, -1])
        if self.lineages[name].pickers and wrong_samples <= sum(
            np.count_nonzero(d.ties()) for d in decisions
        ):
            return _too_close(decisions)
        return plain

    def _share(self, close: Array) -> float:
        return float(by_sample(close, self.batch).mean(axis=1).max()) if close.size else 0.0

    def _row_axis(self, name: str, actual: Array) -> int | None:
        """The axis along which the output lists what a node upstream picked."""
        shape, pickers = self.expected[name].shape, self.lineages[name].pickers
        if not pickers or actual.ndim != len(shape):
            return None
        unequal = [axis for axis, size in enumerate(shape) if actual.shape[axis] != size]
        if unequal:
            return unequal[0] if len(unequal) == 1 and any(n.op_type != "TopK" for n in pickers) else None
        for node in reversed(pickers):
            picked = self.expected[str(node.outputs[-1].name)]
            along = node.attributes.get_int("axis", -1 if node.op_type in ("TopK", "NonZero") else 0)
            axes = [axis for axis, size in enumerate(shape) if size == picked.shape[along]]
            if axes:
                return axes[1] if len(axes) > 1 and axes[0] == 0 and shape[0] == self.batch else axes[0]
        return None

    def _as_rows(self, name: str, axis: int, outputs: Mapping[str, Array]) -> Verdict:
        """Compare as sets of rows, together with the other outputs that list the same rows."""
        leading = outputs[name].shape[: axis + 1], self.expected[name].shape[: axis + 1]
        columns = [
            other
            for other, lineage in self.lineages.items()
            if other in outputs
            and lineage.pickers == self.lineages[name].pickers
            and outputs[other].shape == leading[0] + self.expected[other].shape[axis + 1 :]
            and self.expected[other].shape[: axis + 1] == leading[1]
        ]
        count = max(leading[0][-1], leading[1][-1])
        errors, unmatched = [], 0
        for table in np.ndindex(leading[1][:-1]):
            ours, theirs = ([_as_table(side[c][table]) for c in columns] for side in (outputs, self.expected))
            pairs = match_rows(ours, theirs, MARGIN * self.tolerance)
            errors.append(float(rms(np.array(pairs))))
            unmatched = max(unmatched, count - len(pairs))

        nodes = dict.fromkeys(node for column in columns for node in self.lineages[column].decisions)
        decisions = [self._decision(node) for node in nodes]
        samples = self.batch if axis else 1
        error = max(errors, default=0.0)
        if error > self.tolerance:
            return self._too_far(error)
        if unmatched <= sum(_most_in_a_sample(d.close_calls(), samples) for d in decisions):
            return _excused(unmatched / count, error, decisions)
        # A later layer may treat the rows differently by position, so that a swap changes them.
        if unmatched <= sum(_most_in_a_sample(d.ties(), samples) for d in decisions):
            return _too_close(decisions)
        return Verdict(
            fault=f"has {unmatched} of {count} rows that match none of the reference's, in any order"
        )

    def _decision(self, node: ir.Node) -> Decision:
        kind = kind_of(node)
        assert kind is not None
        given = [None if value is None else self.expected[str(value.name)] for value in node.inputs]
        return kind(node, given, self.expected[str(node.outputs[-1].name)], self.tolerance)


def _as_table(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _most_in_a_sample(mask: Array, batch: int) -> int:
    return int(by_sample(mask, batch).sum(axis=1).max())


def _excused(share: float, error: float, decisions: list[Decision]) -> Verdict:
    return Verdict(error) if share <= _MOST_EXCUSED else _too_close(decisions)


def _too_close(decisions: list[Decision]) -> Verdict:
    node = next(decision.node for decision in decisions if decision.ties().any())
    return Verdict(doubt=f"differs from the reference's, which the near ties in {_title(node)} may explain")


def _title(node: ir.Node) -> str:
    return f"node {node.name!r} ({node.op_type})"
