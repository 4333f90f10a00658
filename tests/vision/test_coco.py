import json

import pytest

from camshaft.core.errors import InputError
from camshaft.vision.coco import read_coco

FILE = {
    "images": [{"id": 7, "file_name": "a/1.jpg"}, {"id": "x", "file_name": "b/1.jpg"}],
    "categories": [{"id": 90, "name": "brush"}, {"id": 3, "name": 5}],
    "annotations": [{"image_id": "7", "category_id": 90, "bbox": [1, 2, 3, 4], "iscrowd": 1}],
}


def read(tmp_path, **changes):
    (tmp_path / "coco.json").write_text(json.dumps(FILE | changes), "utf-8-sig")
    return read_coco(tmp_path / "coco.json")


def test_gaps_in_ids_and_images_with_no_boxes(tmp_path):
    coco = read(tmp_path)
    assert [(category.id, category.name) for category in coco.categories] == [(90, "brush"), (3, "5")]
    boxes = {key: [(a.bbox, a.iscrowd) for a in found] for key, found in coco.annotations.items()}
    assert boxes == {7: [((1, 2, 3, 4), True)], "x": []}
    assert [(s.name, s.truth.id) for s in coco.samples(tmp_path)] == [("a_1_jpg", 7), ("b_1_jpg", "x")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": FILE["images"] * 2}, "two images the id 7"),
        ({"images": FILE["images"][1:]}, "no image 7"),
        ({"categories": []}, "no category 90"),
        ({"annotations": [{"image_id": 7, "bbox": [1]}]}, r"at annotations\.0\.bbox"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **changes)
