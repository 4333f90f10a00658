"""A kernel is blamed for its own faults, and for nothing else."""

import dataclasses

import numpy as np
import pytest

import camshaft
from camshaft.compiler.ir.compute import elementwise, minimum
from camshaft.engine.plan import Space
from tests.analysis.comparing.engines import (
    INPUTS,
    SHAPES,
    blamed_nodes,
    findings_on,
    network,
    plant,
    with_damaged_weights,
    with_plan,
    with_status,
)
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision import networks
from tests.precision.networks import named_by_result
from tests.runtime.builds import build


def unchecked(model, precision="fp32", device="emulator", **options):
    return build(model, device, precision=precision, check=False, **options)._contents


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16", "int8", "fp8"])
def test_a_damaged_kernel_is_the_only_one_blamed(precision):
    data = {"calibration": [INPUTS], "calibration_method": "minmax"} if "8" in precision else {}
    sound = with_plan(unchecked(network(), precision, shapes=SHAPES, **data), "emulator")
    assert findings_on(sound, network(), INPUTS).passed

    def zero_a_filter(weights):
        weights[: len(weights) // 16] = 0

    findings = findings_on(with_damaged_weights(sound, "b", zero_a_filter), network(), INPUTS)
    assert not findings.passed
    assert "b" in blamed_nodes(findings)
    assert with_status(findings, "wrong") == [findings.first_wrong_kernel.tensor]


def test_a_kernel_that_leaves_its_buffers_is_named():
    contents = with_plan(unchecked(network(), shapes=SHAPES), "emulator")
    (plan,) = contents.plans
    buffers = tuple(dataclasses.replace(b, nbytes=64) if b.space is Space.ARENA else b for b in plan.buffers)
    cramped = dataclasses.replace(contents, plans=(dataclasses.replace(plan, buffers=buffers),))
    with pytest.raises(camshaft.Error, match=r"stopped at kernel 0, for 'a'.*outside its buffers"):
        findings_on(cramped, network(), INPUTS)


def test_a_fault_too_small_to_show_in_the_outputs_is_found(monkeypatch):
    plant(monkeypatch, "Tanh", lambda result: result * 1.03)
    findings = findings_on(unchecked(network(), "fp16", shapes=SHAPES), network(), INPUTS)
    assert findings.outputs["y"].status == "right"
    assert "bent" in blamed_nodes(findings)
    assert not findings.passed


def test_one_wild_value_among_many_is_found(monkeypatch):
    model = parse("g (float[1,65536] x) => (float[1,65536] y) { y = Tanh(x) }")
    x = noise(1, 65536).clip(-1, 1)
    x[0, 7] = 9
    plant(monkeypatch, "Tanh", lambda result: minimum(result, 0.99))
    blame = findings_on(unchecked(model), model, {"x": x}).first_wrong_kernel
    assert "a value that is off" in blame.reason


def test_a_nan_is_traced_to_the_kernel_that_made_it(monkeypatch):
    plant(monkeypatch, "Sigmoid", lambda result: elementwise("sqrt", result - 0.5))
    findings = findings_on(unchecked(network(), shapes=SHAPES), network(), INPUTS)
    assert findings.first_invalid_tensor == findings.first_wrong_kernel.tensor == "d1"
    assert with_status(findings, "wrong") == ["d1"]


def test_a_copy_that_cannot_be_seen_is_named_beside_the_kernel_that_reads_it():
    model = parse(
        "g (float[1,3,9,9] x) => (float[1,8,9,9] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=(8, 3, 3, 3)
    )
    findings = findings_on(unchecked(model), model, {"x": noise(1, 3, 9, 9)}, kernels=0)
    assert (findings.first_wrong_kernel.kernel, findings.first_wrong_kernel.or_kernels) == (1, (0,))


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rounding_that_builds_up_is_no_kernels_fault(precision, device):
    depth, inputs = 24, {"x": noise(4, 32)}
    layers = " ".join(f"p{n} = MatMul(h{n}, w{n % 3})  h{n + 1} = Sin(p{n})" for n in range(depth))
    weights = {f"w{n}": noise(32, 32, seed=n) / 2.5 for n in range(3)}
    model = parse(f"g (float[4,32] x) => (float[4,32] h{depth}) {{ h0 = Neg(x) {layers} }}", **weights)
    data = {"calibration": [inputs], "calibration_method": "minmax"} if precision == "int8" else {}
    findings = findings_on(
        unchecked(model, precision, device, tuning_seconds=0, **data), model, inputs, device
    )
    assert findings.outputs[f"h{depth}"].status == "wrong"
    assert findings.first_drifted_tensor is not None
    assert len(with_status(findings, "right")) == len(findings.tensors) >= depth


def test_the_errors_of_8_bit_tensors_are_measured_in_the_models_units():
    inputs = {"x": noise(2, 3, 16, 16)}
    findings = findings_on(networks.build(check=False)._contents, networks.residual(), inputs)
    errors = [tensor.error for tensor in findings.tensors if tensor.dtype == "int8"]
    assert len(errors) > 3
    assert all(1e-3 < error < 0.1 for error in errors)


def test_overflow_is_located_and_no_kernel_is_blamed():
    text = """g (float[2,16] x) => (float[2,16] y) {
        a = MatMul(x, w)  big = MatMul(a, large)  c = MatMul(big, w)  y = Tanh(c) }"""
    model = named_by_result(parse(text, w=(16, 16), large=noise(16, 16) * 300))
    findings = findings_on(unchecked(model, "fp16"), model, {"x": noise(2, 16) * 300})
    assert not findings.passed
    assert (findings.first_invalid_tensor, findings.first_wrong_kernel) == ("big", None)


def test_a_kernel_that_amplifies_its_operands_last_bits_is_undecided():
    text = "g (float[8,64] x) => (float[8,64] y) { p = MatMul(x, w)  y = Sin(p) }"
    model = parse(text, w=(64, 64))
    findings = findings_on(unchecked(model, "tf32"), model, {"x": noise(8, 64) * 200})
    assert with_status(findings, "undecided") == ["y"]
    assert findings.first_wrong_kernel is None


def picker():
    """Its scores are nearly equal, so FP16 picks other rows than FP32, and later layers mix those."""
    text = """g (float[64,16] x, float[64,16] rows) => (float[16,8] y) {
        scores = MatMul(x, w)  flat = Reshape(scores, all)  best, picks = TopK(flat, k)
        picked = Gather(rows, picks)  across = Transpose(picked)  y = MatMul(across, mix) }"""
    weights = {"w": np.ones((16, 1), np.float32), "all": np.array([64]), "k": np.array([8]), "mix": (8, 8)}
    return parse(text, **weights), {"x": 1 + noise(64, 16) / 3000, "rows": noise(64, 16, seed=2)}


def test_a_top_k_that_picks_otherwise_is_no_fault(device):
    model, inputs = picker()
    findings = findings_on(unchecked(model, "fp16", device, tuning_seconds=0), model, inputs, device)
    assert next(tensor.error for tensor in findings.tensors if tensor.name == "y") > 0.3
    assert findings.passed
    assert findings.outputs["y"].status == "right"


def test_a_top_k_that_picks_wrongly_is_blamed(monkeypatch):
    model, inputs = picker()
    plant(monkeypatch, "TopK", lambda results: (results[0], 63 - results[1]))
    findings = findings_on(unchecked(model), model, inputs | {"x": noise(64, 16)})
    assert findings.first_wrong_kernel is not None
    assert findings.outputs["y"].status == "wrong"


def test_a_tie_among_a_kernels_own_operands_must_go_as_onnx_says(monkeypatch):
    model, inputs = parse("g (float[4] x) => (int64[1] y) { y = ArgMax(x) }"), {"x": np.ones(4, np.float32)}
    assert findings_on(unchecked(model), model, inputs).passed
    plant(monkeypatch, "ArgMax", lambda result: result + 1)
    assert findings_on(unchecked(model), model, inputs).first_wrong_kernel is not None


def test_the_worst_of_several_batches_is_reported(monkeypatch):
    model = parse("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    plant(monkeypatch, "Tanh", lambda result: elementwise("abs", result))
    batches = [{"x": np.full(4, value, np.float32)} for value in (1, -1, 2)]
    findings = findings_on(unchecked(model), model, batches)
    assert (findings.passed, findings.batch, findings.batches) == (False, 1, 3)


@pytest.mark.parametrize(("name", "precision"), [("resnet18", "int8"), ("vit_b16", "fp16")])
def test_the_zoo_has_no_wrong_kernel(name, precision, tiny_model):
    model = tiny_model(name)
    inputs = model.inputs(2)
    data = {"calibration": [inputs], "calibration_method": "minmax"} if precision == "int8" else {}
    engine = camshaft.build(
        model.path, precision=precision, shapes=model.entry.shapes(2), device="cpu", **data
    )
    findings = findings_on(engine._contents, model.path, inputs)
    assert findings.passed
    assert len(with_status(findings, "right")) == len(findings.tensors) > 10
