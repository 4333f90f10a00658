"""A trained ResNet-18 in 8 bits, calibrated on one set of photographs and scored on another."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from camshaft.cli.main import main
from tests.precision.networks import report

SPEC = Path(__file__).parents[2] / "examples" / "resnet18.yaml"
RIGHT_IN_FP32 = 804


@pytest.fixture
def act(shared, tmp_path):
    def run(action, device, *overrides):
        data = shared / "data" / "imagenet"
        common = [f"results_dir={tmp_path}", f"dataset.root_dir={data}"]
        common.append(f"gen_trt_engine.tensorrt.calibration.cal_image_dir={data}/calibration")
        with pytest.raises(SystemExit) as raised:
            main([action, "-e", str(SPEC), "--device", device, *common, *overrides])
        assert raised.value.code == 0

    return run


@pytest.fixture
def built(act, tmp_path):
    def build(model, device, **keys):
        settings = (
            f"gen_trt_engine.tensorrt.{key.replace('__', '.')}={value}" for key, value in keys.items()
        )
        sizes = ["gen_trt_engine.tensorrt.min_batch_size=32"] if device == "cuda" else []
        act("gen_trt_engine", device, f"gen_trt_engine.onnx_file={model}", *sizes, *settings)
        return report(camshaft.load(tmp_path / "resnet18.engine"))

    return build


@pytest.fixture
def right(act, tmp_path):
    def score(device):
        act("evaluate", device)
        return round(
            1000 * json.loads((tmp_path / "trt_evaluate/results.json").read_text())["top_1_accuracy"]
        )

    return score


def made_hostile(source, destination):
    """A few of one layer's channels grow 1000 times, and the next layer's weights shrink to match."""
    model, factors = onnx.load(source), np.where(np.arange(256) % 32, 1, 1000).astype(np.float32)
    changes = {"bn1.weight": factors, "bn1.bias": factors, "conv2.weight": 1 / factors[:, None, None]}
    for weight in model.graph.initializer:
        if weight.name.startswith("layer3.1.") and (key := weight.name.removeprefix("layer3.1.")) in changes:
            scaled = onnx.numpy_helper.to_array(weight) * changes.pop(key)
            weight.CopyFrom(onnx.numpy_helper.from_array(scaled, weight.name))
    assert not changes
    onnx.save(model, destination)
    return destination


def test_int8_loses_at_most_a_point(resnet18, built, right):
    assert built(resnet18, "cpu", data_type="int8")["quantized_share"] >= 0.9
    print(f"\nint8: {(score := right('cpu'))}")
    assert score >= RIGHT_IN_FP32 - 10


def test_the_budget_rescues_a_hostile_layer(resnet18, built, right, tmp_path):
    model = made_hostile(resnet18, tmp_path / "hostile.onnx")
    keys = {
        "data_type": "int8",
        "calibration__method": "minmax",
        "calibration__cal_cache_file": tmp_path / "c",
    }
    built(model, "cpu", **keys)
    plain = right("cpu")
    facts = built(model, "cpu", **keys, max_accuracy_drop=1)
    print(f"\n{plain} to {(score := right('cpu'))}, {facts['quantized_share']}, {facts['accuracy']}")
    assert plain < RIGHT_IN_FP32 - 10 <= score
    assert facts["quantized_share"] > 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_kernels_score_as_their_portable_graph_does(precision, resnet18, built, right):
    facts = built(resnet18, "cuda", data_type=precision)
    on_gpu, on_cpu = right("cuda"), right("cpu")
    print(f"\n{precision}: {on_gpu} on the GPU, {on_cpu} on the CPU, {facts['accuracy']}, {facts['checks']}")
    assert abs(on_gpu - on_cpu) <= 5
    assert on_gpu >= RIGHT_IN_FP32 - 10
