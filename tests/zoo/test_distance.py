import math

import numpy as np
import pytest

from zoo.distance import as_labels, as_sets, elementwise


@pytest.fixture
def detections():
    random = np.random.default_rng(0)
    return [random.normal(size=(2, 100, 20)), random.uniform(size=(2, 100, 4))]


def test_one_wrong_sample_is_not_diluted_by_the_batch():
    reference = np.ones((128, 10))
    found = reference.copy()
    found[77] *= 1.25

    assert elementwise([reference, found], [reference, reference]) == pytest.approx(0.25)
    assert as_labels([found], [reference]) == 1.0


@pytest.mark.parametrize("distance", [elementwise, as_sets, as_labels])
def test_malformed_outputs_are_infinitely_far(distance, detections):
    logits, boxes = detections
    with_nan = boxes.copy()
    with_nan[1, 2, 3] = np.nan

    assert distance(detections, detections) == 0
    for outputs in ([logits], [logits, boxes[:1]], [logits, with_nan]):
        assert distance(outputs, detections) == math.inf


def test_sets_forgive_order_and_a_few_exchanged_picks(detections):
    found = [output[:, ::-1].copy() for output in detections]
    found[0][:, :5] = 0
    assert as_sets(found, detections) == 0

    found[0][:, :10] = 0
    assert as_sets(found, detections) > 0.1


def test_sets_keep_each_pick_with_its_own_box(detections):
    logits, boxes = detections

    assert as_sets([logits, boxes[:, ::-1]], detections) > 0.1
