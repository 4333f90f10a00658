"""The quantised operators, which must equal ONNX Runtime's exactly."""

import numpy as np
import onnx_ir as ir
import pytest

from camshaft.graph.cleaning import clean
from camshaft.graph.loading import load_model
from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches, parse

SHAPES = {"x": [(n, 4, 5, 7) for n in (1, 2, 3)]}


def integers(dtype, *shape, within=None):
    limits = np.iinfo(dtype)
    low, high = within or (limits.min, limits.max)
    return np.random.default_rng(sum(shape)).integers(low, high, shape, dtype)


def scales(*shape, around=0.01):
    return (np.random.default_rng(0).uniform(0.5, 2, shape) * around).astype(np.float32)


def round_trip(attributes, dtype, *shape, shapes=SHAPES):
    text = f"""g (float[N,4,5,7] x) => ({np.dtype(dtype)}[N,4,5,7] q, float[N,4,5,7] y) {{
        q = QuantizeLinear<{attributes}>(x, s, z)  y = DequantizeLinear<{attributes}>(q, s, z) }}"""
    step = 2 / np.iinfo(dtype).max
    return Case(parse(text, s=scales(*shape, around=step), z=integers(dtype, *shape)), shapes, tolerance=0)


def product(call, result, **weights):
    text = f"""g (float[N,4,5,7] x) => ({result}[?,?,?,?] y) {{ q = QuantizeLinear(x, s, z)  y = {call} }}"""
    return Case(parse(text, s=scales(), z=np.uint8(120), **weights), SHAPES)


CONV = "<group=2, pads=[1,1,1,0], strides=[1,2]>"
CASES = {
    "per_tensor": lambda: round_trip("axis=1", np.uint8),
    "per_axis": lambda: round_trip("axis=-2", np.int8, 5),
    "blocked": lambda: round_trip("axis=3, block_size=3", np.int16, 2, 4, 5, 3, shapes={"x": (2, 4, 5, 7)}),
    "dynamic": lambda: Case(
        parse(
            """g (float[N,4,5,7] x) => (uint8[N,4,5,7] q, float s, uint8 z) {
            q, s, z = DynamicQuantizeLinear(x) }"""
        ),
        SHAPES,
        tolerance=0,
    ),
    "matmul_integer": lambda: product(
        "MatMulInteger(q, w, z, wz)", "int32", w=integers(np.uint8, 7, 3), wz=integers(np.uint8, 3)
    ),
    "conv_integer": lambda: product(
        f"ConvInteger{CONV}(q, w, z, wz)", "int32", w=integers(np.uint8, 6, 2, 3, 3), wz=np.uint8(9)
    ),
    "qlinear_matmul": lambda: product(
        "QLinearMatMul(q, s, z, w, ws, wz, ys, z)",
        "uint8",
        w=integers(np.uint8, 7, 3),
        ws=scales(3),
        wz=integers(np.uint8, 3),
        ys=scales(around=0.02),
    ),
    "qlinear_conv": lambda: product(
        f"QLinearConv{CONV}(q, s, z, w, ws, wz, ys, z, b)",
        "uint8",
        w=integers(np.uint8, 6, 2, 3, 3),
        ws=scales(6),
        wz=np.full(6, 128, np.uint8),
        ys=scales(around=0.02),
        b=integers(np.int32, 6, within=(-9000, 9000)),
    ),
}


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, depth):
    CASES[name]().check(depth)


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_halves_round_to_even_and_extremes_saturate(depth):
    text = "g (float[7] x) => (int8[7] y) { y = QuantizeLinear(x, s, z) }"
    run = Case(parse(text, s=np.float32(2), z=np.int8(1))).runner(depth)
    outputs = run({"x": np.float32([1, 3, 5, -1, -3, 1e30, -np.inf])})
    assert outputs["y"].tolist() == [1, 3, 3, 1, -1, 127, -128]


@pytest.mark.parametrize("depth", ["evaluator", RUNNING_DEPTHS[-1]])
def test_a_real_quantised_model(shared, depth):
    model = clean(load_model(shared / "data/onnx/micro_kws_qdq.onnx"))
    case = Case(ir.to_proto(model), {model.graph.inputs[0].name: (3, 1960)})
    inputs = {name: np.abs(array) * 8 for name, array in next(case.samples()).items()}
    # A sum in another order may round to the next step.
    assert_matches(case.runner(depth)(inputs), case.reference(inputs), 0.02)


def test_cross_compiles():
    assert CASES["qlinear_conv"]().compile("sm_90").programs
