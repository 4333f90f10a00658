from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import camshaft
from camshaft.workflow.actions import dry_run
from camshaft.workflow.document import Document
from camshaft.workflow.names import Action

LIGHTS = ("Solder", "Low", "White", "Blue")
DATASET = """{
  test_dataset: {csv_path: parts.csv, images_dir: images},
  infer_dataset: {csv_path: parts.csv, images_dir: images},
  image_ext: .png, input_map: {Solder: 3, Low: 2, White: 1, Blue: 0}, image_height: 2, image_width: 3,
  augmentation_config: {rgb_input_mean: 0, rgb_input_std: 1}}"""
HEADER = "input_path,golden_path,label,object_name"
EMBEDDINGS = "output_1 = Flatten(input_1)  output_2 = Flatten(input_2)"
DISTANCE = "gap = Sub(input_1, input_2)  flat = Flatten(gap)  size = ReduceL2<axes = [1]>(flat)"
HEADS = {
    "siamese": ("float[N, 72] output_1, float[N, 72] output_2", EMBEDDINGS),
    "euclidean": ("float[N] output", f"{DISTANCE}  output = Squeeze(size, one)"),
    "learnable": ("float[N, 2] output", f"{DISTANCE}  output = Pad(size, before, level)"),
}


def write_project(workspace, head="siamese", size="8, 3"):
    outputs, body = HEADS[head]
    inputs = f"float[N, 3, {size}] input_1, float[N, 3, {size}] input_2"
    workspace.write_graph(
        f"({inputs}) => ({outputs}) {{{body}}}", one=[1], before=[0, 1, 0, 0], level=np.float32(2)
    )
    if head == "siamese":
        workspace.write_spec("optical_inspection", f"dataset: {DATASET}")
    else:
        workspace.write_spec("visual_changenet", f"task: classify\ndataset: {{classify: {DATASET}}}")


def write_part(workspace, stem, levels):
    for light, level in zip(LIGHTS, levels, strict=False):
        workspace.write_image(f"images/{stem}_{light}.png", (int(level),) * 3)


def write_table(*lines):
    Path("parts.csv").write_text("\n".join(lines), newline="")


