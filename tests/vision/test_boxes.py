import cv2
import numpy as np
import pytest

from camshaft.vision.scores import sigmoid
from camshaft.vision.tasks.detection.boxes import best_pairs, corners, suppress


@pytest.mark.parametrize("overlap", [0.1, 0.45, 0.65])
def test_suppression_keeps_what_opencvs_does(overlap):
    random = np.random.default_rng(0)
    boxes = corners(random.uniform(20, 40, (400, 4)))
    scores, labels = random.random(400), random.integers(3, size=400)
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    expected = cv2.dnn.NMSBoxesBatched(sized.tolist(), scores.tolist(), labels.tolist(), 0, overlap).tolist()
    assert 2 < len(expected) < 200
    assert suppress(boxes, scores, labels, overlap, 400).tolist() == expected
    assert suppress(boxes, scores, labels, overlap, 2).tolist() == expected[:2]


@pytest.mark.parametrize("count", [1, 17, 60, 100])
def test_the_best_pairs_are_those_of_a_stable_sort(count):
    scores = np.random.default_rng(0).integers(9, size=(12, 5)).astype(float)
    rows, columns = best_pairs(scores, count)
    assert (rows * 5 + columns).tolist() == np.argsort(-scores.ravel(), kind="stable")[:count].tolist()


@pytest.mark.filterwarnings("error")
def test_sigmoid_takes_any_logit():
    assert sigmoid(np.float32([-np.inf, -1e4, 0, 1e4])).tolist() == [0, 0, 0.5, 1]
    assert sigmoid(np.float32([-30])) == pytest.approx(np.exp(-30), rel=1e-6, abs=0)
