from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image
from scipy import ndimage
from sklearn import metrics as sklearn

from camshaft.core.errors import InputError, ModelError, OptionError

COLOURS = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255]])
PALETTE = [
    {"seg_class": name, "mapping_class": name, "label_id": n, "rgb": COLOURS[n].tolist()}
    for n, name in enumerate(["red", "green", "blue"])
]
STRIPES = np.uint8([0] * 16 + [1] * 16 + [2] * 32) * np.ones((40, 1), np.uint8)
POOLED = "AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (input)"


def write_spec(workspace, palette=PALETTE, **keys):
    segment = {"root_dir": "data", "predict_split": "val", "label_transform": "None", "palette": palette}
    workspace.write_spec("segformer", yaml.safe_dump({"dataset": {"segment": segment | keys}}))


def two_classes(workspace):
    """Red, and the rest."""
    workspace.write_graph(
        f"(float[N, 3, 32, 32] input) => (float[N, 2, 8, 8] output) {{p = {POOLED} output = Conv(p, w)}}",
        w=np.float32([[1, 0, 0], [-1, 0, 0]])[..., None, None],
    )


def write_stripes(workspace):
    """The class is the strongest channel, at a stride of 4. Five images leave a partial batch."""
    workspace.write_graph(f"(float[N, 3, 32, 32] input) => (float[N, 3, 8, 8] output) {{output = {POOLED}}}")
    for name in "abcde":
        workspace.write_image(f"data/images/val/{name}.png", COLOURS[STRIPES])
    rewrite_masks(workspace, STRIPES)


@pytest.fixture
def stripes(workspace):
    write_stripes(workspace)
    write_spec(workspace)
    return workspace


def rewrite_masks(workspace, pixels):
    for name in "abcde":
        workspace.write_image(f"data/masks/val/{name}.png", pixels)


def test_the_three_actions(stripes):
    stripes.write_image(
        "data/masks/val/e.png", np.where(STRIPES == 0, 1, np.where(STRIPES == 2, 255, STRIPES))
    )
    metrics = stripes.run_all()
    assert metrics["images"] == 5
    assert metrics["per_class"]["red"] == pytest.approx(
        {"precision": 4 / 5, "Recall": 1, "F1 Score": 8 / 9, "iou": 4 / 5}
    )
    assert metrics["mIOU"] == stripes.headline == pytest.approx((4 / 5 + 5 / 6 + 1) / 3)
    assert (metrics["Acc"], metrics["ignored_pixels"]) == pytest.approx((17 / 18, 0.1))
    assert stripes.rows("trt_evaluate/confusion_matrix.csv")[2] == ["green", "640", "3200", "0"]
    assert stripes.rows("trt_evaluate/per_class.csv")[3] == ["blue", "1.0", "1.0", "1.0", "1.0", "5120"]
    assert np.array_equal(Image.open("results/trt_inference/mask_labels/e.png"), STRIPES)
    assert np.array_equal(Image.open("results/trt_inference/vis_overlay/e.png"), COLOURS[STRIPES])
    (prediction,) = stripes.engine().predict(COLOURS[STRIPES], "cpu")
    assert np.array_equal(prediction.classes, STRIPES)
    assert prediction.labels == ("red", "green", "blue")


def test_camvid_scores_as_an_independent_pipeline_does(workspace, shared):
    """The model is a linear fit of the classes to colour and height, so it is right about half the time."""
    root = shared / "data/camvid"
    names = (root / "classes.txt").read_text().split()
    paths = sorted((root / "images").iterdir())
    truth = np.array([Image.open(root / "masks" / path.name) for path in paths])
    small = np.array([Image.open(path).resize((96, 64), Image.Resampling.BILINEAR) for path in paths])
    inputs = np.float32(small / 127.5 - 1).transpose(0, 3, 1, 2)
    wanted = np.eye(12)[ndimage.zoom(truth, (1, 64 / 360, 96 / 480), order=0)][..., :11]
    usual = wanted.mean(axis=(0, 2), keepdims=True)
    weights = np.linalg.lstsq(inputs.transpose(0, 2, 3, 1).reshape(-1, 3), (wanted - usual).reshape(-1, 11))[
        0
    ]
    workspace.write_graph(
        "(float[N, 3, 64, 96] input) => (float[N, 11, 16, 24] output) "
        f"{{p = {POOLED} c = Conv(p, w) output = Add(c, b)}}",
        w=np.float32(weights.T[..., None, None]),
        b=np.float32(usual[:, 2::4].transpose(0, 3, 1, 2)),
    )
    for kind in ("images", "masks"):
        Path("data", kind).mkdir(parents=True)
        Path("data", kind, "val").symlink_to(root / kind)
    write_spec(workspace, [{"seg_class": name, "label_id": n} for n, name in enumerate(names)])
    metrics = workspace.run_all()

    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"input": inputs})
    zoomed = [
        [ndimage.zoom(p, (22.5, 20), order=1, mode="nearest", grid_mode=True) for p in x] for x in logits
    ]
    expected = np.argmax(zoomed, axis=1)
    written = np.array([Image.open(f"results/trt_inference/mask_labels/{path.name}") for path in paths])
    assert (written != expected).mean() < 1e-5  # Ties in the last bit.
    pair = truth[truth < 11], written[truth < 11]
    assert 0.4 < metrics["Acc"] == pytest.approx(sklearn.accuracy_score(*pair))
    ious = sklearn.jaccard_score(*pair, average=None)
    assert [metrics["per_class"][name]["iou"] for name in names] == pytest.approx(ious)
    assert metrics["mIOU"] == pytest.approx(ious.mean())


