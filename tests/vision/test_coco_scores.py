import json

import numpy as np
import pytest

from camshaft.core.errors import InputError
from camshaft.vision.coco import Annotation, read_coco
from camshaft.vision.coco_scores import FIGURES, CocoScores, decode_mask, encode_mask, true_mask
from tests.vision.coco_oracle import oracle_scores

SIZE = (160, 200)
CATEGORIES = {9: "cat", 0: "dog", 4: "bird", 30: "unseen"}


def filled(x, y, width, height):
    mask = np.zeros(SIZE, bool)
    mask[max(round(y), 0) : round(y + height), max(round(x), 0) : round(x + width)] = True
    return mask


def plain_runs(mask):
    flat = mask.ravel("F")
    edges = np.flatnonzero(np.diff(flat, prepend=False, append=not flat[-1]))
    return {"size": list(SIZE), "counts": np.diff(edges, prepend=0).tolist()}


@pytest.fixture
def scene():
    """Objects of all sizes and encodings; guesses that are off, repeated, tied and of the wrong class."""
    random = np.random.default_rng(0)
    ids = [70, 3, 12, 500, 8, 41]
    objects, found = [], []
    for image in ids[1:]:
        for _ in range(8):
            box = x, y, w, h = [*random.integers(0, 40, 2).tolist(), *random.integers(8, 120, 2).tolist()]
            polygon = [[x, y, x + w, y, x + w, y + h, x + w / 4, y + h]]
            shape = (polygon, plain_runs(filled(*box)), encode_mask(filled(*box)))[len(objects) % 3]
            item = {"image_id": image, "category_id": int(random.choice([9, 0, 4])), "bbox": box}
            facts = {"id": len(objects) + 1, "area": w * h, "iscrowd": int(len(objects) % 9 == 1)}
            objects.append(item | facts | {"segmentation": shape})
            for _ in range(random.integers(3) if image != 8 else 0):
                guess = np.abs(box + random.normal(0, 3, 4)).tolist()
                wrong = {} if random.random() < 0.8 else {"image_id": 70, "category_id": 4}
                shapes = {"bbox": guess, "segmentation": encode_mask(filled(*guess))}
                found.append(item | shapes | wrong | {"score": round(random.random(), 1)})
    images = [{"id": n, "file_name": f"{n}.png", "height": SIZE[0], "width": SIZE[1]} for n in ids]
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    return {"images": images, "categories": categories, "annotations": objects}, found


@pytest.fixture
def score(tmp_path):
    def run(truth, found, *options, size=SIZE):
        (tmp_path / "truth.json").write_text(json.dumps(truth))
        coco = read_coco(tmp_path / "truth.json")
        scores = CocoScores(coco, *options)
        for image in coco.images:
            scores.add(image, size, [record for record in found if record["image_id"] == image.id])
        return scores.summary()

    return run


@pytest.mark.parametrize("kind", ["bbox", "segm"])
@pytest.mark.parametrize("category_ids", [None, [0, 9]])
def test_figures_are_pycocotools(scene, score, kind, category_ids):
    ours = score(*scene, kind, category_ids)
    per_class = ours.pop("AP_per_class")
    assert 0.05 < ours["AP"] < 0.9
    assert ours == pytest.approx(oracle_scores(*scene, kind, category_ids), abs=1e-12)
    expected = {CATEGORIES[n]: oracle_scores(*scene, kind, [n])["AP"] for n in category_ids or (0, 4, 9)}
    assert per_class == pytest.approx(expected, abs=1e-12)


def test_names_for_ids_and_missing_areas_and_sizes_change_nothing(scene, score):
    expected = score(*scene)
    truth, found = scene
    truth["images"] = [{"id": f"n{image['id']:04}", "file_name": "a.png"} for image in truth["images"]]
    for record in truth["annotations"] + found:
        record["image_id"] = f"n{record['image_id']:04}"
        record.pop("area", None)
    assert score(truth, found) == expected


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_finding_nothing_scores_zero(scene, score, kind):
    summary = score(scene[0], [], kind)
    assert [summary[name] for name in FIGURES] == [0] * 12


def test_truth_that_cannot_be_scored_is_refused(scene, score):
    with pytest.raises(InputError, match=r"70\.png is 200x160 .* annotations are for 160x200"):
        score(*scene, size=SIZE[::-1])
    with pytest.raises(InputError, match="no object of the scored classes"):
        score(*scene, "bbox", [30])
    first = scene[0]["annotations"][0]
    for shape in (None, [], [[1, 2, 3]], {"size": [4, 4], "counts": [16]}, {"size": SIZE, "counts": [5]}):
        first["segmentation"] = shape
        with pytest.raises(InputError, match="image 3 has no segmentation"):
            score(*scene, "segm")
    del first["bbox"]
    with pytest.raises(InputError, match="image 3 lacks its bbox"):
        score(*scene)


def test_masks_survive_json():
    mask = np.random.default_rng(0).random((7, 11)) > 0.5
    assert np.array_equal(decode_mask(json.loads(json.dumps(encode_mask(mask)))), mask)


@pytest.mark.parametrize("wild", [float("nan"), float("inf"), None, "NaN", -1e9])
def test_a_polygon_with_a_wild_point_is_refused(wild):
    def mask(x):
        return true_mask(Annotation(image_id=7, segmentation=[[x, 0, 4, 0, 4, 2, x, 2]]), (8, 8))

    assert decode_mask(mask(-20)).sum() == 8
    with pytest.raises(InputError, match="image 7 has no segmentation"):
        mask(wild)


@pytest.mark.parametrize("counts", ["", "0n3", "not runs!", [70, -6]])
def test_run_lengths_that_do_not_fill_the_image_are_refused(counts):
    with pytest.raises(InputError, match="image 7 has no segmentation"):
        true_mask(Annotation(image_id=7, segmentation={"size": [8, 8], "counts": counts}), (8, 8))
