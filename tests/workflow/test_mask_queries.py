"""Mask2Former and OneFormer, as models with five queries that each look for one colour."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from camshaft.core.errors import Error, InputError, ModelError, OptionError
from camshaft.vision.coco_scores import FIGURES
from camshaft.workflow.actions import dry_run
from camshaft.workflow.document import Document
from camshaft.workflow.names import Action

CATEGORIES = [
    {"id": 1, "name": "cat", "isthing": 1, "color": [200, 0, 0]},
    {"id": 3, "name": "dog", "isthing": 1},
    {"id": 4, "name": "sky", "isthing": 0, "color": [0, 100, 200]},
]
COLOURS = np.uint8([[255, 0, 0], [255, 255, 0], [0, 255, 0], [0, 0, 255], [0, 255, 255]])
CLASSES = np.array([0, 0, 1, 2, 2])
"""Of each query: two cats, a dog, and the sky in two parts."""
SURENESS = np.float32([0.9, 0.8, 0.7, 0.95, 0.6])
SCENE = np.kron([[3, 3, 4, 4], [0, 3, 1, 1], [0, 3, 3, 4], [2, 2, 2, 4]], np.ones((8, 8), int))
SEGMENTS = np.minimum(SCENE, 3)
SENTENCES = {
    "semantic": [49406, 518, 10549, 533, 29119, 1550, 49407],
    "instance": [49406, 518, 10549, 533, 34572, 49407],
    "panoptic": [49406, 518, 10549, 533, 1072, 24755, 49407],
}
ENDINGS = {
    "semantic": (
        "float[N, 3, 32, 32] pred_masks",
        'pred_masks = Einsum <equation = "bqc,bqhw->bchw"> (p, m)',
    ),
    "instance": (
        "float[N, 5, 32, 32] pred_masks, float[N, 5] pred_scores, int64[N, 5] pred_classes",
        "pred_masks = Round(m) pred_scores = ReduceMax <axes = [2], keepdims = 0> (p) "
        "pred_classes = ArgMax <axis = 2, keepdims = 0> (p)",
    ),
    "panoptic": (
        "float[N, 5, 32, 32] prob_masks, float[N, 5, 32, 32] pred_masks, float[N, 5] pred_scores, "
        "int64[N, 5] pred_classes",
        "pred_masks = Identity(m) pred_scores = ReduceMax <axes = [2], keepdims = 0> (p) "
        "pred_classes = ArgMax <axis = 2, keepdims = 0> (p) "
        'prob_masks = Einsum <equation = "bq,bqhw->bqhw"> (pred_scores, m)',
    ),
}


def colour_finder():
    """Weights for logits of 20 on each query's colour, and -20 or less on others, after normalisation."""
    signs = COLOURS / 127.5 - 1
    weights, biases = 40 * signs * [0.229, 0.224, 0.225], 40 * signs @ [0.485, 0.456, 0.406]
    return {"w": np.float32(weights[..., None, None]), "b": np.float32(biases - 40 * (signs > 0).sum(1) + 20)}


def write_mask2former(workspace, mode, classes=CLASSES, count=3):
    outputs, ending = ENDINGS[mode]
    workspace.write_graph(
        f"(float[N, 3, 32, 32] inputs) => ({outputs.replace('N, 3,', f'N, {count},')}) {{"
        "logits = Conv(inputs, w, b) m = Sigmoid(logits) top = ReduceMax <axes = [2], keepdims = 0> (m) "
        f"seen = ReduceMax <axes = [2]> (top) p = Mul(seen, chances) {ending}}}",
        chances=np.float32(np.eye(count)[classes] * SURENESS[:, None]),
        **colour_finder(),
    )
    workspace.write_spec(
        "mask2former",
        """
        dataset:
          label_map: labels.json
          contiguous_id: true
          val: {type: coco_panoptic, img_dir: images, panoptic_json: panoptic.json, panoptic_dir: panoptic,
                instance_json: instances.json, annot_file: ade.jsonl}
          test: {img_dir: images}
        """,
    )


