"""Box decoding on the GPU. Each digest gives candidates: corners, with a score and a label for each."""

from camshaft.engine.contents import TensorInfo
from camshaft.vision.gpu.digests import Digest, picking, sample_shape
from camshaft.vision.gpu.graphs import Graph

CANDIDATES = ("boxes", "scores", "labels")


def columns(g: Graph, values: str, first: int, end: int = 2**31 - 1) -> str:
    return str(g.Slice(values, [first], [end], [-1]))


def corners(g: Graph, centres: str, sizes: str) -> str:
    reach = g.Div(sizes, 2.0)
    return str(g.Concat(g.Sub(centres, reach), g.Add(centres, reach), axis=-1))


def best_labels(g: Graph, chances: str) -> tuple[str, str]:
    """The highest of the last axis, and its place."""
    return g.ReduceMax(chances, [-1], keepdims=0), g.ArgMax(chances, axis=-1, keepdims=0)


def best_queries(logits_output: TensorInfo, boxes_output: TensorInfo, count: int, softmax: bool) -> Digest:
    """A DETR's `count` best, in order."""
    query_count, classes = sample_shape(logits_output)
    candidates = query_count if softmax else query_count * classes
    digest = Digest("box decoding", picking(count, candidates, logits_output))
    g = digest.graph
    logits, boxes = (
        digest.read(logits_output, "queries", "classes"),
        digest.read(boxes_output, "boxes", "sides"),
    )
    digest.expect(logits, 3)
    digest.expect(boxes, 3)
    if softmax:
        best, labels = best_labels(g, columns(g, g.Softmax(logits), 0, -1))
        scores, queries = g.TopK(best, [min(count, candidates)], results=2)
        labels = g.GatherElements(labels, queries, axis=1)
    else:
        best, pairs = g.TopK(g.Flatten(logits), [min(count, candidates)], results=2)
        width = g.Shape(logits, start=2)
        scores, queries, labels = g.Sigmoid(best), g.Div(pairs, width), g.Mod(pairs, width)
    chosen = g.GatherND(boxes, g.Unsqueeze(queries, [2]), batch_dims=1)
    return digest.give(
        boxes=corners(g, columns(g, chosen, 0, 2), columns(g, chosen, 2)), scores=scores, labels=labels
    )
