"""Nodes whose result jumps when an operand moves a little, and how near the reference came to a jump."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import op_of

MARGIN = 2
"""One value may be off by this many tolerances, since a tolerance bounds only the average."""

_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "Cast": np.trunc,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sign": np.sign,
}


class Decision(abc.ABC):
    """One node, with the operands and the result that it had in one run of the reference."""

    def __init__(self, node: ir.Node, given: Sequence[Array | None], result: Array, tolerance: float) -> None:
        self.node, self.result, self.tolerance = node, result, tolerance
        self._given = given

    @abc.abstractmethod
    def close_calls(self) -> Array:
        """Which of the results an error within the margin could change."""

    def ties(self) -> Array:
        """As `close_calls`, counting a change of order too."""
        return self.close_calls()

    def allows(self, result: Array) -> Array:
        """Which elements of another result are within the margin. It has the shape of this one."""
        return np.asarray((result == self.result) | self.close_calls())

    def operand(self, index: int, default: float = np.nan) -> Array:
        given = self._given[index] if index < len(self._given) else None
        return np.asarray(default if given is None else given, np.float64)

    def margin(self, values: Array, among: Array) -> Array:
        """How far `values`, which are some of `among`, may be from the reference's."""
        # The median ignores the huge scores that masks add.
        magnitudes = np.abs(among[np.isfinite(among) & (among != 0)])
        typical = np.median(magnitudes) if magnitudes.size else 0.0
        return np.where(np.isfinite(values), MARGIN * self.tolerance * (np.abs(values) + typical), 0.0)


class Comparison(Decision):
    def close_calls(self) -> Array:
        left, right = self.operand(0), self.operand(1)
        margin = np.maximum(self.margin(left, left), self.margin(right, right))
        return np.asarray(np.abs(left - right) <= margin)


class Rounding(Decision):
    def close_calls(self) -> Array:
        low, high = self._limits()
        return np.asarray(low != high)

    def allows(self, result: Array) -> Array:
        low, high = self._limits()
        return np.asarray((result == self.result) | ((low <= result) & (result <= high)))

    def _limits(self) -> tuple[Array, Array]:
        values, rounded = self.operand(0), _ROUNDINGS[self.node.op_type]
        margin = self.margin(values, values)
        return rounded(values - margin), rounded(values + margin)


class Ranking(Decision):
    """ArgMax, ArgMin, or the indices of TopK."""

    def close_calls(self) -> Array:
        scores, best = self._ranked()
        count = self._rows(self.result).shape[-1]
        runner_up = best[..., count : count + 1] if count < best.shape[-1] else -np.inf
        return np.asarray(best[..., :count] - runner_up <= self.margin(best[..., :count], scores))

    def ties(self) -> Array:
        scores, best = self._ranked()
        count = self._rows(self.result).shape[-1]
        gaps = -np.diff(best, prepend=np.inf, append=-np.inf)
        nearest = np.minimum(gaps[..., :count], gaps[..., 1 : count + 1])
        return np.asarray(nearest <= self.margin(best[..., :count], scores))

    def allows(self, result: Array) -> Array:
        scores, best = self._ranked()
        chosen = self._rows(result)
        valid = (chosen >= 0) & (chosen < scores.shape[-1]) & (chosen == np.trunc(chosen))
        valid &= (np.diff(np.sort(chosen)) != 0).all(axis=-1, keepdims=True)
        reached = np.take_along_axis(scores, np.where(valid, chosen, 0).astype(np.int64), axis=-1)
        if not self.node.attributes.get_int("sorted", 1):
            reached = -np.sort(-reached)
        best = best[..., : chosen.shape[-1]]
        near = (reached == best) | (np.abs(reached - best) <= self.margin(best, scores))
        return np.asarray(valid & (near | (chosen == self._rows(self.result))))

    @property
    def axis(self) -> int:
        return self.node.attributes.get_int("axis", -1 if self.node.op_type == "TopK" else 0)

    def _rows(self, indices: Array) -> Array:
        """With the ranked axis last."""
        kept = indices.ndim == self.operand(0).ndim
        return np.moveaxis(indices, self.axis, -1) if kept else indices[..., None]

    def _ranked(self) -> tuple[Array, Array]:
        """The scores with the ranked axis last and larger better; and the same, best first."""
        ascending = self.node.op_type == "ArgMin" or not self.node.attributes.get_int("largest", 1)
        scores = np.moveaxis(self.operand(0), self.axis, -1) * (-1 if ascending else 1)
        return scores, -np.sort(-scores)


class Suppression(Decision):
    """NonMaxSuppression. Its rows are only ever judged as a set."""

    def close_calls(self) -> Array:
        """Per image, class and box: whether it could be kept in one run and dropped in another."""
        corners, scores = self._corners(), self.operand(1)
        limit, overlap = self.operand(2, 0).item(), self.operand(3, 0).item()
        threshold = self.operand(4, -np.inf).item()
        margins = self.margin(scores, scores)
        close = np.abs(scores - threshold) <= margins
        for image, label in np.unique(self.result[:, :2], axis=0):
            its_scores, its_margins = scores[image, label], margins[image, label]
            kept = self.result[(self.result[:, 0] == image) & (self.result[:, 1] == label), 2]
            if len(kept) == limit:
                cut = its_scores[kept].min()
                near_cut = np.abs(its_scores - cut) <= its_margins
                close[image, label] &= its_scores + its_margins >= cut
                close[image, label] |= near_cut & (near_cut.sum() > 1)
            else:
                cut = threshold
            candidates = np.flatnonzero(its_scores + its_margins >= cut)
            for box in kept:
                rivals = candidates[candidates != box]
                ious = iou(corners[image, box], corners[image, rivals])
                borderline = (ious > 0) & (np.abs(ious - overlap) <= MARGIN * self.tolerance)
                level = (ious > overlap) & (np.abs(its_scores[rivals] - its_scores[box]) <= its_margins[box])
                close[image, label, rivals[borderline | level]] = True
        return np.asarray(close)

    def _corners(self) -> Array:
        first, second = np.split(self.operand(0), 2, axis=-1)
        if self.node.attributes.get_int("center_point_box", 0):
            first, second = first - second / 2, first + second / 2
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)


def iou(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / np.maximum(union, np.finfo(np.float64).tiny))


def kind_of(node: ir.Node) -> type[Decision] | None:
    """The kind of decision that the node is, if its operands are floats."""
    op = op_of(node)
    if op == "Cast" and (to := node.attributes["to"]).value and not ir.DataType(to.value).is_integer():
        return None
    if op in _ROUNDINGS:
        return Rounding
    if op in _COMPARISONS:
        return Comparison
    if op in ("ArgMax", "ArgMin", "TopK"):
        return Ranking
    return Suppression if op == "NonMaxSuppression" else None
