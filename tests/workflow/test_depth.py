import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn import linear_model, metrics

import camshaft
from camshaft.workflow.recipes import calibration_batches

SPEC = """
preprocess: {scale: 1, mean: 0, std: 1}
dataset:
  test_dataset:
    data_sources: [{dataset_name: GenericDataset, data_file: data/list.txt}]
  infer_dataset:
    data_sources: ${dataset.test_dataset.data_sources}
"""
SIZE = (12, 16)
MAPS = Path("results/trt_inference/predicted_depth")
RANGE = (
    "gen_trt_engine={min_height: 4, opt_height: 6, max_height: 24, min_width: 4, opt_width: 8, max_width: 32}"
)


def write_mono(workspace, size="12, 16"):
    """The depth is a 32nd of the red."""
    workspace.write_graph(
        f"(float[N, 3, {size}] images) => (float[N, {size}] outputs)"
        "{red = Gather<axis = 1>(images, zero)  outputs = Div(red, step)}",
        zero=0,
        step=np.float32(32),
    )
    workspace.write_spec("depth_net", SPEC)


def write_stereo(workspace, size="12, 16", sides=("left", "right")):
    """The disparity is the left red less the right."""
    inputs = ", ".join(f"float[N, 3, {size}] {side}_image" for side in sides)
    workspace.write_graph(
        f"({inputs}) => (float[N, 1, {size}] disparity)"
        "{gap = Sub(left_image, right_image)  disparity = Gather<axis = 1>(gap, zero)}",
        zero=[0],
    )
    workspace.write_spec("depth_net", SPEC)


def write_list(*lines):
    Path("data/list.txt").write_text("\n".join(lines))


def write_pfm(path, values):
    height, width = values.shape
    Path(path).write_bytes(f"Pf\n{width} {height}\n-1.0\n".encode() + values[::-1].astype("<f4").tobytes())


def write_flat_pair(workspace, disparity, truth):
    workspace.write_image("data/l.png", (100 + disparity, 0, 0), truth.shape[::-1])
    workspace.write_image("data/r.png", (100, 0, 0), truth.shape[::-1])
    write_pfm("data/t.pfm", truth)
    write_list("l.png r.png t.pfm")


def source(**keys):
    return f"dataset.test_dataset.data_sources={json.dumps([{'data_file': 'data/list.txt', **keys}])}"


def errors(truth, predicted):
    return {
        "abs_rel": metrics.mean_absolute_percentage_error(truth, predicted),
        "sq_rel": metrics.mean_squared_error(truth**0.5, predicted / truth**0.5),
        "rmse": metrics.root_mean_squared_error(truth, predicted),
        "rmse_log": metrics.root_mean_squared_error(np.log(truth), np.log(predicted)),
    }


@pytest.mark.parametrize("relative", [False, True])
def test_mono_figures_are_scikit_learns_over_all_pixels(workspace, relative):
    random, pairs = np.random.default_rng(0), []
    write_mono(workspace)
    for number in range(5):
        red = random.integers(20, 256, SIZE)
        depth = (100 / (red + 10 * number) if relative else red / 32) * random.uniform(0.5, 2, SIZE)
        millimetres = (depth * 1000 * (random.random(SIZE) > number / 6)).astype(np.uint16)
        workspace.write_image(f"data/{number}/rgb.png", red.astype(np.uint8))
        workspace.write_image(f"data/{number}/depth.png", millimetres)
        valid = (millimetres > 1) & (millimetres < 10_000)
        truth, predicted = millimetres[valid] / 1000, red[valid] / 32
        if relative:
            truth, column = 1 / truth, predicted[:, None]
            predicted = linear_model.LinearRegression().fit(column, truth).predict(column)
        pairs.append((truth, predicted))
    write_list(*(f"{number}/rgb.png {number}/depth.png" for number in range(5)))
    found = workspace.run_all(f"model.model_type={'Relative' if relative else 'Metric'}DepthAnything")
    truth, predicted = np.hstack(pairs)
    distance = np.abs(np.log(predicted / truth)) / np.log(1.25)
    expected = errors(truth, predicted) | {f"d{n}": np.mean(distance < n) for n in (1, 2, 3)}
    assert {name: found[name] for name in expected} == pytest.approx(expected, 1e-5)
    assert 0 < workspace.headline == found["d1"] < found["d2"] < found["d3"] < 1
    assert sorted(path.name for path in MAPS.iterdir()) == [f"{number}_rgb.png" for number in range(5)]


