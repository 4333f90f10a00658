import logging
from pathlib import Path

import pytest
from PIL import Image

from tests.workflow.workspace import Workspace

RED, GREEN, BLUE = (250, 40, 0), (0, 250, 40), (40, 0, 250)
# Five of the seven show their class's colour; red/2 has it second, and green/1 last.
IMAGES = {"red": [RED, RED, BLUE], "green": [GREEN, BLUE], "blue": [BLUE, BLUE]}
SPEC = """
results_dir: results
encryption_key: s3cret
gen_trt_engine:
  onnx_file: model.onnx
  trt_engine: ${results_dir}/model.engine
  tensorrt: {max_batch_size: 4}
preprocess: {resize: stretch, scale: 1, mean: 0, std: 1}
dataset:
  root_dir: data
  test_dataset: {images_dir: data/val}
evaluate:
  trt_engine: ${gen_trt_engine.trt_engine}
inference:
  trt_engine: ${gen_trt_engine.trt_engine}
"""
MEAN_COLOUR = "pooled = GlobalAveragePool(x)  scores = Flatten(pooled)"


class Project(Workspace):
    """In the current folder: a model whose scores are an image's mean red, green and blue, with its data."""

    def __init__(self):
        self.write_model()
        Path("spec.yaml").write_text(SPEC)
        for name, colours in IMAGES.items():
            Path("data/val", name).mkdir(parents=True)
            for number, colour in enumerate(colours):
                Image.new("RGB", (20, 12), colour).save(f"data/val/{name}/{number}.png")
        Path("data/classes.txt").write_text("red\ngreen\nblue\n")

    def write_model(self, takes="N, 3, 8, 8", gives="N, 3", body=MEAN_COLOUR):
        self.write_graph(f"(float[{takes}] x) => (float[{gives}] scores) {{{body}}}")


@pytest.fixture
def workspace(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "camshaft")
    return Workspace()


@pytest.fixture
def project(workspace):
    return Project()


@pytest.fixture
def built(project):
    project.run("gen_trt_engine")
    return project
