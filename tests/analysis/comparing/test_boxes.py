import numpy as np
import pytest

from camshaft.analysis.comparing.boxes import Boxes, overlap, overlaps_of_outputs, summed

CORNERS = np.array([[0, 0, 10, 10], [20, 20, 30, 40], [50, 0, 60, 10]], np.float32)


def counts(found):
    return found.matched, found.missing, found.extra


def test_boxes_are_paired_in_any_order_and_only_once():
    ours = np.array([[20, 20, 30, 38], [0, 0, 10, 9], [0, 0, 10, 10], [90, 90, 99, 99]])
    found = overlap("boxes", [Boxes(ours, np.zeros(4))], [Boxes(CORNERS, np.zeros(3))])
    assert counts(found) == (2, 1, 2)
    assert (found.least_iou, found.mean_iou) == pytest.approx((0.9, 0.95))


def test_boxes_of_other_labels_or_images_do_not_match():
    one, none = Boxes(CORNERS, np.array([0, 1, 2])), Boxes(np.zeros((0, 4)), np.zeros(0))
    assert counts(overlap("", [one], [Boxes(CORNERS, np.array([0, 2, 1]))])) == (1, 2, 2)
    assert counts(overlap("", [one, none], [none, one])) == (0, 3, 3)


def test_outputs_may_hold_centres_and_padding():
    centred = np.array([[[0.5, 0.5, 0.2, 0.2], [0.8, 0.3, 0.1, 0.4], [0, 0, 0, 0]]], np.float32)
    moved = centred[:, ::-1] + np.float32([0, 0.1, 0, 0]) * (centred[:, ::-1, :1] == np.float32(0.8))
    (found,) = overlaps_of_outputs(
        {"pred_boxes": moved, "logits": moved}, {"pred_boxes": centred, "logits": moved}
    )
    assert (found.source, *counts(found)) == ("pred_boxes", 2, 0, 0)
    assert found.least_iou == pytest.approx(0.6)


def test_batches_add_up():
    whole, short = Boxes(CORNERS, np.zeros(3)), Boxes(np.array([[0, 0, 10, 6]]), np.zeros(1))
    (total,) = summed([overlap("b", [whole], [whole]), overlap("b", [short], [whole])])
    assert counts(total) == (4, 2, 0)
    assert (total.least_iou, total.mean_iou) == pytest.approx((0.6, 0.9))
