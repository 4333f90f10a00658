"""Classification losses."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import cast, equal, reduce, where, widen
from camshaft.compiler.ir.sources import full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.families.gathering import wrapped
from camshaft.compiler.lowering.families.softmax import log_softmax
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.core.dtypes import DType


@lowers("NegativeLogLikelihoodLoss")
def negative_log_likelihood(node: Node) -> Tensor:
    return _loss(node, widen(node[0]))


@lowers("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(node: Node) -> list[Tensor]:
    log_probabilities = log_softmax(widen(node[0]), [1])
    return [_loss(node, log_probabilities), cast(log_probabilities, node[0].dtype)]


def _loss(node: Node, scores: Tensor) -> Tensor:
    labels, class_weights, reduction = (
        cast(node[1], DType.INT64),
        node.optional(2),
        node.get("reduction", "mean"),
    )
    require_equal(labels.rank + 1, scores.rank, "labels with one axis fewer than its scores")
    labels = views.broadcast(labels, (scores.shape[0], *scores.shape[2:]))
    classes = wrapped(labels, scores.shape[1])
    weights = full(labels.shape, 1, scores.dtype)
    if class_weights is not None:
        weights = views.gather(widen(class_weights), labels.shape, lambda at: [classes])
    losses = views.gather(scores, labels.shape, lambda at: (at[0], classes, *at[1:])) * weights * -1
    if "ignore_index" in node.attributes:
        ignored = equal(labels, node.get("ignore_index"))
        losses, weights = where(ignored, 0, losses), where(ignored, 0, weights)
    if reduction != "none":
        losses, weights = (reduce(t, "add", range(labels.rank), keep=False) for t in (losses, weights))
    return cast(losses / weights if reduction == "mean" else losses, node[0].dtype)
