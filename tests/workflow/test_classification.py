import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import camshaft
from camshaft.vision.images import find_images
from camshaft.workflow.recipes import calibration_batches
from tests.vision.test_inputs import write_video
from tests.workflow.conftest import BLUE, GREEN, MEAN_COLOUR, RED

TF2 = """
evaluate: {dataset_path: data/val, classmap: map.json, top_k: 2}
inference: {image_dir: data/val, classmap: map.json}
"""


def test_the_figures_are_scikit_learns(workspace):
    random = np.random.default_rng(0)
    colours, weights = random.integers(0, 256, (40, 3)), random.normal(size=(3, 6)).astype(np.float32)
    truth, scores = random.integers(0, 5, 40), (colours - 128) @ weights
    for number, (colour, label) in enumerate(zip(colours.tolist(), truth, strict=True)):
        workspace.write_image(f"val/{label}/{number}.png", tuple(colour))
    Path("classes.txt").write_text("\n".join("012345"))
    body = f"{MEAN_COLOUR} y = MatMul(scores, w)"
    workspace.write_graph(f"(float[N, 3, 8, 8] x) => (float[N, 6] y) {{{body}}}", w=weights)
    workspace.write_spec("classification_pyt", "dataset: {test_dataset: {images_dir: val}}")
    found = workspace.run_all("preprocess={scale: 1, mean: 128, std: 1}", "model.head.topk=3")
    best = scores.argmax(axis=1)
    assert found["top_1_accuracy"] == workspace.headline == metrics.accuracy_score(truth, best)
    assert found["top_k_accuracy"] == metrics.top_k_accuracy_score(truth, scores, k=3, labels=range(6))
    macro = metrics.precision_recall_fscore_support(truth, best, average="macro", zero_division=0)
    assert [found[f"macro_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(macro[:3])
    per_class, matrix = (
        np.array(workspace.rows(f"trt_evaluate/{name}.csv"))[1:, 1:].astype(float)
        for name in ("per_class", "confusion_matrix")
    )
    np.testing.assert_allclose(
        per_class.T, metrics.precision_recall_fscore_support(truth, best, zero_division=0)
    )
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(truth, best))


@pytest.mark.parametrize(
    ("mode", "order", "red"),
    [
        ("null", "bgr", 250 - 123.68),
        ("tf", "rgb", 250 / 127.5 - 1),
        ("torch", "rgb", (250 / 255 - 0.485) / 0.224),
    ],
)
def test_classification_tf2(project, mode, order, red):
    project.write_model("N, 8, 8, 3", body="scores = ReduceMean<axes = [1, 2], keepdims = 0>(x)")
    project.write_spec("classification_tf2", TF2)
    Path("map.json").write_text(json.dumps({name: order.index(name[0]) for name in ("green", "red", "blue")}))
    found = project.run_all(f"dataset.preprocess_mode={mode}", "data_format=channels_last")
    assert (found["top_1_accuracy"], found["top_k_accuracy"]) == (5 / 7, 6 / 7)
    (prediction,) = project.engine().predict("data/val/red/0.png", "cpu")
    assert (prediction.label, prediction.score) == ("red", pytest.approx(red, 1e-5))


def test_a_class_map_with_a_gap_is_refused(project):
    project.write_spec("classification_tf2", TF2)
    Path("map.json").write_text('{"a": 0, "b": 1, "c": 3}')
    with pytest.raises(camshaft.Error, match="no gaps"):
        project.run("gen_trt_engine")


def test_an_unreadable_image_is_named_and_counted(built):
    (broken := Path("data/val/red/9.jpg")).write_text("not an image")
    found = built.run("evaluate")
    assert (found["top_1_accuracy"], found["images"], found["unreadable_images"]) == (5 / 7, 7, 1)
    assert built.rows("trt_evaluate/unreadable_images.csv")[1][0] == str(broken.absolute())
    broken.unlink()
    built.run("evaluate")
    assert not Path("results/trt_evaluate/unreadable_images.csv").exists()


def test_inference_takes_folders_files_lists_and_videos(built):
    write_video("clip.mp4", [BLUE, RED])
    Path("list.txt").write_text("data/val/green/0.png\n")
    built.run(
        "inference", "dataset.test_dataset.images_dir=[data/val/blue,data/val/red/0.png,list.txt,clip.mp4]"
    )
    rows = built.rows("trt_inference/result.csv")
    assert [row[1] for row in rows] == ["blue", "blue", "red", "green", "blue", "red"]
    assert rows[-1][0].endswith("/clip.mp4#1")


def test_predict_needs_only_the_engine(built):
    images = ["data/val/blue", Image.new("RGB", (3, 3), RED), np.full((5, 4, 3), GREEN, np.uint8)]
    found = built.engine().predict(images, "cpu", top_k=2)
    assert [prediction.label for prediction in found] == ["blue", "blue", "red", "green"]
    assert (found[0].source, found[3].top) == ("data/val/blue/0.png", (("green", 250), ("blue", 40)))
    assert built.engine().predict(images[1], "cpu", task="raw")[0].outputs["scores"].tolist() == list(RED)
    assert built.engine().predict([]) == []


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), {}, r"not an image, but uint8 \(3, 8, 8\)"),
        ("spec.yaml", {}, "Cannot read the image spec.yaml"),
        ("data", {"topk": 2}, "options are: top_k, binary"),
        ("data", {"task": "sorting"}, "no task named"),
    ],
)
def test_predict_explains_misuse(built, images, options, message):
    with pytest.raises(camshaft.Error, match=message):
        built.engine().predict(images, "cpu", **options)


def test_calibration_batches_follow_the_recipe(built):
    engine, spec = built.engine(), built.spec("preprocess.channel_order=bgr")
    paths = [*find_images(Path("data/val/red")), Path("absent.png")]
    feeds = list(calibration_batches(spec, engine.inputs, {"x": [(n, 3, 8, 8) for n in (1, 1, 2)]}, paths))
    expected = [[RED[::-1], RED[::-1]], [BLUE[::-1]]]
    assert [list(map(tuple, feed["x"][:, :, 0, 0])) for feed in feeds] == expected