def write_oneformer(workspace, mode):
    """Any tokens but those of `mode` turn every query to "no object"."""
    chances = np.column_stack([np.eye(3)[CLASSES] * SURENESS[:, None], 1 - SURENESS])
    workspace.write_graph(
        "(float[1, 3, 32, 32] images, float[1, 77] task_tokens) => "
        "(float[1, 5, 4] pred_logits, float[1, 5, 8, 8] pred_masks) {"
        "p = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (images) m = Conv(p, w, b) "
        "pred_masks = Max(m, floor) d = Sub(task_tokens, tokens) off = ReduceL1(d) "
        "none = Mul(off, last) pred_logits = Add(logits, none)}",
        logits=np.float32(np.log(chances + 1e-9))[None],
        tokens=np.float32((SENTENCES[mode] + [49407] * 77)[:77]),
        last=np.float32([0, 0, 0, 50]),
        floor=np.float32(-20),
        **colour_finder(),
    )
    workspace.write_spec(
        "oneformer",
        f"""
        export: {{task: {mode}}}
        dataset:
          label_map: labels.json
          pixel_mean: [123.675, 116.28, 103.53]
          pixel_std: [58.395, 57.12, 57.375]
          val: {{images: images, annotations: panoptic.json, panoptic: panoptic}}
          test: {{images: images}}
        """,
    )


def rle(mask):
    encoded = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return encoded | {"counts": encoded["counts"].decode()}


def write_data(workspace, truths, crowds=()):
    """Every image shows SCENE. Each of `truths` numbers one's segments as SEGMENTS does, with -1 for void."""
    images, panoptic, objects = [], [], []
    for n, truth in enumerate(truths):
        workspace.write_image(f"images/{n}.png", COLOURS[SCENE])
        workspace.write_image(f"panoptic/{n}.png", np.uint8(np.dstack([truth + 1, truth * 0, truth >= 0])))
        workspace.write_image(f"ade/{n}.png", np.uint8([*CLASSES[:4] + 1, 0])[truth])
        images.append({"id": 10 * n, "file_name": f"{n}.png", "height": 32, "width": 32})
        segments = []
        for k in np.unique(truth[truth >= 0]).tolist():
            facts = {"category_id": CATEGORIES[CLASSES[k]]["id"], "iscrowd": int((n, k) in crowds)}
            segments.append({"id": 65537 + k, **facts})
            if k < 3:
                shape = {"segmentation": rle(truth == k), "area": int((truth == k).sum())}
                objects.append({"id": len(objects) + 1, "image_id": 10 * n, **facts, **shape})
        panoptic.append({"image_id": 10 * n, "file_name": f"{n}.png", "segments_info": segments})
    for name, items in (("panoptic", panoptic), ("instances", objects)):
        write_json(f"{name}.json", {"images": images, "categories": CATEGORIES, "annotations": items})
    write_json("labels.json", CATEGORIES)
    lines = (json.dumps({"img": f"images/{n}.png", "segm": f"ade/{n}.png"}) for n in range(len(truths)))
    Path("ade.jsonl").write_text("\ufeff" + "\r".join(lines) + "\r\n\r\n")


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


def read_json(path):
    return json.loads(Path("results", path).read_text())


def nearly(found, expected):
    """OneFormer's masks have a quarter of the resolution, which rounds their corners."""
    return (np.asarray(found) == expected).mean() > 0.98


@pytest.fixture
def scene(workspace):
    write_data(workspace, [SEGMENTS] * 2)
    return workspace


both = pytest.mark.parametrize("write_model", [write_mask2former, write_oneformer])
DOG_IS_SKY = np.where(SEGMENTS == 2, 3, SEGMENTS)


@both
def test_semantic(scene, write_model):
    write_model(scene, "semantic")
    metrics = scene.run_all()
    written = np.array(Image.open("results/trt_inference/mask_labels/1.png"))
    assert (written == CLASSES[SCENE]).mean() > 0.93
    assert np.array_equal(written[4::8, 4::8], CLASSES[SCENE][4::8, 4::8])
    assert metrics["Acc"] == pytest.approx((written == CLASSES[SCENE]).mean())
    assert metrics["mIOU"] == scene.headline
    assert list(metrics["per_class"]) == ["cat", "dog", "sky"]
    assert Image.open("results/trt_inference/1.jpg").getpixel((6, 2)) == pytest.approx([0, 50, 227], abs=12)