@pytest.mark.parametrize("sides", [("left", "right"), ("right", "left")])
def test_stereo_figures_are_scikit_learns_for_each_pair(workspace, sides):
    random, each = np.random.default_rng(1), []
    write_stereo(workspace, sides=sides)
    for number in range(5):
        right, disparity = random.integers(0, 100, SIZE), random.integers(20, 150, SIZE)
        truth = (disparity + random.normal(0, 1 + number, SIZE)).astype(np.float32)
        truth[0, :number], truth[1, :number], truth[2, :number] = np.inf, 0, np.nan
        seen = random.random(SIZE) > 0.2
        images = {"l": right + disparity, "r": right, "seen": np.where(seen, 255, 128)}
        for name, values in images.items():
            workspace.write_image(f"data/{number}/{name}.png", values.astype(np.uint8))
        write_pfm(f"data/{number}/t.pfm", truth)
        valid = seen & (truth > 0) & (truth < 140)
        truth, predicted = truth[valid].astype(float), disparity[valid]
        wrong = {f"bp{n}": ~np.isclose(predicted, truth, 0, n) for n in (1, 2, 3)}
        wrong["d1"] = wrong["bp3"] & ~np.isclose(predicted, truth, 0.05, 0)
        shares = {name: values.mean() for name, values in wrong.items()}
        each.append(
            errors(truth, predicted) | shares | {"epe": metrics.mean_absolute_error(truth, predicted)}
        )
    write_list(*(f"{n}/l.png {n}/r.png {n}/t.pfm {n}/seen.png" for n in range(5)))
    found = workspace.run_all("dataset.max_disparity=140")
    expected = {name: np.mean([figures[name] for figures in each]) for name in each[0]}
    assert {name: found[name] for name in expected} == pytest.approx(expected, 1e-5)
    assert 0 < found["d1"] < found["bp3"]
    assert workspace.headline == 1 - found["bp1"]
    records = json.loads(Path("results/trt_evaluate/per_sample_results.json").read_text())
    assert [record["epe"] for record in records] == pytest.approx([figures["epe"] for figures in each])
    assert [records[4][key] for key in ("scene", "orig_hw", "engine_hw")] == ["4", [12, 16], [12, 16]]
    (prediction,) = workspace.engine().predict(("data/4/l.png", "data/4/r.png"), "cpu")
    np.testing.assert_array_equal(prediction.depth, disparity)


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_disparity_scales_with_the_width_and_holes_are_not_blended_in(workspace, resize):
    write_stereo(workspace)
    truth = np.full((18, 64), 44.0)
    truth[:, 2::8] = 0
    write_flat_pair(workspace, 10, truth)
    saving = ("inference.save_raw_pfm=true", "inference.save_raw_npy=true", f"preprocess.resize={resize}")
    assert workspace.run_all(*saving)["epe"] == pytest.approx(1)
    assert workspace.run("evaluate", "evaluate.score_at=image")["epe"] == pytest.approx(4)
    saved = cv2.imread(str(MAPS / "data_l.pfm"), cv2.IMREAD_UNCHANGED)
    assert saved.shape == truth.shape
    np.testing.assert_allclose(saved, 40, 1e-6)
    assert np.load(MAPS / "data_l.npy").shape == SIZE


def test_a_dynamic_engine_runs_at_the_size_that_each_action_asks_for(workspace):
    write_stereo(workspace, "H, W")
    write_flat_pair(workspace, 10, np.full((24, 32), 24.0))
    assert workspace.run_all(RANGE)["epe"] == pytest.approx(4)
    assert workspace.engine().shape_range("right_image") == ((1, 3, 4, 4), (1, 3, 6, 8), (4, 3, 24, 32))
    crop = "dataset.test_dataset.augmentation.crop_size"
    assert workspace.run("evaluate", f"{crop}=[12, 16]")["epe"] == pytest.approx(2)
    workspace.run(
        "inference", f"{crop}=[12, 16]", "inference={input_height: 9, input_width: 20, save_raw_npy: true}"
    )
    assert np.load(MAPS / "data_l.npy").shape == (9, 20)
    (prediction,) = workspace.engine().predict(("data/l.png", "data/r.png"), "cpu", size=(24, 32))
    np.testing.assert_allclose(prediction.depth, 10)
    with pytest.raises(camshaft.Error, match="4x4 to 24x32, not 518x518"):
        workspace.run("evaluate", f"{crop}=518")


def test_a_fixed_engine_ignores_the_training_crop_and_takes_the_specs_statistics(workspace):
    write_mono(workspace)
    workspace.write_spec("depth_net", SPEC.replace("preprocess", "#"))
    workspace.write_image("data/a.png", (255, 0, 0))
    write_pfm("data/a.pfm", np.full((12, 20), 2.0))
    write_list("a.png a.pfm")
    found = workspace.run_all(
        "dataset.test_dataset.augmentation={crop_size: 518, input_mean: 0, input_std: 0.03125}"
    )
    assert found["rmse"] == pytest.approx(1)
    with pytest.raises(camshaft.Error, match=r"differ in augmentation\.input_std"):
        workspace.run(
            "evaluate", *(f"dataset.{s}_dataset.augmentation.input_std={len(s)}" for s in ("test", "infer"))
        )


