"""`ocdnet`, with a model whose probability map is the image's blue channel."""

from pathlib import Path

import cv2
import numpy as np
import pyclipper
import pytest
import shapely
from PIL import Image

from camshaft.core.errors import InputError, ModelError, OptionError
from camshaft.vision.tasks.text_detection.labels import LabelledText, Word
from camshaft.vision.tasks.text_detection.matching import match

SPEC = """
gen_trt_engine: {width: 160, height: 96}
dataset: {validate_dataset: {data_path: [data]}}
inference: {input_folder: data/img}
"""
# A core of 40 x 10 grows by 40 * 10 * 1.5 / 100 = 6 on each side.
CORES = {"upper": (20, 20, 60, 30), "lower": (90, 60, 130, 70)}
UPPER, LOWER = "14,14,66,14,66,36,14,36", "84,54,136,54,136,76,84,76"


def picture(*cores, level=255):
    pixels = np.zeros((96, 160, 3), np.uint8)
    for left, top, right, bottom in cores:
        pixels[top : bottom + 1, left : right + 1, 2] = level
    return pixels


def label(workspace, name, pixels, *lines):
    workspace.write_image(f"data/img/{name}.png", pixels)
    Path("data/gt").mkdir(exist_ok=True)
    Path(f"data/gt/gt_{name}.txt").write_text("\r\n".join(lines), "utf-8-sig")


def write_model(workspace):
    workspace.write_graph(
        "(float[N,3,H,W] input) => (float[N,1,H,W] pred) {c = Conv(input, w, b) pred = Clip(c, low, high)}",
        w=np.float32([1, 0, 0]).reshape(1, 3, 1, 1),
        b=np.float32([122.67891434 / 255]),
        low=np.float32(0),
        high=np.float32(1),
    )


@pytest.fixture
def ocdnet(workspace):
    write_model(workspace)
    workspace.write_spec("ocdnet", SPEC)
    label(workspace, "both", picture(*CORES.values()), f"{UPPER},exit", f"{LOWER},###")
    label(workspace, "faint", picture(CORES["upper"], level=128), f"{UPPER},1,000,000")
    label(workspace, "blank", picture(*CORES.values()))
    return workspace


def test_the_three_actions(ocdnet):
    metrics = ocdnet.run_all()
    assert (metrics["Precision"], metrics["Recall"]) == (1 / 3, 1 / 2)
    assert metrics["F-measure"] == ocdnet.headline == 0.4
    counts = [row[1:] for row in ocdnet.rows("trt_evaluate/per_image.csv")[1:]]
    assert counts == [["0", "2", "0"], ["1", "1", "1"], ["0", "0", "1"]]
    folder = Path("results/trt_inference")
    assert set((folder / "both.txt").read_text().split()) == {f"{UPPER},1.000000", f"{LOWER},1.000000"}
    assert (folder / "faint.txt").read_text() == ""
    assert Image.open(folder / "faint_pred.jpg").getpixel((40, 25)) == pytest.approx(128, abs=3)
    assert np.argmax(Image.open(folder / "both_result.jpg").getpixel((40, 14))) == 0
    assert ocdnet.run("evaluate", "evaluate.post_processing.args.box_thresh=0.4")["Recall"] == 1


def test_regions_are_in_the_images_own_pixels_and_the_best_are_kept(ocdnet):
    ocdnet.run("gen_trt_engine")
    pixels = picture(CORES["upper"]) + picture(CORES["lower"], level=200)
    pixels[24:26, 30:32] = 0  # A hole is no region.
    (found,) = ocdnet.engine().predict(pixels.repeat(2, 0).repeat(3, 1), "cpu")
    assert found.scores == pytest.approx([1 - 4 / (41 * 11), 200 / 255], abs=1e-4)
    assert found.outlines[0] == pytest.approx(np.array(UPPER.split(","), int).reshape(4, 2) * (3, 2))
    (best,) = ocdnet.engine().predict(pixels, "cpu", max_candidates=1)
    assert best.scores == pytest.approx(found.scores[:1])