def in_palette_mode(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(COLOURS[STRIPES]),
        Image.fromarray(COLOURS[STRIPES]).convert("RGBA"),
        Image.fromarray(STRIPES).convert("RGB"),
        Image.fromarray(STRIPES.astype(np.uint16)),
        in_palette_mode(2 - STRIPES, COLOURS[::-1]),
        in_palette_mode(STRIPES, COLOURS // 2),
    ],
    ids=["colours", "alpha", "ids thrice", "16 bits", "the palette's colours", "other colours"],
)
def test_masks_as_people_save_them(stripes, mask):
    for path in Path("data/masks/val").iterdir():
        mask.save(path)
    assert stripes.run_all()["mIOU"] == 1


def test_grey_levels_stand_for_classes_as_in_training(stripes):
    write_spec(stripes, [entry | {"rgb": [85 * n]} for n, entry in enumerate(PALETTE)])
    rewrite_masks(stripes, STRIPES * 85)
    metrics = stripes.run_all()
    assert (metrics["mIOU"], metrics["ignored_pixels"]) == (1, 0)


def test_id_zero_is_not_the_class_that_is_drawn_black(stripes):
    write_spec(stripes, [*PALETTE[:2], PALETTE[2] | {"rgb": [0, 0, 0]}])
    rewrite_masks(stripes, STRIPES * 0)
    assert stripes.run_all()["Acc"] == 0.25


def test_a_void_level_does_not_turn_grey_levels_into_ids(stripes):
    write_spec(stripes, [entry | {"rgb": [85 * n]} for n, entry in enumerate(PALETTE)])
    rewrite_masks(stripes, np.vstack([STRIPES[:36] * 85, np.full((4, 64), 255, np.uint8)]))
    metrics = stripes.run_all()
    assert (metrics["mIOU"], metrics["ignored_pixels"]) == pytest.approx((1, 0.1))


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize(("levels", "right"), [((0, 1, 2), 1 / 4), ((200, 100, 0), 1 / 2)])
def test_a_black_mask_is_read_as_the_others_are(stripes, mode, levels, right):
    """Black is both red's id and blue's colour."""
    write_spec(stripes, [entry | {"rgb": [200 - 100 * n]} for n, entry in enumerate(PALETTE)])
    for name in "abcde":
        pixels = np.uint8(levels)[STRIPES] * (name != "a")
        Image.fromarray(pixels).convert(mode).save(f"data/masks/val/{name}.png")
    assert stripes.run_all()["Acc"] == pytest.approx((4 + right) / 5)


def test_nearly_white_is_the_class_that_is_drawn_white(stripes):
    two_classes(stripes)
    palette = [{"seg_class": name, "label_id": n, "rgb": 255 - 255 * n} for n, name in enumerate("ab")]
    write_spec(stripes, palette, label_transform="norm")
    rewrite_masks(stripes, np.uint8(STRIPES == 0) * 255)
    stripes.write_image("data/masks/val/a.png", np.uint8(STRIPES == 0) * 250 + 2)
    assert stripes.run_all()["mIOU"] == 1


def test_masks_that_go_mostly_unscored_draw_a_warning(stripes, caplog):
    rewrite_masks(stripes, STRIPES * 85)
    assert stripes.run_all()["ignored_pixels"] == 0.75
    assert "75% of the masks' pixels are of no class" in caplog.text