@pytest.mark.parametrize(
    ("kind", "ious"),
    [("ade", [1, 1 / 2, 18 / 21]), ("coco_panoptic", [1, 1 / 2, 18 / 21]), ("coco", [1, 1, None])],
)
def test_semantic_truth_in_each_format(workspace, kind, ious):
    write_data(workspace, [SEGMENTS, np.where(SEGMENTS == 0, -1, DOG_IS_SKY)])
    write_mask2former(workspace, "semantic")
    metrics = workspace.run_all(f"dataset.val.type={kind}")
    assert [figures["iou"] for figures in metrics["per_class"].values()] == pytest.approx(ious)


@both
def test_panoptic(scene, write_model):
    write_model(scene, "panoptic")
    metrics = scene.run_all()
    assert metrics["RQ"] == 1
    assert metrics["PQ"] == scene.headline > 0.97
    segments = read_json("trt_inference/panoptic/0.json")["segments_info"]
    facts = [(s["id"], s["category_id"], s["label"], s["isthing"]) for s in segments]
    assert facts == [(1, 1, "cat", True), (2, 1, "cat", True), (3, 3, "dog", True), (4, 4, "sky", False)]
    assert [s["score"] for s in segments] == pytest.approx(SURENESS[:4])
    ids = np.array(Image.open("results/trt_inference/panoptic/0.png")) @ [1, 256, 65536]
    assert nearly(ids, SEGMENTS + 1)
    assert [s["area"] for s in segments] == np.bincount(ids.ravel())[1:].tolist()
    (prediction,) = scene.engine().predict("images/0.png", "cpu")
    assert np.array_equal(prediction.ids, ids)
    (prediction,) = scene.engine().predict("images/0.png", "cpu", threshold=0.85)
    assert [segment.label for segment in prediction.segments] == ["cat", "sky"]
    (prediction,) = scene.engine().predict("images/0.png", "cpu", threshold=1)
    assert not prediction.segments
    assert not prediction.ids.any()


def test_panoptic_quality_of_imperfect_predictions(workspace):
    """In the second image the dog is false, the sky is larger, and a crowd of cats is not scored."""
    write_data(workspace, [SEGMENTS, DOG_IS_SKY], crowds=[(1, 0)])
    write_mask2former(workspace, "panoptic")
    metrics = workspace.run_all()
    cat, dog, sky = 1, 1 / 1.5, (1 + 9 / 12) / 2
    assert [metrics[name] for name in ("PQ", "PQ_th", "PQ_st", "RQ_th")] == pytest.approx(
        [(cat + dog + sky) / 3, (cat + dog) / 2, sky, (cat + dog) / 2]
    )


@pytest.mark.parametrize(
    ("write_model", "override"),
    [(write_mask2former, "dataset.val.type=coco"), (write_mask2former, ""), (write_oneformer, "")],
)
def test_mask_ap_is_pycocotools(workspace, write_model, override):
    truths = [np.roll(SEGMENTS, n, axis=n % 2) for n in range(4)]
    write_data(workspace, [*truths, DOG_IS_SKY, np.full_like(SEGMENTS, 3)], crowds=[(1, 0)])
    write_model(workspace, "instance")
    metrics = workspace.run_all(*override.split())
    truth = COCO("instances.json")
    oracle = COCOeval(truth, truth.loadRes("results/trt_evaluate/coco_predictions.json"), "segm")
    for step in (oracle.evaluate, oracle.accumulate, oracle.summarize):
        step()
    assert [metrics[name] for name in FIGURES] == pytest.approx(oracle.stats)
    assert 0.2 < workspace.headline == metrics["AP"] < 0.9

    found = read_json("trt_inference/instances/0.json")["instances"]
    assert [(item["category_id"], item["label"]) for item in found] == [(1, "cat"), (1, "cat"), (3, "dog")]
    assert all(nearly(coco_masks.decode(item["segmentation"]), n == SCENE) for n, item in enumerate(found))
    (prediction,) = workspace.engine().predict(COLOURS[SCENE], "cpu", threshold=0.75)
    assert [nearly(item.mask, n == SCENE) for n, item in enumerate(prediction.instances)] == [True, True]


def test_the_threshold_of_inference_does_not_cut_average_precision(scene):
    write_mask2former(scene, "instance")
    assert scene.run_all("model.object_mask_threshold=1")["AP"] == pytest.approx(1)
    assert read_json("trt_inference/instances/0.json")["instances"] == []


