import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import camshaft
from camshaft.analysis.comparing.reduction import fewest
from camshaft.core.index import Symbol
from tests.analysis.comparing.engines import SHAPES, network, plant, with_damaged_weights, with_plan
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision.networks import named_by_result
from tests.runtime.builds import build


@pytest.fixture
def reduce(camshaft_command):
    def run(engine, model, device="emulator", flags=""):
        engine.save("model.engine")
        onnx.save(model, "model.onnx")
        line = f"compare model.engine model.onnx --device {device} --reduce small.onnx --json {flags}"
        status, out, err = camshaft_command(line)
        assert status == 1, err
        return json.loads(out)

    return run


def operators(path="small.onnx"):
    onnx.checker.check_model(path, full_check=True)
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_planted_fault_is_named_and_cut_down_to_its_node(precision, device, reduce, camshaft_command):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch, "Tanh", lambda result: result * 1.1)
        engine = build(network(), device, precision=precision, shapes=SHAPES, check=False, tuning_seconds=0)
        report = reduce(engine, network(), device)
        assert report["kernels"][report["first_wrong_kernel"]["kernel"]]["nodes"] == [
            "c",
            "bent",
            "joined",
            "c1",
        ]
        assert operators() == ["Tanh"]
        assert report["reduced"]["still_fails"]
        assert [camshaft_command(line)[0] for line in report["reduced"]["commands"]] == [0, 1]
    assert [camshaft_command(line)[0] for line in report["reduced"]["commands"]] == [0, 0]


def test_a_fault_in_an_8_bit_engine_is_reduced(monkeypatch, reduce):
    plant(monkeypatch, "Tanh", lambda result: result * 1.1)
    data = {"calibration": [{"x": noise(3, 16, 4, 4)}], "calibration_method": "minmax"}
    reduce(build(network(), "emulator", precision="int8", shapes=SHAPES, check=False, **data), network())
    assert operators() == ["Tanh"]


def test_a_fault_that_needs_a_dynamic_size_keeps_it(monkeypatch, reduce, camshaft_command):
    plant(monkeypatch, "Tanh", lambda result: result * 2 if isinstance(result.shape[0], Symbol) else result)
    report = reduce(build(network(), "emulator", shapes=SHAPES, check=False), network())
    assert operators() == ["Tanh"]
    assert "--max-shapes c:3x16x4x4" in report["reduced"]["commands"][0]
    assert [camshaft_command(line)[0] for line in report["reduced"]["commands"]] == [0, 1]


def test_a_fault_of_one_engine_alone_gives_its_kernels_nodes(reduce):
    sound = with_plan(build(network(), "emulator", shapes=SHAPES)._contents, "emulator")
    report = reduce(
        camshaft.Engine(with_damaged_weights(sound, "b", lambda weights: weights.fill(0))), network()
    )
    assert operators() == ["Conv", "Relu"]
    assert not report["reduced"]["still_fails"]
    assert list(np.load("small.inputs.npz")) == ["a1"]


def test_an_overflow_is_cut_down_to_one_layer(reduce, camshaft_command):
    text = """g (float[2,16] x) => (float[2,16] y) {
        a = MatMul(x, w)  r = Relu(a)  big = MatMul(r, large)  s = Relu(big)  y = MatMul(s, large) }"""
    model = named_by_result(parse(text, w=(16, 16), large=noise(16, 16) * 300))
    np.savez("in.npz", x=noise(2, 16) * 300)
    report = reduce(build(model, "emulator", precision="fp16", check=False), model, flags="--inputs in.npz")
    assert (report["first_wrong_kernel"], report["first_invalid_tensor"]) == (None, "s")
    assert operators() == ["MatMul"]
    assert np.load("small.inputs.npz")["s"].max() > np.finfo(np.float16).max
    assert [camshaft_command(line)[0] for line in report["reduced"]["commands"]] == [0, 1]


def test_a_loss_of_accuracy_is_reduced_on_the_cpu(reduce):
    engine = build(network(), "cpu", precision="bf16", shapes=SHAPES)
    assert reduce(engine, network(), "cpu", "--tolerance 1e-5")["reduced"]["still_fails"]
    assert len(operators()) == 1


def test_a_refused_reduction_still_prints_the_findings(reduce):
    data = {"calibration": [{"x": noise(3, 16, 4, 4)}], "calibration_method": "minmax"}
    engine = build(network(), "emulator", precision="int8", shapes=SHAPES, **data)
    report = reduce(engine, network(), flags="--tolerance 1e-6")
    assert (report["passed"], report["reduced"]) == (False, None)
    assert not Path("small.onnx").exists()


@pytest.mark.parametrize("needed", [{0}, {39}, {3, 4}, {2, 17, 38}])
def test_fewest_finds_exactly_what_is_needed_in_few_tries(needed):
    tries = []
    assert fewest(range(40), lambda kept: tries.append(kept) or needed <= set(kept)) == sorted(needed)
    assert len(tries) <= 12 * len(needed)
