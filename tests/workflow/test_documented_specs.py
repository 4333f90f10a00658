"""The spec on each task's page, run as it is printed, on data that is laid out as its comments say."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.workflow import (
    detectors,
    test_change,
    test_depth,
    test_image_text,
    test_inspection,
    test_mask_queries,
    test_open_vocabulary,
    test_recognition,
    test_segformer,
    test_text_detection,
    test_text_recognition,
)
from tests.workflow.conftest import Project

PAGES = Path(__file__).resolve().parents[2] / "docs/tasks"
SPECS = {
    f"{page.stem}-{network}": text
    for page in sorted(PAGES.glob("*.md"))
    for text, network in re.findall(r"```yaml\n(model_name: (\w+)\n.*?)```", page.read_text(), re.DOTALL)
}


def move(**destinations):
    for source, destination in destinations.items():
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        next(Path().glob(f"{source}*")).rename(destination)


def classification(workspace):
    Project().write_model("N, 3, 224, 224")
    return {"top_1_accuracy": 5 / 7}


def detection(workspace):
    detectors.write_yolox(workspace)
    detectors.write_scenes(workspace)
    move(images="data/images", truth="data/instances.json")
    return {"AP50": 1}


def open_vocabulary(workspace):
    test_open_vocabulary.prepare(workspace, "grounding_dino")
    move(images="data/images", truth="data/instances.json", tokenizer="bert-base-uncased")
    return {"AP": 1}


def segformer(workspace):
    test_segformer.write_stripes(workspace)
    return {"mIOU": 1}


def mask2former(workspace):
    test_mask_queries.write_data(workspace, [test_mask_queries.SEGMENTS])
    test_mask_queries.write_mask2former(workspace, "panoptic")
    return {"PQ": 1}


def oneformer(workspace):
    test_mask_queries.write_data(workspace, [test_mask_queries.SEGMENTS])
    test_mask_queries.write_oneformer(workspace, "panoptic")
    return {"RQ": 1}


def change(workspace):
    test_change.write_differ(workspace)
    changed = np.tri(8)
    test_change.write_pair(workspace, "a.png", changed * 0, changed * 100, changed * 255)
    test_change.write_list("a.png")
    return {"miou": 1}


def inspection(workspace):
    test_inspection.write_project(workspace, "euclidean")
    for stem, level in {"board7/C12": 90, "golden/C12": 90, "board7/R3": 20, "golden/R3": 90}.items():
        for light in ("LowAngleLight", "SolderLight"):
            workspace.write_image(f"data/images/{stem}_{light}.jpg", (level,) * 3)
    table = re.search(r"input_path,.*?(?=```)", (PAGES / "inspection.md").read_text(), re.DOTALL)
    Path("data/parts.csv").write_text(table[0])
    return {"total_accuracy": 100, "defect_accuracy": 100}


def depth(workspace):
    """The disparity, 10 / 255 / 0.229 in the engine's 736 columns, is 2 short of the truth."""
    test_depth.write_stereo(workspace, "H, W")
    test_depth.write_flat_pair(workspace, 10, np.full((12, 16), (10 / 255 / 0.229 + 2) * 16 / 736))
    return {"epe": 2}


def ocdnet(workspace):
    test_text_detection.write_model(workspace)
    core = test_text_detection.picture(test_text_detection.CORES["upper"])
    test_text_detection.label(workspace, "a", core, f"{test_text_detection.UPPER},exit")
    return {"F-measure": 1}


def ocrnet(workspace):
    test_text_recognition.write_model(workspace)
    workspace.write_image("words/1.png", test_text_recognition.word(1, 0, 1, 2))
    Path("characters.txt").write_text("\n".join(test_text_recognition.CHARACTERS))
    Path("gt.txt").write_text("1.png aab")
    return {"Accuracy": 1}


def ml_recog(workspace):
    test_recognition.write_model(workspace)
    for path, colour in {"reference/red": 0, "reference/blue": 2, "query/red": 0, "query/blue": 0}.items():
        workspace.write_image(f"{path}/1.png", tuple(250 * (n == colour) for n in range(3)))
    return {"top_1_accuracy": 0.5, "top_k_accuracy": 1}


def clip(workspace):
    test_image_text.write_project(workspace)
    return test_image_text.expected_metrics()


PROJECTS = {
    "change-visual_changenet": change,
    "classification-classification_pyt": classification,
    "depth-depth_net": depth,
    "detection-yolox": detection,
    "inspection-visual_changenet": inspection,
    "open-vocabulary-grounding_dino": open_vocabulary,
    "retrieval-clip": clip,
    "retrieval-ml_recog": ml_recog,
    "segmentation-mask2former": mask2former,
    "segmentation-oneformer": oneformer,
    "segmentation-segformer": segformer,
    "text-ocdnet": ocdnet,
    "text-ocrnet": ocrnet,
}


@pytest.mark.parametrize("name", sorted(SPECS | PROJECTS))
def test_the_spec_works(workspace, name):
    expected = PROJECTS[name](workspace)
    Path("spec.yaml").write_text(SPECS[name])
    workspace.network = name.rpartition("-")[2]
    metrics = workspace.run_all()
    assert {figure: metrics[figure] for figure in expected} == pytest.approx(expected, rel=1e-5)