def test_classes_are_merged_and_ranked_by_label_id(stripes):
    two_classes(stripes)
    entries = [("green", 30, "blue"), ("blue", 20, "blue"), ("red", 10, "red")]
    write_spec(stripes, [{"seg_class": a, "label_id": n, "mapping_class": b} for a, n, b in entries])
    rewrite_masks(stripes, np.uint8([10, 30, 20])[STRIPES])
    metrics = stripes.run_all()
    assert (metrics["mIOU"], metrics["ignored_pixels"], list(metrics["per_class"])) == (1, 0, ["red", "blue"])


@pytest.mark.parametrize("mask", [np.uint8(STRIPES > 0) * 255, np.uint8(STRIPES > 0) * 253 + 1, STRIPES > 0])
@pytest.mark.parametrize("rgb", [None, 1, 255])
def test_black_and_white_masks_under_taos_defaults(stripes, mask, rgb):
    two_classes(stripes)
    names = ["foreground", "background"]
    palette = rgb and [
        {"seg_class": name, "label_id": n, "rgb": [n * rgb] * 3} for n, name in enumerate(names)
    ]
    write_spec(stripes, palette, label_transform="norm")
    rewrite_masks(stripes, mask)
    metrics = stripes.run_all()
    assert (metrics["mIOU"], metrics["ignored_pixels"], list(metrics["per_class"])) == (1, 0, names)


def test_a_spec_and_an_export_of_tao_5(stripes):
    stripes.write_graph(
        "(float[N, 3, 64, 64] input) => (int64[N, 1, 64, 64] output) {output = ArgMax <axis = 1> (input)}"
    )
    resize = {"augmentation_config": {"resize": {"keep_ratio": True}}}
    folders = {"img_dir": "data/images/val", "ann_dir": "data/masks/val", "pipeline": resize}
    dataset = {"test_dataset": folders, "palette": PALETTE, "img_norm_cfg": {"mean": 51, "std": 102}}
    stripes.write_spec("segformer", yaml.safe_dump({"dataset": dataset}))
    assert stripes.run_all()["mIOU"] == 1
    assert [stripes.engine().recipe[key] for key in ("resize", "mean", "std")] == ["letterbox", [0.2], [0.4]]


def test_masks_are_paired_by_name_not_by_order(stripes):
    for name, classes in (("1", STRIPES), ("10", 2 - STRIPES), ("é", STRIPES[:, ::-1])):
        stripes.write_image(f"data/images/other/frame_{name}.BMP", COLOURS[classes])
        stripes.write_image(f"data/masks/other/{name}_mask.png", classes)
    Path("data/masks/other/.DS_Store").touch()
    assert stripes.run_all("dataset.segment.validation_split=other")["mIOU"] == 1


def test_a_damaged_mask_is_named_and_counted(stripes, caplog):
    Path("data/masks/val/b.png").write_bytes(b"")
    metrics = stripes.run_all()
    assert (metrics["images"], metrics["unreadable_images"], metrics["mIOU"]) == (4, 1, 1)
    assert "masks/val/b.png" in caplog.text


def test_jpegs_of_one_name_get_lossless_masks_of_their_own(stripes):
    stripes.write_image("new/left/a.jpg", (255, 0, 0))
    stripes.write_image("new/right/a.jpg", (0, 0, 255))
    stripes.run_all("inference.images=new")
    written = {p.name: np.unique(Image.open(p)).tolist() for p in Path("results").glob("*/mask_labels/*")}
    assert written == {"left_a_jpg.png": [0], "right_a_jpg.png": [2]}


@pytest.mark.parametrize(
    ("spoil", "override", "error", "message"),
    [
        (lambda w: Path("data/masks/val/c.png").unlink(), "", InputError, "c.png has no masks"),
        (lambda w: rewrite_masks(w, STRIPES.T), "", InputError, "is 40x64, but its image is 64x40"),
        (lambda w: rewrite_masks(w, STRIPES + 9), "", InputError, "No pixel"),
        (lambda w: write_spec(w, PALETTE[:2]), "", InputError, "scores 3 classes, but the palette maps to 2"),
        (lambda w: write_spec(w, PALETTE * 2), "", OptionError, "should appear once"),
        (lambda w: None, "dataset.segment.label_transform=norm", InputError, "holds class ids"),
        (lambda w: None, "preprocess.resize=shorter_side", OptionError, "crops"),
        (
            lambda w: w.write_graph("(float[N,3,8,8] x) => (float[N,192] y) {y = Flatten(x)}"),
            "",
            ModelError,
            "y ",
        ),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(stripes, spoil, override, error, message):
    spoil(stripes)
    with pytest.raises(error, match=message):
        stripes.run_all(*override.split())
