import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from camshaft.core.errors import InputError, ModelError, OptionError
from camshaft.vision.coco_scores import FIGURES, decode_mask
from camshaft.workflow.recipes import calibration_batches
from tests.vision.coco_oracle import oracle_scores
from tests.vision.test_caption import WORDS, write_tokenizer
from tests.workflow import detectors
from tests.workflow.detectors import SCENES, expected_labels, read_result, write_scenes, written_labels

SPEC = """
model: {text_encoder_type: tokenizer, max_text_len: 16}
dataset:
  test_data_sources: {image_dir: images, json_file: truth.json}
  infer_data_sources: {image_dir: [images], captions: [blue, green light, red]}
"""
REFERRING = (
    "dataset.test_data_sources={data_type: VG, json_file: truth.jsonl}",
    "dataset.infer_data_sources={data_type: VG, captions: asked.jsonl}",
)
# A query answers to its colour's word, and to `light` where that may attend to the word.
READING = """
    ids = Unsqueeze(input_ids, second)  named = Equal(ids, colour_ids)  marks = Cast<to = 1>(named)
    attends = Cast<to = 1>(text_token_mask)  reached = MatMul(marks, attends)  near = Greater(reached, half)
    is_light = Equal(ids, light_id)  qualified = And(near, is_light)  owns = Or(named, qualified)
    answers = Where(owns, logit, never)  real = Unsqueeze(attention_mask, second)
    pred_logits = Where(real, answers, impossible)  pred_boxes = Identity(fractions)
"""
MASKS = "signed = Sub(lit, half)  pred_masks = Unsqueeze(signed, two)"
UNION = """
    wanted = Gather<axis = 1>(signed, in_union)  foreground = ReduceMax<axes = [1]>(wanted)
    background = Neg(foreground)  union_mask_logits = Concat<axis = 1>(background, foreground)
    no_targets = ReduceMin<axes = [2, 3], keepdims = 0>(background)
"""


def prepare(workspace, network, length="16", in_union=None):
    outputs, head = f"float[N, 3, {length}] pred_logits, float[N, 3, 4] pred_boxes", READING
    if network == "mask_grounding_dino":
        outputs, head = f"{outputs}, float[N, 3, 1, 64, 64] pred_masks", head + MASKS
    if in_union:
        outputs, head = (
            f"{outputs}, float[N, 1] no_targets, float[N, 2, 64, 64] union_mask_logits",
            head + UNION,
        )
    detectors.write_finder(
        workspace,
        f"(float[N, 3, 64, 64] inputs, int64[N, {length}] input_ids, bool[N, {length}] attention_mask, "
        f"int64[N, {length}] position_ids, int64[N, {length}] token_type_ids, "
        f"bool[N, {length}, {length}] text_token_mask) => ({outputs})",
        head,
        second=[1],
        colour_ids=[[WORDS.index(word)] for word in ("red", "green", "blue")],
        light_id=WORDS.index("light"),
        impossible=-np.inf,
        in_union=in_union or [0],
        **detectors.IMAGENET,
    )
    workspace.write_spec(network, SPEC)
    write_tokenizer(Path("tokenizer"))
    return write_scenes(workspace, (8, 3, 40))


def rectangles(image, *channels):
    size, objects = SCENES[image]
    mask = np.zeros(size, bool)
    for channel, _, (x1, y1, x2, y2) in objects:
        mask[y1:y2, x1:x2] = channel in channels
    return mask


@pytest.mark.parametrize(("network", "length"), [("grounding_dino", "L"), ("mask_grounding_dino", "16")])
def test_phrases_find_their_rectangles_and_score_as_pycocotools_does(workspace, network, length):
    truth = prepare(workspace, network, length)
    assert workspace.run_all()["AP"] == pytest.approx(1)
    assert [written_labels(image) for image in SCENES] == [expected_labels(image) for image in SCENES]

    detectors.spoil(truth)
    metrics, found = workspace.run("evaluate"), read_result("trt_evaluate/coco_predictions.json")
    for prefix, kind in [("", "bbox"), ("mask_", "segm")][: 1 + network.startswith("mask")]:
        assert 0.2 < metrics[f"{prefix}AP"] < 0.9
        ours = {name: metrics[prefix + name] for name in FIGURES}
        assert ours == pytest.approx(oracle_scores(truth, found, kind), abs=1e-12)


def test_predict_takes_captions_from_any_folder(workspace, monkeypatch):
    prepare(workspace, "grounding_dino")
    workspace.run("gen_trt_engine")
    engine = workspace.engine()
    monkeypatch.chdir("images")

    def seen(**options):
        (prediction,) = engine.predict("wide.png", "cpu", **options)
        return [(item.index, item.label, round(item.score * 255)) for item in prediction.objects]

    assert seen() == [(0, "blue", 240), (2, "red", 204)]
    assert seen(captions="RED") == [(0, "RED", 204)]
    # A phrase scores the mean of its tokens, and `red` is not taken for the start of `redder`.
    assert seen(captions=["redder", "red"], threshold=0.3) == [(1, "red", 204), (0, "redder", 102)]
    with pytest.raises(OptionError, match="no captions"):
        seen(captions=[])
    with pytest.raises(InputError, match="takes 18 tokens, but the model takes 16"):
        seen(captions=["red"] * 8)


