import numpy as np

import camshaft
from tests.compiler.depths import parse

BIG = {"x": np.full((2, 2), 300, np.float16)}
IDENTITY = np.eye(2, dtype=np.float16)


def squared_then_scaled(precision):
    text = """g (float16[2,2] x) => (float16[2,2] y) { a = MatMul(x, x)  y = MatMul(a, w) }"""
    engine = camshaft.build(parse(text, w=IDENTITY / 16), precision=precision, device="cpu", check=False)
    return engine.run(BIG, device="emulator")["y"]


def test_a_half_model_is_computed_in_fp32_when_that_is_asked_for():
    result = squared_then_scaled("fp32")
    assert result.dtype == np.float16
    np.testing.assert_array_equal(result, np.full((2, 2), 2 * 300 * 300 / 16, np.float16))
    assert not np.isfinite(squared_then_scaled("fp16")).any()


def test_the_models_own_casts_still_round():
    text = "g (float[2] x) => (float[2] y) { h = Cast<to=10>(x)  n = Neg(h)  y = Cast<to=1>(n) }"
    x = np.array([1.0001, 2049], np.float32)
    result = camshaft.build(parse(text), device="cpu", check=False).run({"x": x}, device="emulator")["y"]
    np.testing.assert_array_equal(result, [-1, -2048])