@pytest.mark.parametrize(("mode", "figure"), [("semantic", "mIOU"), ("instance", "AP"), ("panoptic", "PQ")])
def test_ids_with_gaps_count_from_one_unless_contiguous(scene, mode, figure):
    write_mask2former(scene, mode, np.array([0, 0, 2, 3, 3]), count=4)
    assert scene.run_all("dataset.contiguous_id=false")[figure] == pytest.approx(1)
    assert scene.run("evaluate")[figure] < 0.6


def test_masks_come_at_the_size_of_the_image(scene):
    write_mask2former(scene, "panoptic")
    scene.run("gen_trt_engine")
    (prediction,) = scene.engine().predict(COLOURS[SCENE].repeat(3, 0).repeat(2, 1), "cpu")
    assert nearly(prediction.ids, SEGMENTS.repeat(3, 0).repeat(2, 1) + 1)


def test_one_oneformer_engine_is_asked_for_any_mode(scene):
    write_oneformer(scene, "panoptic")
    scene.run("gen_trt_engine", "export.task=semantic")
    (prediction,) = scene.engine().predict("images/0.png", "cpu", mode="panoptic")
    assert len(prediction.segments) == 4


def test_evaluate_needs_no_label_map_and_warns_of_one_that_disagrees(scene, caplog):
    write_mask2former(scene, "panoptic")
    assert scene.run_all("dataset.label_map=null")["PQ"] == 1
    assert "No class is known to be stuff" in caplog.text
    write_json("labels.json", CATEGORIES[::-1])
    assert scene.run("evaluate")["PQ"] == 1
    assert "scored as 'cat', as in the annotations, but the label map calls it 'sky'" in caplog.text


def test_inference_takes_names_from_the_engine_without_a_label_map(scene):
    write_mask2former(scene, "panoptic")
    scene.run("gen_trt_engine")
    scene.run("inference", "dataset.label_map=null", "model.sem_seg_head.num_classes=3")
    first = read_json("trt_inference/panoptic/0.json")["segments_info"][0]
    assert (first["label"], first["category_id"]) == ("cat", None)


def test_overlays_never_replace_the_images(scene):
    write_mask2former(scene, "semantic")
    scene.write_image("images/photo.jpg", (1, 2, 3))
    before = Path("images/photo.jpg").read_bytes()
    with pytest.raises(OptionError, match="would replace the images"):
        scene.run_all("inference.results_dir=images")
    assert Path("images/photo.jpg").read_bytes() == before


def test_a_dry_run_asks_only_for_the_keys_of_the_datasets_type(workspace):
    workspace.write_spec("mask2former", "dataset: {val: {type: coco}}")
    missing = dry_run(Action.EVALUATE, Document(Path("spec.yaml")), "mask2former").split("evaluate:\n#")[1]
    assert missing.replace("#", "").split() == ["dataset.val.img_dir", "dataset.val.instance_json"]


@pytest.mark.parametrize(
    ("mode", "overrides", "message"),
    [
        ("semantic", "dataset.contiguous_id=false", "'sky' in .* would be its class number 4"),
        ("panoptic", "dataset.val.type=coco", "finds panoptic segments"),
        ("instance", "dataset.val.type=ade", "finds instances"),
        ("panoptic", "dataset.val.panoptic_json=instances.json", "one panoptic annotation"),
        ("panoptic", "dataset.val.panoptic_dir=ade", "does not list"),
        ("semantic", "dataset.val.type=ade dataset.val.annot_file=labels.json", "Line 1 of"),
        ("semantic", "dataset.label_map=spec.yaml", "not valid JSON"),
    ],
)
def test_data_that_does_not_suit_is_refused(scene, mode, overrides, message):
    write_mask2former(scene, mode)
    with pytest.raises(Error, match=message):
        scene.run_all(*overrides.split())


def test_a_class_beyond_the_known_ones_is_refused(scene):
    write_mask2former(scene, "instance", np.array([0, 0, 1, 2, 7]), count=8)
    with pytest.raises(InputError, match="class index 7, beyond its 3 classes"):
        scene.run_all("model.sem_seg_head.num_classes=3")


@pytest.mark.parametrize(
    ("write_model", "other"), [(write_mask2former, "oneformer"), (write_oneformer, "mask2former")]
)
def test_the_other_networks_model_is_refused(scene, write_model, other):
    write_model(scene, "panoptic")
    scene.write_spec(other)
    with pytest.raises(ModelError, match="This network takes"):
        scene.run("gen_trt_engine")