def test_kitti_truth_and_calibration_take_their_phrases_from_the_spec(workspace):
    prepare(workspace, "grounding_dino")
    kitti = "~dataset.test_data_sources.json_file", "dataset.test_data_sources.label_dir=kitti"
    assert workspace.run_all(*kitti)["AP_per_class"] == pytest.approx(dict.fromkeys(detectors.NAMES, 1))
    engine, spec = workspace.engine(), workspace.spec("~dataset.infer_data_sources")
    shapes = {tensor.name: engine.shape_range(tensor.name) for tensor in engine.inputs}
    (batch,) = calibration_batches(spec, engine.inputs, shapes, [Path("images/wide.png")])
    assert " ".join(WORDS[n] for n in batch["input_ids"][0, :9]) == "[CLS] green light . red . blue . [SEP]"


def test_masks_are_written_drawn_and_scored_only_where_the_truth_has_them(workspace):
    truth = prepare(workspace, "mask_grounding_dino")
    metrics = workspace.run_all("inference.color_map={red: [0, 100, 0]}")
    assert (
        metrics["mask_AP"] == read_result("trt_evaluate/latest_results.json")["mask_AP"] == pytest.approx(1)
    )
    assert list(Path("results/trt_evaluate").glob("detailed_results_OD_*.json"))
    assert Image.open("results/trt_inference/images_annotated/wide.png").getpixel((30, 30)) == (102, 50, 0)
    written = read_result("trt_inference/coco_annotations.json")["annotations"]
    assert np.array_equal(decode_mask(written[0]["segmentation"]), rectangles("tall.PNG", 1))
    (prediction,) = workspace.engine().predict("images/wide.png", "cpu")
    assert np.array_equal(prediction.objects[0].mask, rectangles("wide.png", 2))

    for item in truth["annotations"]:
        del item["segmentation"]
    Path("truth.json").write_text(json.dumps(truth))
    assert "mask_AP" not in workspace.run("evaluate")


def write_expressions(cases):
    """Each case is an image, an expression and the corners of what is meant."""
    truth = [
        {
            "file_name": f"/elsewhere/{image}",
            "sentence": {"raw": expression},
            "annotations": [{"segmentation": [[a, b, c, b, c, d, a, d]]} for a, b, c, d in boxes]
            or [{"empty": True}],
        }
        for image, expression, boxes in cases
    ]
    asked = [{"image_path": image, "expression": expression} for image, expression, _ in cases]
    for name, lines in ("truth.jsonl", truth), ("asked.jsonl", asked):
        Path(name).write_text("".join(json.dumps(line) + "\r\n" for line in lines))


def test_referring_expressions_score_as_scikit_learn_does(workspace):
    prepare(workspace, "mask_grounding_dino", in_union=[0, 1, 2])
    cases = [  # With the channels that the model will find.
        ("wide.png", "the red and the blue", [(16, 8, 48, 40), (72, 24, 120, 56)], (0, 2)),
        ("wide.png", "the blue", [(72, 24, 108, 56)], (2,)),
        ("tall.PNG", "the green light", [(8, 64, 56, 80)], (1,)),
        ("tall.PNG", "the red", [], ()),
        ("wide.png", "red", [], (0,)),
    ]
    write_expressions([case[:3] for case in cases])
    metrics = workspace.run_all(*REFERRING)
    pairs = []
    for image, _, boxes, channels in cases:
        true = rectangles(image)
        for x1, y1, x2, y2 in boxes:
            true[y1:y2, x1:x2] = True
        pairs.append((true.ravel(), rectangles(image, *channels).ravel()))
    assert metrics["gIoU"] == pytest.approx(
        100 * np.mean([jaccard_score(*p, zero_division=1) for p in pairs])
    )
    assert metrics["cIoU"] == pytest.approx(100 * jaccard_score(*np.hstack(pairs)))
    # The IoUs are 1, 3/4, 1/3, 1 and 0.
    counted = {"mAP50": 60, "mAP": 52, "T_acc": 50, "N_acc": 200 / 3, "Pr@0.7": 50, "Pr@0.8": 25}
    assert {name: metrics[name] for name in counted} == pytest.approx(counted)
    assert written_labels("wide_png.txt") == expected_labels("wide.png")
    assert written_labels("wide_png_2.txt") == expected_labels("wide.png")[:1]
    assert written_labels("tall_PNG.txt") == expected_labels("tall.PNG")


def test_an_object_outside_the_union_mask_is_dropped(workspace):
    prepare(workspace, "mask_grounding_dino", in_union=[0])
    write_expressions([("wide.png", "red and blue", [(16, 8, 48, 40)])])
    assert workspace.run_all(*REFERRING)["gIoU"] == 100
    (prediction,) = workspace.engine().predict("images/wide.png", "cpu", captions="the blue and the red")
    assert [item.label for item in prediction.objects] == ["red"]
    with pytest.raises(InputError, match=r"Line 1 of .*truth\.json is not a JSON object with file_name"):
        workspace.run("evaluate", "dataset.test_data_sources.data_type=VG")


def test_a_model_with_no_text_inputs_is_refused(workspace):
    prepare(workspace, "grounding_dino")
    detectors.write_detr(workspace)
    with pytest.raises(ModelError, match="takes images, then input_ids"):
        workspace.run("gen_trt_engine")
