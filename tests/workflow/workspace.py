"""Running any network's actions in the current folder, on models that are written as text."""

import csv
import json
from pathlib import Path

import numpy as np
import onnx
import yaml
from PIL import Image

import camshaft
from camshaft.workflow.actions import perform
from camshaft.workflow.document import Document, resolve, with_defaults
from camshaft.workflow.names import Action
from camshaft.workflow.networks.table import find_network
from camshaft.workflow.running import headline_score

ENGINE = "results/model.engine"
COMMON = {
    "results_dir": "results",
    "gen_trt_engine": {"onnx_file": "model.onnx", "trt_engine": ENGINE, "tensorrt": {"max_batch_size": 4}},
    "evaluate": {"trt_engine": ENGINE},
    "inference": {"trt_engine": ENGINE},
}


class Workspace:
    network = None

    def write_graph(self, text, **constants):
        """`(float[N, 3, 8, 8] x) => (float[N, 3] y) {y = ...}`, with arrays that it may use by name."""
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
        )
        onnx.save(model, "model.onnx")

    def write_spec(self, network, text=""):
        """The YAML `text`, on top of the keys that name the model, the engine and the results."""
        self.network = network
        tree = with_defaults(yaml.safe_load(text) or {}, COMMON)
        Path("spec.yaml").write_text(yaml.safe_dump(tree, sort_keys=False))

    def write_image(self, path, pixels, size=(20, 12)):
        """From an array, or of one colour and `size`, which is width and height."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        (Image.new("RGB", size, pixels) if isinstance(pixels, tuple) else Image.fromarray(pixels)).save(path)

    def run(self, action, *overrides, network=None, device="cpu"):
        document = Document(Path("spec.yaml"), overrides)
        return perform(Action(action), document, network or self.network, device)

    def run_all(self, *overrides):
        """The three actions, held to what every task owes. Returns the content of `results.json`."""
        self.run("gen_trt_engine", *overrides)
        files = set(Path().rglob("*"))
        self.headline = headline_score(self.spec(*overrides), self.engine(), "cpu")
        assert np.isfinite(self.headline)
        assert set(Path().rglob("*")) == files
        metrics = self.run("evaluate", *overrides)
        assert metrics == json.loads(Path("results/trt_evaluate/results.json").read_text())
        self.run("inference", *overrides)
        for folder in ("trt_evaluate", "trt_inference"):
            assert self.statuses(folder)[-1]["kpi"]["images_per_second"] > 0
        return metrics

    def spec(self, *overrides):
        schema = find_network(self.network or "classification_pyt")
        tree = Document(Path("spec.yaml"), overrides).tree
        return schema.parse(resolve(with_defaults(tree, schema.defaults())))

    def engine(self):
        return camshaft.load(ENGINE)

    def statuses(self, folder):
        return [json.loads(line) for line in Path("results", folder, "status.json").read_text().splitlines()]

    def rows(self, path):
        """Of a CSV file under `results`."""
        with Path("results", path).open(newline="") as stream:
            return list(csv.reader(stream))
