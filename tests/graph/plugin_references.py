"""What TensorRT's plugins compute, as plain loops."""

import itertools
import math

import numpy as np


def bilinear(image, y, x):
    """`image[y, x]` between the pixels, with zeros around it."""
    result = np.zeros(image.shape[2:])
    for row, column in itertools.product(
        (math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)
    ):
        if 0 <= row < image.shape[0] and 0 <= column < image.shape[1]:
            result += (1 - abs(y - row)) * (1 - abs(x - column)) * image[row, column]
    return result


def deformable_attention(value, shapes, starts, locations, weights):
    result = np.zeros(weights.shape[:3] + value.shape[3:])
    for b, q, m, level, point in np.ndindex(weights.shape):
        (height, width), (x, y) = shapes[level], locations[b, q, m, level, point]
        image = value[b, starts[level] :, m][: height * width].reshape(height, width, -1)
        result[b, q, m] += weights[b, q, m, level, point] * bilinear(image, y * height - 0.5, x * width - 0.5)
    return result.astype(value.dtype)


def modulated_convolution(x, offset, mask, weight, stride, padding, dilation, group, deformable_group):
    (count, depth, kh, kw), width = weight.shape, x.shape[1] // deformable_group
    result = np.zeros((len(x), count, *offset.shape[2:]))
    for n, c, i, j, row, column in np.ndindex(len(x), x.shape[1], kh, kw, *offset.shape[2:]):
        tap = (c // width * kh + i) * kw + j
        y = row * stride[0] - padding[0] + i * dilation[0] + offset[n, 2 * tap, row, column]
        z = column * stride[1] - padding[1] + j * dilation[1] + offset[n, 2 * tap + 1, row, column]
        outputs = slice(c // depth * count // group, (c // depth + 1) * count // group)
        sample = mask[n, tap, row, column] * bilinear(x[n, c], y, z)
        result[n, outputs, row, column] += weight[outputs, c % depth, i, j] * sample
    return result.astype(x.dtype)


def _overlap(a, b, margin):
    common = np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + margin, 0, None).prod()
    return common / ((a[2:] - a[:2] + margin).prod() + (b[2:] - b[:2] + margin).prod() - common)


def _detections(candidates, most, limit, no_class, agnostic=False, margin=0):
    """Each image's candidates are (score, class, box)."""
    batch = len(candidates)
    counts, classes = np.zeros((batch, 1), np.int32), np.full((batch, most), no_class)
    boxes, scores = np.zeros((batch, most, 4), np.float32), np.zeros((batch, most), np.float32)
    for image, found in enumerate(candidates):
        kept = []
        for score, label, box in sorted(found, key=lambda candidate: -candidate[0]):
            if all(
                _overlap(box, other, margin) <= limit for _, its, other in kept if agnostic or its == label
            ):
                kept.append((score, label, box))
        counts[image] = len(kept[:most])
        for slot, detection in enumerate(kept[:most]):
            scores[image, slot], classes[image, slot], boxes[image, slot] = detection
    return counts, boxes, scores, classes


def efficient_nms(boxes, scores, anchors=None, **given):
    if given["box_coding"]:
        centre, size = boxes[..., :2], boxes[..., 2:]
        if anchors is not None:
            centre, size = centre * anchors[..., 2:] + anchors[..., :2], np.exp(size) * anchors[..., 2:]
        boxes = np.concatenate([centre - size / 2, centre + size / 2], -1)
    scores = 1 / (1 + np.exp(-scores)) if given["score_activation"] else scores
    candidates = [
        [
            (score, label, boxes[image, box])
            for (box, label), score in np.ndenumerate(scores[image])
            if score >= given["score_threshold"] and label != given["background_class"]
        ]
        for image in range(len(boxes))
    ]
    *rest, classes = _detections(
        candidates, given["max_output_boxes"], given["iou_threshold"], 0, given.get("class_agnostic")
    )
    return *rest, classes.astype(np.int32)


def batched_nms(boxes, scores, **given):
    candidates = [
        [
            (scores[image, box, label], label, boxes[image, box, 0 if given["shareLocation"] else label])
            for label in range(scores.shape[2])
            for box in np.argsort(-scores[image, :, label])[: given["topK"]]
            if scores[image, box, label] > given["scoreThreshold"] and label != given["backgroundLabelId"]
        ]
        for image in range(len(boxes))
    ]
    counts, boxes, scores, classes = _detections(
        candidates, given["keepTopK"], given["iouThreshold"], -1, margin=1 - given["isNormalized"]
    )
    return counts, boxes.clip(0, 1) if given["clipBoxes"] else boxes, scores, classes.astype(np.float32)