@pytest.mark.parametrize(
    ("name", "stored", "keys"),
    [
        ("t.PNG", np.full(SIZE, 2500, np.uint16), {}),
        ("t.png", np.full(SIZE, 640, np.uint16), {"dataset_name": "Kitti"}),
        ("t.png", np.full(SIZE, 10, np.uint8), {"truth_scale": 4}),
        ("t.png", np.full((*SIZE, 3), (1, 2, 10), np.uint8), {"truth_scale": 26218}),
        ("t.tiff", np.full(SIZE, 2.5, np.float32), {}),
        ("t.npy", np.full(SIZE, 2.5), {}),
    ],
)
def test_each_encoding_of_the_truth(workspace, name, stored, keys):
    write_mono(workspace)
    workspace.write_image("data/a b.png", (64, 0, 0), SIZE[::-1])
    (np.save if name.endswith("npy") else workspace.write_image)(f"data/{name}", stored)
    write_list("\ufeff# image, truth\r", f'"a b.png"\t{name}\r', "")
    assert workspace.run_all(source(**keys))["rmse"] == pytest.approx(0.5)


@pytest.mark.parametrize(("size", "share"), [((480, 640), 426 * 560), ((481, 640), 481 * 640)])
def test_only_nyus_frames_lose_their_border(workspace, size, share):
    write_mono(workspace)
    workspace.write_image("data/a.png", (64, 0, 0), size[::-1])
    write_pfm("data/t.pfm", np.full(size, 2.0))
    write_list("a.png t.pfm")
    workspace.run_all(source(dataset_name="NYUDV2"))
    (record,) = json.loads(Path("results/trt_evaluate/per_sample_results.json").read_text())
    assert record["scored_pixels"] == share


def test_what_cannot_be_scored_is_counted(workspace, caplog):
    write_mono(workspace)
    workspace.write_image("data/a.png", (64, 0, 0), SIZE[::-1])
    write_pfm("data/near.pfm", np.full(SIZE, 2.0))
    write_pfm("data/far.pfm", np.full(SIZE, 50.0))
    Path("data/cut.npy").write_bytes(b"\x93NUMPY")
    write_list(*(f"a.png {truth}" for truth in ("near.pfm", "far.pfm", "far.pfm", "cut.npy", "absent.pfm")))
    found = workspace.run_all()
    assert [found[key] for key in ("d1", "scored_share", "unscored_images", "unreadable_images")] == [
        1,
        1 / 3,
        2,
        2,
    ]
    assert "Only 33% of the pixels" in caplog.text
    assert len(list(MAPS.iterdir())) == 5


def test_a_mono_model_takes_a_folder_and_calibrates_on_single_images(workspace):
    write_mono(workspace)
    ramp = np.tile(np.arange(16, dtype=np.uint8) * 16, (12, 1))
    workspace.write_image("photos/a.png", ramp)
    workspace.run("gen_trt_engine")
    workspace.run("inference", "dataset.infer_dataset.data_sources=[{data_file: photos}]")
    picture = np.asarray(Image.open(MAPS / "a.png"))
    assert (picture[0, 0].tolist(), picture[0, -1].tolist()) == ([48, 18, 59], [122, 4, 3])  # Turbo's ends.
    engine = workspace.engine()
    np.testing.assert_array_equal(engine.predict("photos", "cpu")[0].depth, ramp / 32)
    shapes = {"images": engine.shape_range("images")}
    (batch,) = calibration_batches(workspace.spec(), engine.inputs, shapes, [Path("photos/a.png")])
    np.testing.assert_array_equal(batch["images"][0, 0], ramp)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("l.png r.png", r"should be LEFT RIGHT TRUTH \[MASK\]"),
        ("l.png small.png t.pfm", "the right one is 4x2"),
        ("l.png r.png small.png", r"truth .*small\.png is 4x2, but its image is 16x12"),
        ("l.png r.png grey.png", "truth_scale"),
        ("l.png r.png empty.pfm", "No pixel of the truth"),
    ],
)
def test_data_that_would_give_a_wrong_figure_is_refused(workspace, line, message):
    write_stereo(workspace)
    write_flat_pair(workspace, 10, np.full(SIZE, 10.0))
    workspace.write_image("data/small.png", (1, 1, 1), (4, 2))
    workspace.write_image("data/grey.png", np.ones(SIZE, np.uint8))
    write_pfm("data/empty.pfm", np.zeros(SIZE))
    write_list(line)
    workspace.run("gen_trt_engine")
    with pytest.raises(camshaft.Error, match=message):
        workspace.run("evaluate")
