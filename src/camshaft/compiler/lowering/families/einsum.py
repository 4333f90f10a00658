"""Einsum, as matrix products of its operands from left to right."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, reduce, widen
from camshaft.compiler.ir.quantised import contract
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import broadcast, broadcast_shape, transpose, view
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.index import Dim

Label = str | int
"""A letter, or how far from the end of the ellipsis an axis lies."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return transpose(self.tensor, map(self.labels.index, labels))

    def summed_to(self, needed: Collection[Label]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(reduce(self.tensor, "add", axes, keep=False), [x for x in self.labels if x in needed])


@lowers("Einsum")
def einsum(node: Node) -> Tensor:
    operands, wanted = _parse(node.get("equation"), node.tensors)
    extents: dict[Label, Dim] = {}
    for tensor, labels in operands:
        for label, extent in zip(labels, tensor.shape, strict=True):
            (extents[label],) = broadcast_shape((extents.get(label, 1),), (extent,))
    result, *others = (_with_distinct_labels(operand, extents) for operand in operands)
    while others:
        other, *others = others
        result = _contracted(
            result, other, {*wanted, *(x for term in others for x in term.labels)}, node.allow_tf32
        )
    return result.summed_to(wanted).arranged(wanted)


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Term], list[Label]]:
    def labels_of(term: str, unnamed: int) -> list[Label]:
        first, ellipsis, last = term.partition("...")
        return [*first, *range(unnamed if ellipsis else 0, 0, -1), *last]

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require_equal(len(terms), len(tensors), "one input for each term of its equation")
    operands = []
    for term, tensor in zip(terms, tensors, strict=True):
        operands.append(_Term(tensor, labels_of(term, tensor.rank - len(term.replace("...", "")))))
        require_equal(len(operands[-1].labels), tensor.rank, f"an input whose axes match {term!r}")
    counts = Counter(label for operand in operands for label in operand.labels)
    if not arrow:
        right = "..." + "".join(sorted(x for x, count in counts.items() if isinstance(x, str) and count == 1))
    wanted = labels_of(right, sum(isinstance(label, int) for label in counts))
    require(len(counts.keys() & wanted) - len(wanted), "distinct output labels that its inputs have")
    return operands, wanted


def _with_distinct_labels(term: _Term, extents: dict[Label, Dim]) -> _Term:
    """The term at its full size, with only the diagonal where a label repeats."""
    tensor, distinct = (
        broadcast(term.tensor, map(extents.__getitem__, term.labels)),
        list(dict.fromkeys(term.labels)),
    )
    shape = (extents[label] for label in distinct)
    return _Term(view(tensor, shape, lambda at: (at[distinct.index(x)] for x in term.labels)), distinct)


def _contracted(left: _Term, right: _Term, needed: set[Label], tf32: bool) -> _Term:
    left, right = left.summed_to({*needed, *right.labels}), right.summed_to({*needed, *left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    if rows or columns:
        first, second = left.arranged(batch + rows + depth), right.arranged(batch + columns + depth)
        product = contract(first, second, len(batch), len(depth), tf32)
        return _Term(cast(product, first.dtype), batch + rows + columns)
    # Dot products would leave all but one element of each tensor-core tile idle.
    sums = _Term(widen(left.tensor) * widen(right.arranged(left.labels)), left.labels).summed_to(needed)
    return _Term(cast(sums.tensor, left.tensor.dtype), sums.labels)
