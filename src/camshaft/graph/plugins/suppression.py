"""The two non-maximum suppression plugins.

NonMaxSuppression's list has no fixed length, so the scores that it keeps go straight back into a
tensor of all the candidates, from which TopK takes each image's detections.
"""

import math

import numpy as np
import onnx_ir as ir

from camshaft.graph.plugins.spelling import Plugin

_INT32 = ir.DataType.INT32
_REJECTED = -math.inf


def efficient_nms(plugin: Plugin) -> list[ir.Value]:
    given_boxes, given_scores = plugin.inputs("boxes", "scores")
    batch, count, _ = plugin.extents(given_scores, 3)
    most, agnostic = _positive(plugin, "max_output_boxes"), plugin.integer("class_agnostic", 0)
    boxes = _corners(plugin, plugin.reshape(plugin.cast(given_boxes), batch, count, 4))
    scores = plugin.cast(given_scores)
    scores = plugin.Sigmoid(scores) if plugin.integer("score_activation", 0) else scores
    scores = by_class = _by_class(plugin, scores, plugin.integer("background_class", -1))
    if agnostic:  # A box's best class suppresses its others.
        scores = plugin.ReduceMax(by_class, axes=[1])
    # This plugin keeps a score that equals its threshold, and NonMaxSuppression does not.
    threshold = float(np.nextafter(np.float32(plugin.number("score_threshold")), np.float32(_REJECTED)))
    kept = _kept(plugin, boxes, scores, most, plugin.number("iou_threshold"), threshold)
    best, places = _best(plugin, plugin.reshape(kept, batch, -1), most)
    classes = plugin.Div(places, count)
    places = plugin.Sub(places, plugin.Mul(classes, count))
    if agnostic:
        classes = plugin.GatherElements(plugin.ArgMax(by_class, axis=1, keepdims=0), places, axis=1)
    found, boxes, best, classes = _detections(plugin, best, _boxes_at(plugin, boxes, places, 1), classes, 0)
    boxes, best = plugin.cast(boxes, given_boxes.dtype), plugin.cast(best, given_scores.dtype)
    return [found, boxes, best, plugin.cast(classes, _INT32)]


def batched_nms(plugin: Plugin) -> list[ir.Value]:
    given_boxes, given_scores = plugin.inputs("boxes", "scores")
    batch, count, class_count = plugin.extents(given_scores, 3)
    most, scores = _positive(plugin, "keepTopK"), plugin.cast(given_scores)
    scores = _by_class(plugin, scores, plugin.integer("backgroundLabelId", -1))
    limit = _positive(plugin, "topK")
    candidates = plugin.Sub(count, _excess(plugin, count, limit))
    scores, places = plugin.write("TopK", scores, plugin.vector(candidates), results=2)
    boxes = plugin.Transpose(plugin.reshape(plugin.cast(given_boxes), batch, count, -1, 4), perm=[0, 2, 1, 3])
    boxes = _boxes_at(plugin, plugin.Expand(boxes, plugin.vector(1, class_count, 1, 1)), places, 2)

    # Each class has candidates of its own, so it is suppressed as if it were an image.
    overlapping = plugin.reshape(boxes, -1, candidates, 4)
    if not plugin.integer("isNormalized", 1):  # Corners in pixels are inclusive.
        overlapping = plugin.Add(overlapping, np.array([0, 0, 1, 1], np.float32))
    limits = most, plugin.number("iouThreshold"), plugin.number("scoreThreshold")
    kept = _kept(plugin, overlapping, plugin.reshape(scores, -1, 1, candidates), *limits)
    best, places = _best(plugin, plugin.reshape(kept, batch, -1), most)
    boxes = _boxes_at(plugin, plugin.reshape(boxes, batch, -1, 4), places, 1)
    if plugin.integer("clipBoxes", 1):
        boxes = plugin.Clip(boxes, 0.0, 1.0)
    found, *rest = _detections(plugin, best, boxes, plugin.Div(places, candidates), -1)
    return [found, *(plugin.cast(value, given_boxes.dtype) for value in rest)]


def _positive(plugin: Plugin, name: str) -> int:
    if (value := plugin.integer(name)) < 1:
        raise plugin.invalid(f"needs a positive {name}, not {value}")
    return value


def _excess(plugin: Plugin, count: ir.Value, limit: int) -> ir.Value:
    """`max(count - limit, 0)`. Before opset 12, Min and Max take no integers."""
    difference = plugin.Sub(count, limit)
    return plugin.Div(plugin.Add(difference, plugin.Abs(difference)), 2)


def _corners(plugin: Plugin, boxes: ir.Value) -> ir.Value:
    anchors = plugin.optional(2)
    anchors = None if anchors is None else plugin.cast(anchors)
    if not plugin.integer("box_coding", 0):
        return boxes if anchors is None else plugin.Add(boxes, anchors)

    def halves(value: ir.Value) -> list[ir.Value]:
        return [plugin.Slice(value, [start], [start + 2], [-1]) for start in (0, 2)]

    centre, size = halves(boxes)
    if anchors is not None:
        anchor_centre, anchor_size = halves(anchors)
        centre = plugin.Add(plugin.Mul(centre, anchor_size), anchor_centre)
        size = plugin.Mul(plugin.Exp(size), anchor_size)
    reach = plugin.Mul(size, 0.5)
    return plugin.Concat(plugin.Sub(centre, reach), plugin.Add(centre, reach), axis=2)


def _by_class(plugin: Plugin, scores: ir.Value, background: int) -> ir.Value:
    """`[batch, boxes, classes]` as `[batch, classes, boxes]`, with the background's scores rejected."""
    if background >= 0:
        is_background = plugin.Equal(plugin.steps(plugin.extents(scores, 3)[2]), background)
        scores = plugin.Where(is_background, _REJECTED, scores)
    return plugin.Transpose(scores, perm=[0, 2, 1])


def _kept(
    plugin: Plugin, boxes: ir.Value, scores: ir.Value, most: int, overlap: float, score: float
) -> ir.Value:
    """`scores`, with those of suppressed boxes rejected."""
    limits = [most], np.array([overlap], np.float32), np.array([score], np.float32)
    chosen = plugin.NonMaxSuppression(boxes, scores, *limits)
    rejected = plugin.Expand(_REJECTED, plugin.Shape(scores))
    return plugin.ScatterND(rejected, chosen, plugin.GatherND(scores, chosen))


def _best(plugin: Plugin, scores: ir.Value, most: int) -> tuple[ir.Value, ir.Value]:
    """Each row's `most` best scores and their places, however short the row is."""
    best, places = plugin.write("TopK", plugin.Pad(scores, [0, 0, 0, most], _REJECTED), [most], results=2)
    return best, plugin.Where(plugin.Greater(best, _REJECTED), places, 0)


def _boxes_at(plugin: Plugin, boxes: ir.Value, places: ir.Value, axis: int) -> ir.Value:
    return plugin.GatherElements(boxes, plugin.Expand(plugin.Unsqueeze(places, axes=[-1]), [4]), axis=axis)


def _detections(
    plugin: Plugin, scores: ir.Value, boxes: ir.Value, classes: ir.Value, no_class: int
) -> list[ir.Value]:
    """The count, boxes, scores and classes, with the unused slots cleared."""
    used = plugin.Greater(scores, _REJECTED)
    return [
        plugin.ReduceSum(plugin.cast(used, _INT32), axes=[1]),
        plugin.Where(plugin.Unsqueeze(used, axes=[-1]), boxes, 0.0),
        plugin.Where(used, scores, 0.0),
        plugin.Where(used, classes, no_class),
    ]