@pytest.mark.parametrize(
    ("head", "margin"),
    [
        ("siamese", "model.margin=2"),
        ("euclidean", "model.classify.eval_margin=2"),
        ("learnable", "model.classify.eval_margin=0.5"),
    ],
)
def test_the_figures_are_scikit_learns(workspace, head, margin):
    write_project(workspace, head)
    random = np.random.default_rng(0)
    levels = random.integers(0, 150, (17, 2, 4))
    levels[1] = levels[0]
    defects = np.r_[True, False, random.random(15) < 0.4]
    for number, (own, golden) in enumerate(levels):
        write_part(workspace, f"board/{number:03}", own)
        write_part(workspace, f"golden/{number:03}", golden)
    write_table(HEADER, *(f"board,golden,{'MISSING' if d else 'PASS'},{n:03}" for n, d in enumerate(defects)))
    found = workspace.run_all(margin)

    distances = metrics.pairwise.paired_distances(levels[:, 0], levels[:, 1]) * 18**0.5 / 255
    scores = 1 / (1 + np.exp(2 - distances)) if head == "learnable" else distances
    flagged = distances > 2
    (sound, alarms), (missed, caught) = metrics.confusion_matrix(defects, flagged)
    assert min(sound, alarms, missed, caught) > 0
    expected = {
        "total_accuracy": 100 * metrics.accuracy_score(defects, flagged),
        "defect_accuracy": 100 * metrics.recall_score(defects, flagged),
        "defect_precision": 100 * metrics.precision_score(defects, flagged),
        "false_positive_rate": 100 - 100 * metrics.recall_score(defects, flagged, pos_label=0),
        "false_alarm": 100 * alarms / 17,
        "false_negative": 100 * missed / 17,
        "roc_auc": metrics.roc_auc_score(defects, scores),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert workspace.headline == pytest.approx(expected["total_accuracy"] / 100)
    for report in ("trt_evaluate/evaluate.csv", "trt_inference/inference.csv"):
        header, *rows = workspace.rows(report)
        assert header == [*HEADER.split(","), "output_score", "output_label"]
        assert [float(row[4]) for row in rows] == pytest.approx(scores, 1e-5)
        assert [row[5] == "DEFECT" for row in rows] == flagged.tolist()
    images = [f"images/{folder}/016_{light}.png" for folder in ("board", "golden") for light in LIGHTS]
    (prediction,) = workspace.engine().predict(images, "cpu")
    assert (prediction.score, prediction.defect) == (pytest.approx(scores[16], 1e-5), flagged[16])


@pytest.mark.parametrize(
    ("keys", "size", "tiles"),
    [
        ("concat_type: linear", "8, 3", [[10], [20], [30], [40]]),
        ("concat_type: linear", "H, W", [[10], [20], [30], [40]]),
        ("concat_type: grid", "4, 6", [[10, 20], [30, 40]]),
        ("concat_type: grid, grid_map: {x: 4, y: 1}", "2, 12", [[10, 20, 30, 40]]),
        ("concat_type: grid, num_input: 3", "6, 3", [[10], [20], [30]]),
    ],
)
def test_lights_are_tiled_in_the_order_of_their_keys(workspace, keys, size, tiles):
    """The model gives its input's distance from the right one."""
    right = np.kron(tiles, np.ones((2, 3))).astype(np.float32) / 255
    inputs = f"float[N, 3, {size}] input_1, float[N, 3, {size}] input_2"
    body = DISTANCE.replace("input_2", "right")
    workspace.write_graph(f"({inputs}) => (float[N, 1] size) {{{body}}}", right=right)
    workspace.write_spec("optical_inspection", f"dataset: {DATASET}")
    write_part(workspace, "board/a", (10, 20, 30, 40))
    write_part(workspace, "golden/a", (0, 0, 0, 0))
    write_table(HEADER, "board,golden,PASS,a")
    found = workspace.run_all(f"dataset={{{keys}}}")
    assert float(workspace.rows("trt_evaluate/evaluate.csv")[1][4]) == pytest.approx(0, abs=1e-6)
    assert (found["total_accuracy"], found["defect_accuracy"], found["roc_auc"]) == (100, None, None)


def test_several_goldens_are_the_parts_own_then_the_first_by_name(workspace):
    workspace.write_graph(
        "(float[N, 3, 8, 3] input_1, float[N, 3, 3, 8, 3] input_2) => (float[N] output)"
        "{levels = ReduceMean<axes = [2, 3, 4], keepdims = 0>(input_2)  output = MatMul(levels, digits)}",
        digits=np.float32([100, 10, 1]) * 255,
    )
    workspace.write_spec("visual_changenet", f"dataset: {{classify: {DATASET}}}")
    for stem, level in {"many/b": 1, "many/c": 2, "many/d": 3, "many/z": 4, "few/b": 5, "few/c": 6}.items():
        write_part(workspace, stem, [level] * 4)
    write_part(workspace, "many/a", [9])
    write_part(workspace, "many/._b", [9] * 4)
    write_table(HEADER, "many,many,PASS,z", "many,few,PASS,z", "many,absent,PASS,z")
    assert workspace.run_all("dataset.classify.num_golden=3")["unreadable_images"] == 1
    scores = [row[4] for row in workspace.rows("trt_evaluate/evaluate.csv")[1:]]
    assert [score and round(float(score)) for score in scores] == [412, 565, ""]
    images = [f"images/many/{stem}_{light}.png" for stem in "zdcb" for light in LIGHTS]
    assert workspace.engine().predict(images, "cpu")[0].score == pytest.approx(321)


@pytest.fixture
def board(workspace):
    write_project(workspace, "euclidean")
    write_part(workspace, "top/board/é1", (200,) * 4)
    write_part(workspace, "golden/é1", (0,) * 4)
    write_table(HEADER, "top/board,golden,SHIFT,é1")
    return workspace


def test_an_engine_built_from_a_spec_with_neither_task_nor_lights(board):
    Path("full.yaml").write_text(Path("spec.yaml").read_text())
    board.write_spec("visual_changenet", "dataset: {classify: {batch_size: -1, num_classes: 2}}")
    board.run("gen_trt_engine")
    Path("full.yaml").replace("spec.yaml")
    board.run("inference")
    assert float(board.rows("trt_inference/inference.csv")[1][4]) == pytest.approx(72**0.5 * 200 / 255)


def test_a_spreadsheets_table_keeps_its_rows_and_columns(board, caplog):
    lines = ["top\\board;golden;Shift;é1;=1+1", "golden;golden;pass;é1;", "golden;golden;PASS;gone;x"]
    write_table(*(f"{line}\r" for line in ["\ufeffInput_Path;golden_path;Label;object_name;note", *lines]))
    found = board.run_all()
    assert (found["total_accuracy"], found["images"], found["unreadable_images"]) == (100, 2, 1)
    rows = board.rows("trt_evaluate/evaluate.csv")
    assert [(row[4], row[6]) for row in rows[1:]] == [("'=1+1", "DEFECT"), ("", "PASS"), ("x", "")]
    assert "{'Shift': 1, 'pass': 1, 'PASS': 1}" in caplog.text


def test_only_evaluate_needs_labels(board):
    board.run("gen_trt_engine")
    write_table(HEADER, "golden,golden,,é1")
    with pytest.raises(camshaft.Error, match=r"Row 1 .* has no label"):
        board.run("evaluate")
    write_table("input_path,golden_path,object_name", "golden,golden,é1")
    board.run("inference")
    assert board.rows("trt_inference/inference.csv")[1][3:] == ["0.0", "PASS"]


def test_the_report_never_replaces_the_table(board):
    board.run("gen_trt_engine")
    Path("parts.csv").rename("inference.csv")
    with pytest.raises(camshaft.Error, match="would replace a file"):
        board.run(
            "inference", "inference.results_dir=.", "dataset.classify.infer_dataset.csv_path=inference.csv"
        )


def test_a_margin_that_no_probability_can_exceed(board, caplog):
    write_project(board, "learnable")
    assert board.run_all()["defect_accuracy"] == 0
    assert "a margin of 2 finds no defect" in caplog.text
    with pytest.raises(camshaft.Error, match=r"margin=0\.5"):
        board.engine().predict(["images/golden/é1_Low.png"] * 8, "cpu")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataset.classify.num_input=3", "8x3, do not divide into 3x1 lights"),
        ("dataset.classify={num_input: 8, image_height: 1}", "input_map names 4 lights"),
        ("dataset.classify.image_width=224", "image_width is 224, .* the model takes 3"),
        ("dataset.classify={concat_type: grid, grid_map: {x: 3}}", "6 places, for 4 lights"),
        ("task=segment", "set task=classify"),
    ],
)
def test_a_spec_that_contradicts_the_model_is_refused(board, override, message):
    with pytest.raises(camshaft.Error, match=message):
        board.run_all(override)


@pytest.mark.parametrize(
    ("network", "text", "missing"),
    [
        ("visual_changenet", "", ["segment.root_dir"]),
        (
            "visual_changenet",
            "task: Classify",
            ["classify.test_dataset.csv_path", "classify.test_dataset.images_dir"],
        ),
        ("optical_inspection", "", ["infer_dataset.csv_path", "infer_dataset.images_dir"]),
    ],
)
def test_a_dry_run_lists_only_the_data_that_is_read(workspace, network, text, missing):
    workspace.write_spec(network, text)
    listing = dry_run(Action.EVALUATE, Document(Path("spec.yaml")), network).partition("for evaluate:\n")[2]
    assert listing.replace("#   dataset.", "").split() == missing
