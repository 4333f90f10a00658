"""What keeps FP32 in a half-precision build, and the results that would be wrong without it."""

import logging

import numpy as np
import pytest

from tests.compiler.depths import parse
from tests.graph.models import assert_valid, noise, run
from tests.precision.networks import (
    build,
    error,
    named_by_result,
    portable,
    precisions,
    relative,
    report,
    residual,
)

DEVICES = ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)]


def built(text, x, precision="fp16", device="emulator", opset=17, **options):
    weights = options.pop("weights")
    model = named_by_result(parse(text, opset, **weights))
    options = {"calibration": None, "check": False, "device": "cuda" if device == "cuda" else "cpu"} | options
    engine = build(model, precision, {"x": x.shape}, **options)
    return engine, relative(engine.run({"x": x}, device=device)["y"], run(model, x=x)["y"])


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
@pytest.mark.parametrize("opset", [11, 17, 22])
def test_bf16_runs_everywhere(opset, device):
    engine = build(residual(opset), "bf16", calibration=None, device="cuda" if device == "cuda" else "cpu")
    assert_valid(portable(engine))
    assert {precisions(engine)[name] for name in ("stem", "b", "sum2", "y")} == {"bf16"}
    assert 1e-3 < error(engine, residual(), device) < 2e-2


def test_ranges_are_measured_under_an_old_opset():
    assert error(build(residual(7), "fp16"), residual()) < 5e-3


def test_a_node_on_the_host_keeps_fp32_in_a_bf16_build():
    text = """g (float[1,32,32] x) => (float[1,16] y) {
        a = MatMul(x, w)  t = Tile(a, times)  d = Det(t)  e = Sign(d)  s = Add(e, v)  y = MatMul(s, u) }"""
    weights = {"w": (32, 32), "times": np.array([1, 2, 2]), "v": (1, 32), "u": (32, 16)}
    engine, _ = built(text, noise(1, 32, 32), "bf16", weights=weights)
    assert (precisions(engine)["a"], precisions(engine)["d"]) == ("bf16", "fp32")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "norm",
    [
        "p = Mul(h, h)  v = ReduceMean<axes=[1]>(p)  r = Sqrt(v)  n = Div(h, r)",
        "p = Pow(h, two)  v = ReduceSum(p, one)  r = Sqrt(v)  i = Reciprocal(r)  n = Mul(h, i)",
        "p = Mul(h, h)  v = MatMul(p, ones)  r = Sqrt(v)  n = Div(h, r)",
        'q = Einsum<equation="bc,bc->b">(h, h)  v = Unsqueeze(q, one)  r = Sqrt(v)  n = Div(h, r)',
        "a = Abs(h)  p = Mul(a, h)  v = ReduceMax<axes=[1]>(p)  r = Sqrt(v)  n = Div(h, r)",
        "v = ReduceL1<axes=[1]>(h)  n = Div(h, v)",
    ],
)
def test_a_spelt_out_norm_does_not_overflow(norm, device):
    text = f"g (float[4,128] x) => (float[4,16] y) {{ h = MatMul(x, w)  {norm}  y = MatMul(n, u) }}"
    weights = {"w": (128, 128), "u": (128, 16), "two": np.float32(2), "one": np.array([1])}
    weights["ones"] = np.ones((128, 1), np.float32)
    engine, distance = built(text, 2000 * noise(4, 128), device=device, weights=weights)
    assert distance < 5e-3
    assert [precisions(engine)[name] for name in "hvy"] == ["fp16", "fp32", "fp16"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_sampling_grid_keeps_its_digits(precision, device):
    text = """g (float[1,16,1,2000] x) => (float[1,16,1,64] y) {
        image = Conv(x, w)  m = ReduceMean(x)  offset = Mul(m, small)  grid = Add(offset, points)
        s = GridSample(image, grid)  y = Conv(s, w) }"""
    points = np.stack([np.linspace(0.5, 0.99, 64), np.zeros(64)], -1).astype(np.float32)[None, None]
    weights = {"w": (16, 16, 1, 1), "small": np.float32(0.01), "points": points}
    assert built(text, noise(1, 16, 1, 2000), precision, device, weights=weights)[1] < 2e-2


@pytest.mark.parametrize("device", DEVICES)
def test_decoded_boxes_keep_their_fractions(device):
    text = "g (float[8,32] x) => (float[8,4] y) { raw = MatMul(x, w)  y = Add(raw, cells) }"
    _, distance = built(
        text, noise(8, 32), device=device, weights={"w": (32, 4), "cells": noise(8, 4) + 3000}
    )
    assert distance * 3000 < 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("factor", "words"), [(1e4, "reaches"), (1e-4, "is never above")])
@pytest.mark.parametrize("given_as", ["calibration", "check_inputs"])
def test_measured_ranges_promote_only_the_nodes_around_the_tensor(given_as, factor, words, device, caplog):
    caplog.set_level(logging.INFO)
    text = """g (float[4,32] x) => (float[4,32] y) {
        a = MatMul(x, w)  b = MatMul(a, up)  c = MatMul(b, up)  d = MatMul(c, down)  e = MatMul(d, down)
        y = MatMul(e, w) }"""
    w, x = noise(32, 32) / 6, noise(4, 32) / 2
    weights = {"w": w, "up": w * np.float32(factor) ** 0.9, "down": w / np.float32(factor) ** 0.9}
    assert not built(text, x, device=device, weights=weights)[1] < 2e-2
    engine, distance = built(text, x, device=device, weights=weights, check=True, **{given_as: [{"x": x}]})
    assert distance < 5e-3
    assert [layer["name"] for layer in report(engine)["layers"] if layer["precision"] == "fp32"] == ["c", "d"]
    assert f"because 'c' {words}" in caplog.text
