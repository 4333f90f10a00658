"""Profiles, local functions, large weights and the check, from the model to a run."""

import numpy as np
import onnx
import pytest

import camshaft
from camshaft.core.errors import InputError, ModelError
from camshaft.engine.file import read_engine
from camshaft.graph import packing
from tests.graph.models import noise, parse
from tests.runtime.builds import assert_as_on_cpu, build

MODEL = parse(
    """(float[n,q,4] queries, float[n,k,4] keys, float[4] bias) => (float[n,q,k] y) {
        a = local.Project(queries, w, bias) b = local.Project(keys, w, bias)
        t = Transpose<perm = [0, 2, 1]>(b) y = MatMul(a, t) }
    <domain: "local", opset_import: ["" : 18]>
    Project (x, weights, shift) => (out) { p = MatMul(x, weights) out = Add(p, shift) }""",
    w=(4, 4),
)
PROFILES = [
    {"queries": [(1, 1, 4), (2, 3, 4), (2, 5, 4)], "keys": [(1, 2, 4), (2, 2, 4), (2, 7, 4)]},
    {"queries": (3, 9, 4), "keys": [(3, 1, 4), (3, 4, 4), (3, 4, 4)]},
]


def inputs_of(batch, queries, keys):
    return {"queries": noise(batch, queries, 4), "keys": noise(batch, keys, 4, seed=2), "bias": noise(4)}


def test_each_run_takes_the_profile_that_fits(device, tmp_path):
    build(MODEL, device, shapes=PROFILES, strict=True).save(tmp_path / "model.engine")
    engine = camshaft.load(tmp_path / "model.engine")
    for sizes in [(1, 1, 2), (3, 9, 3), (2, 4, 7), (3, 9, 3), (2, 4, 7), (3, 9, 1)]:
        assert_as_on_cpu(engine, inputs_of(*sizes), device)
    with pytest.raises(InputError, match=r"(?s)Profile 0.*Profile 1"):
        engine.run(inputs_of(3, 5, 2), device)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("targets", [None, ["sm_90"]])
def test_a_baked_in_batch_names_its_node(check, targets):
    model = parse("(float[n,2,3] x) => (float[?,6] y) { r = Relu(x) [flatten] y = Reshape(r, s) }", s=[1, 6])
    with pytest.raises(ModelError, match=r"(?s)(?=.*'flatten' \(Reshape\)).*baked"):
        camshaft.build(model, check=check, targets=targets, device="cpu")


@pytest.mark.parametrize("source", ["external", "memory"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_weights_larger_than_any_message(device, source, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_MESSAGE", 10_000)
    text = "(int64[3] i) => (float[3,2] y) { e = Gather(table, i) y = MatMul(e, w) }"
    model = parse(text, table=(5000, 8), w=(8, 2))
    table, w = map(onnx.numpy_helper.to_array, model.graph.initializer)
    if source == "external":
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
        model = tmp_path / "model.onnx"
    build(model, device, precision=precision).save(tmp_path / "model.engine")
    (tmp_path / "weights").unlink(missing_ok=True)

    assert read_engine(tmp_path / "model.engine").provenance.checks
    engine, rows = camshaft.load(tmp_path / "model.engine"), np.int64([0, 4999, 77])
    for where in (device, "cpu"):
        found = engine.run({"i": rows}, where)["y"]
        np.testing.assert_allclose(found, table[rows] @ w, atol=1e-5 if precision == "fp32" else 1e-2)
    stored_once = table.nbytes // (1 if precision == "fp32" else 2)
    assert (tmp_path / "model.engine").stat().st_size < 1.9 * stored_once


def test_picks_that_fp16_changes_are_followed_by_the_check(device, caplog, tmp_path):
    text = """(float[1,8] x, float[20,4] b) => (float[1,8,4] y) {
        s = MatMul(x, w)  v, i = TopK(s, eight)  queries = Gather(b, i)  y = MatMul(mixing, queries) }"""
    nearly_equal = noise(8, 1) * (1 + 1e-5 * noise(8, 20))
    with caplog.at_level("INFO", "camshaft"):
        engine = build(parse(text, w=nearly_equal, eight=[8], mixing=(8, 8)), device, precision="fp16")
    engine.save(tmp_path / "model.engine")
    assert "follows its picks" in caplog.text
    assert read_engine(tmp_path / "model.engine").provenance.checks