@pytest.mark.parametrize("polygon", [False, True])
def test_regions_grow_as_clipper_grows_them(ocdnet, polygon):
    ocdnet.run("gen_trt_engine")
    bent = [(30, 30), (80, 50), (130, 30), (130, 45), (80, 65), (30, 45)]
    core = np.array(bent if polygon else [(40, 30), (120, 50), (116, 66), (36, 46)])
    pixels = cv2.fillPoly(picture(), [core], (0, 0, 255))
    (found,) = ocdnet.engine().predict(pixels, "cpu", polygon=polygon)
    offset, shape = pyclipper.PyclipperOffset(), shapely.Polygon(core)
    offset.AddPath(core, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    grown = shapely.Polygon(*offset.Execute(shape.area * 1.5 / shape.length))
    expected = grown if polygon else grown.minimum_rotated_rectangle
    assert shapely.Polygon(*found.outlines).hausdorff_distance(expected) < 1.5


def test_matching_equals_a_plain_reckoning_with_opencvs_areas():
    random, total = np.random.default_rng(0), np.zeros(3, int)

    def shared(a, b):
        return cv2.intersectConvexConvex(a, b)[0]

    def iou(a, b):
        return shared(a, b) / (cv2.contourArea(a) + cv2.contourArea(b) - shared(a, b))

    for _ in range(40):
        boxes = random.uniform((0, 0, 20, 10, 0), (100, 100, 50, 20, 180), (random.integers(8), 5))
        guesses = np.vstack([boxes, boxes[:2]])
        guesses += random.normal(0, 2.5, guesses.shape)
        truth, found = ([cv2.boxPoints((b[:2], b[2:4], b[4])) for b in group] for group in (boxes, guesses))
        words = [Word(outline, random.random() < 0.25) for outline in truth]
        ignored = [word.outline for word in words if word.ignored]
        kept = [f for f in found if all(shared(f, i) / cv2.contourArea(f) <= 0.5 for i in ignored)]
        taken = set()
        for word in (word for word in words if not word.ignored):
            taken.update([n for n, f in enumerate(kept) if n not in taken and iou(word.outline, f) > 0.5][:1])
        expected = (len(taken), len(kept), len(words) - len(ignored))
        assert match(words, found)[:3] == expected
        total += expected
    assert 0 < total[0] < min(total[1:])


def test_crossed_corners_are_untangled_and_flat_outlines_are_counted_apart():
    square = np.array([(0, 0), (9, 0), (9, 9), (0, 9)])
    assert match([Word(square[[0, 1, 3, 2]], False), Word(square * (1, 0), False)], [square]) == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("layout", "line", "points", "ignored"),
    [
        ("ICDAR2015Dataset", f"{UPPER},4,99", 4, False),
        ("ICDAR2015Dataset", f"{UPPER},2015", 4, False),
        ("ICDAR2015Dataset", f"{UPPER},Hello, world", 4, False),
        ("ICDAR2015Dataset", f'{UPPER}, "###"', 4, True),
        ("ICDAR2015Dataset", f"{UPPER},10,30,10,20,42", 6, False),
        ("ICDAR2015Dataset", UPPER, 4, False),
        ("ICDAR2015Dataset", f"{UPPER},###,\n,,,".replace(",", ";"), 4, True),
        ("UberDataset", "0 0 9 0 9 9 0 0\tMain\tWORD", 4, False),
        ("UberDataset", "0 0 9 0 9 9 0 0\tMain Street\tSTREET_NAME", 4, True),
    ],
)
def test_lines_of_labels(tmp_path, layout, line, points, ignored):
    (path := tmp_path / "gt.txt").write_text(line)
    (word,) = LabelledText((), layout).words(path)
    assert (len(word.outline), word.ignored) == (points, ignored)


def test_a_list_of_pairs_and_an_image_named_like_the_log(ocdnet):
    label(ocdnet, "log", picture(CORES["upper"]), f"{UPPER},exit")
    Path("data/list.txt").write_text("img/log.png\tgt/gt_log.txt\nimg/faint.png gt/gt_faint.txt\n")
    metrics = ocdnet.run_all("dataset.validate_dataset.data_path=data/list.txt")
    assert (metrics["Precision"], metrics["Recall"]) == (1, 0.5)
    assert Path("results/trt_inference/log.regions.txt").read_text().startswith(UPPER)


def test_the_order_of_channels_is_the_specs_and_another_size_is_pointed_out(ocdnet, caplog):
    ocdnet.run("gen_trt_engine", "gen_trt_engine.img_mode=RGB")
    assert ocdnet.run("evaluate")["found_regions"] == 0
    ocdnet.run("inference", "inference.width=1280", "inference.height=736")
    assert "asks for images of 736x1280" in caplog.text
    with pytest.raises(OptionError, match=r"img_mode is RGB, and inference\.img_mode is BGR"):
        ocdnet.run("inference", "gen_trt_engine.img_mode=RGB", "inference.img_mode=BGR")


def test_bad_labels_and_models_are_refused(ocdnet):
    ocdnet.run("gen_trt_engine")
    Path("data/gt/gt_both.txt").write_text("14,14,66,36,exit")
    with pytest.raises(InputError, match=r"'14,14,66,36,exit' of .*gt_both\.txt is no outline"):
        ocdnet.run("evaluate")
    Path("data/gt/gt_both.txt").unlink()
    with pytest.raises(InputError, match="has no labels"):
        ocdnet.run("evaluate")
    ocdnet.write_graph("(float[N,3,H,W] input) => (float[N,3,H,W] pred) {pred = Identity(input)}")
    ocdnet.run("gen_trt_engine")
    with pytest.raises(InputError, match="not within 0 to 1"):
        ocdnet.run("inference")
    ocdnet.write_graph("(float[N,3,2,2] input) => (float[N,12] y) {y = Flatten(input)}")
    with pytest.raises(ModelError, match="A text detector gives a map"):
        ocdnet.run("gen_trt_engine")
