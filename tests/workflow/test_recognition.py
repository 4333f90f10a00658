"""`ml_recog`, with a model that embeds an image as its mean colour."""

import ast
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from camshaft.core.errors import InputError, ModelError
from camshaft.vision.tasks.retrieval.ranking import nearest

SPEC = """
dataset: {val_dataset: {reference: reference, query: query}}
evaluate: {topk: 3}
inference: {input_path: query, topk: 3}
"""
MEAN = (0.485, 0.456, 0.406)


def write_model(workspace):
    workspace.write_graph(
        "(float[N,3,8,8] input) => (float[N,3] fc_pred) {fc_pred = ReduceMean<axes=[2,3], keepdims=0>(input)}"
    )


@pytest.fixture
def recog(workspace):
    write_model(workspace)
    workspace.write_spec("ml_recog", SPEC)
    return workspace


def write_classes(workspace, root, counts, seed):
    """Overlapping clouds of colours. Returns each image's class and embedding, in their paths' order."""
    random, classes, colours = np.random.default_rng(seed), [], []
    for place, (name, count) in enumerate(counts.items()):
        for number in range(count):
            colour = (random.normal(100, 40, 3) + 50 * (np.arange(3) == place)).clip(0, 255).astype(int)
            workspace.write_image(f"{root}/{name}/{number:02}.png", tuple(colour))
            classes.append(name)
            colours.append(colour)
    return np.array(classes), normalize(np.array(colours) / 255 - MEAN)


def test_the_three_actions_agree_with_scikit_learn(recog, caplog):
    known, gallery = write_classes(recog, "reference", {"a": 5, "b's": 4, "c": 6}, 0)
    truth, queries = write_classes(recog, "query", {"a": 9, "b's": 5, "c": 3, "new": 1}, 1)
    distances, places = NearestNeighbors(n_neighbors=3).fit(gallery).kneighbors(queries)
    best, among = known[places[:, 0]], (known[places] == truth[:, None]).any(1)
    metrics = recog.run_all()
    assert metrics["top_1_accuracy"] == recog.headline == pytest.approx(balanced_accuracy_score(truth, best))
    assert metrics["top_k_accuracy"] == pytest.approx(
        balanced_accuracy_score(truth, np.where(among, truth, best))
    )
    assert 0 < metrics["top_1_accuracy"] < metrics["top_k_accuracy"] < 1
    assert metrics["overall_top_k_accuracy"] == among.mean()
    assert metrics["macro_f1"] == pytest.approx(f1_score(truth, best, average="macro"))
    assert (metrics["queries"], metrics["references"]) == (18, 15)
    assert "such as 'new', have no reference" in caplog.text
    rows = recog.rows("trt_inference/trt_result.csv")
    assert [ast.literal_eval(row[1]) for row in rows] == known[places].tolist()
    assert np.array([ast.literal_eval(row[2]) for row in rows]) == pytest.approx(distances**2, abs=1e-4)


def test_images_are_enlarged_and_cropped_as_in_training(workspace):
    workspace.write_graph("(float[N,3,H,W] input) => (float[N,D] fc_pred) {fc_pred = Flatten(input)}")
    workspace.write_spec("ml_recog", "dataset: {pixel_std: [0.2, 0.3, 0.4]}")
    workspace.run("gen_trt_engine")
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8))
    pixels = np.array(image.resize((255, 255), Image.Resampling.BILINEAR).crop((15.5, 15.5, 239.5, 239.5)))
    expected = ((pixels / 255 - MEAN) / (0.2, 0.3, 0.4)).transpose(2, 0, 1).ravel()
    (embedding,) = workspace.engine().predict(image, "cpu")
    np.testing.assert_allclose(embedding.vector, expected / np.linalg.norm(expected), atol=1e-7)


def test_a_class_map_finds_nested_classes_and_damaged_references_shift_no_label(recog):
    for root in ("reference", "query"):
        recog.write_image(f"{root}/fruit/lime/1.png", (0, 255, 0))
        recog.write_image(f"{root}/fruit/tomato/1.png", (255, 0, 0))
    Path("reference/fruit/lime/0.png").write_text("damaged")
    Path("classes.txt").write_text("tomato\nlime\n")
    metrics = recog.run_all("dataset.class_map=classes.txt")
    assert (metrics["top_1_accuracy"], metrics["unreadable_images"]) == (1, 1)
    labels = [row[1] for row in recog.rows("trt_inference/trt_result.csv")]
    assert labels == ["['lime', 'tomato']", "['tomato', 'lime']"]


def test_of_equally_near_references_the_earlier_comes_first():
    gallery = np.float32([(0, 1), *[(1, 0)] * 40])
    assert nearest(gallery[1:2], gallery, 3)[0].tolist() == [[1, 2, 3]]


def test_loose_images_and_feature_maps_are_refused(recog):
    recog.run("gen_trt_engine")
    recog.write_image("reference/1.png", (0, 0, 0))
    with pytest.raises(InputError, match="in no folder that is named for a class"):
        recog.run("evaluate")
    recog.write_graph("(float[N,3,8,8] input) => (float[N,3,8,8] y) {y = Relu(input)}")
    with pytest.raises(ModelError, match="one vector for each sample"):
        recog.run("gen_trt_engine")
