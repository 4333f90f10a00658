import numpy as np
import pytest
from PIL import Image

from camshaft.core.errors import InputError
from camshaft.vision import masks
from camshaft.vision.geometry import Geometry

IDS = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "P"])
def test_ids_are_read_however_they_were_saved(tmp_path, mode):
    image = Image.fromarray(IDS.astype(np.uint16)) if mode == "I;16" else Image.fromarray(IDS).convert(mode)
    if mode == "P":
        image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    image.save(tmp_path / "a.png")
    assert masks.read_ids(tmp_path / "a.png").tolist() == IDS.tolist()


def test_a_mask_in_colour_needs_its_colours(tmp_path):
    Image.fromarray(np.uint8([[[255, 0, 0], [0, 0, 255], [1, 2, 3]]])).save(path := tmp_path / "a.png")
    assert masks.read_ids(path, {(0, 0, 255): 0, (255, 0, 0): 7}).tolist() == [[7, 0, masks.NO_CLASS]]
    with pytest.raises(InputError, match="in colour"):
        masks.read_ids(path)


@pytest.mark.parametrize("largest", [255, 256, 65535])
def test_class_ids_are_written_without_loss(tmp_path, largest):
    masks.write_ids(tmp_path / "a.png", np.array([[0, 1, largest]]))
    assert masks.read_ids(tmp_path / "a.png").tolist() == [[0, 1, largest]]


def test_segment_ids_are_written_as_coco_packs_them(tmp_path):
    ids = np.array([[0, 1 + 2 * 256 + 255 * 65536]], np.int32)
    masks.write_segment_ids(path := tmp_path / "a.png", ids)
    assert np.array(Image.open(path)).tolist() == [[[0, 0, 0], [1, 2, 255]]]
    assert masks.read_segment_ids(path).tolist() == ids.tolist()


def test_scores_are_enlarged_before_the_best_is_taken():
    scores = np.float32([[[7, 0]], [[0, 1]]])
    classes = masks.best_classes(scores, Geometry((1, 16), (1, 2), (0, 0), (1, 2)))
    assert classes.tolist() == [[0] * 11 + [1] * 5]


def test_padding_is_no_part_of_the_classes():
    scores = np.zeros((3, 4, 4), np.float32)
    scores[0, :2, :2], scores[1, :2, 2:], scores[2, 2:] = 1, 1, 1
    classes = masks.best_classes(scores, Geometry((4, 8), (2, 4), (0, 0), (4, 4)))
    assert classes.tolist() == [[0] * 4 + [1] * 4] * 4


def test_an_overlay_blends_only_the_pixels_that_have_a_class():
    colours = masks.colour_table(2, {1: (255, 0, 100)})
    picture = masks.overlay(Image.new("RGB", (2, 1), (255, 50, 0)), np.array([[1, masks.NO_CLASS]]), colours)
    assert np.array(picture).tolist() == [[[255, 25, 50], [255, 50, 0]]]


def test_classes_get_colours_of_their_own():
    assert len(np.unique(masks.colour_table(200), axis=0)) == 200
