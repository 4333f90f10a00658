import numpy as np
import pytest

from camshaft.vision.panoptic_scores import SegmentMap, panoptic_figures, tally_segments


def test_the_figures_are_torchmetrics():
    """Every pixel is predicted: unlike COCO, torchmetrics leaves the others out of a union."""
    torch = pytest.importorskip("torch")
    detection = pytest.importorskip("torchmetrics.detection")
    oracle = detection.PanopticQuality(
        {0, 1}, {2, 3}, allow_unknown_preds_category=True, return_sq_and_rq=True
    )
    random, tallies = np.random.default_rng(0), np.zeros((5, 4))
    for _ in range(20):
        numbers = np.kron(random.integers(0, 8, (4, 4)), np.ones((6, 6), int))
        numbers = np.unique(numbers, return_inverse=True)[1].reshape(24, 24)  # No segment is empty.
        classes = [2, 3, *random.integers(0, 2, numbers.max() - 2)]
        mistaken = [n if n > 1 or random.random() < 0.8 else 1 - n for n in classes]
        shifted = np.roll(np.roll(numbers, random.integers(0, 4), 0), random.integers(0, 3), 1)
        sides = SegmentMap(shifted + 1, [1, *mistaken]), SegmentMap(numbers, classes)
        tallies += tally_segments(*sides[::-1], 5)
        oracle.update(*(torch.tensor(np.dstack([np.array([9, *c])[n], n]))[None] for n, c, _ in sides))
    figures = panoptic_figures(tallies, "abcde", [True, True, False, False, True])
    assert 0.1 < figures["PQ"] < 0.9
    assert [figures[name] for name in ("PQ", "SQ", "RQ")] == pytest.approx(oracle.compute().tolist())
    assert list(figures["per_class"]) == list("abcd")
    assert figures["PQ_st"] == pytest.approx(np.mean([figures["per_class"][name]["PQ"] for name in "cd"]))


@pytest.mark.parametrize(
    ("predicted", "classes", "expected"),
    [
        ("1111......", [0], [1, 1, 0, 0]),
        ("111....111", [0], [0.75, 1, 0, 0]),  # Void is no part of the union.
        ("11........", [0], [0, 0, 1, 1]),  # An overlap of one half is not a match.
        ("....111...", [0], [0, 0, 0, 1]),  # On a crowd of its class.
        ("...11.....", [0], [0, 0, 1, 1]),  # Only half on it.
        ("......1111", [0], [0, 0, 0, 1]),
        ("..........", [], [0, 0, 0, 1]),
    ],
)
def test_void_and_crowds_follow_cocos_rules(predicted, classes, expected):
    def numbers(text):
        return np.array([int(letter) for letter in text.replace(".", "0")])

    truth = SegmentMap(numbers("1111222..."), [0, 0], crowds=[2])
    assert tally_segments(truth, SegmentMap(numbers(predicted), classes), 1).tolist() == [expected]


def test_a_crowd_does_not_excuse_another_class():
    truth = SegmentMap(np.ones(4, int), [0], crowds=[1])
    assert tally_segments(truth, SegmentMap(np.ones(4, int), [1]), 2).tolist() == [[0] * 4, [0, 0, 1, 0]]
