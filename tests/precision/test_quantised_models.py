"""Models that ONNX Runtime's quantiser made run as they say."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

from camshaft.runtime.sessions import open_session
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision.networks import IMAGES, TOKENS, build, relative, report, residual, saved, transformer

DEVICES = ["cpu", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)]


class Noise(CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": noise(4, 3, 16, 16)}])

    def get_next(self):
        return next(self.batches, None)


def quantised(model, folder, **options):
    quantize_static(saved(model, folder / "float.onnx"), folder / "q.onnx", Noise(), **options)
    return onnx.load(folder / "q.onnx")


def assert_runs_as_it_says(model, device, precision="int8", shapes=IMAGES):
    where = "cuda" if device == "cuda" else "cpu"
    engine = build(model, precision, shapes, calibration=None, device=where, strict=True)
    x = noise(*shapes["x"][2], seed=5)
    (expected,) = open_session(model.SerializeToString()).run(None, {"x": x})
    assert relative(engine.run({"x": x}, device=device)["y"], expected) < 0.01
    return report(engine)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("form", "activations", "per_channel", "precision"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True, "int8"),
        (QuantFormat.QDQ, QuantType.QUInt8, False, "fp32"),
        (QuantFormat.QOperator, QuantType.QUInt8, True, "int8"),
        (QuantFormat.QOperator, QuantType.QInt8, False, "fp16"),
    ],
)
def test_symmetric_weights_get_eight_bit_kernels(form, activations, per_channel, precision, device, tmp_path):
    model = quantised(
        residual(), tmp_path, quant_format=form, activation_type=activations, per_channel=per_channel
    )
    assert assert_runs_as_it_says(model, device, precision)["quantized_share"] == 1


@pytest.mark.parametrize("device", DEVICES)
def test_weights_with_a_zero_point_are_expanded_and_said_to_be(device, tmp_path):
    model = quantised(residual(), tmp_path, activation_type=QuantType.QUInt8, weight_type=QuantType.QUInt8)
    assert assert_runs_as_it_says(model, device)["quantized_share"] < 1


@pytest.mark.parametrize("device", DEVICES)
def test_onnx_runtimes_own_operators(device, tmp_path):
    text = """g (float[N,3,16,16] x) => (float[N,32,7,7] y) {
        c = Conv(x, w)  s = Sigmoid(c)  m = Mul(c, s)  l = LeakyRelu<alpha=0.1>(c)  j = Concat<axis=1>(m, l)
        y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(j) }"""
    options = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
    model = quantised(parse(text, 17, w=(16, 3, 3, 3)), tmp_path, **options)
    assert sum(node.domain == "com.microsoft" for node in model.graph.node) == 5
    assert_runs_as_it_says(model, device)


@pytest.mark.parametrize("device", DEVICES)
def test_dynamic_quantisation(device, tmp_path):
    quantize_dynamic(saved(transformer(), tmp_path / "float.onnx"), tmp_path / "q.onnx")
    assert_runs_as_it_says(onnx.load(tmp_path / "q.onnx"), device, shapes=TOKENS)


def test_layers_that_share_their_weights_load_on_the_cpu():
    layer = "q{0} = QuantizeLinear({1}, s, z)  d{0} = DequantizeLinear(q{0}, s, z)  c{0} = Conv(d{0}, v)"
    text = f"""g (float[N,3,16,16] x) => (float[N,3,16,16] y) {{ v = DequantizeLinear(w, s, z)
        {layer.format(1, "x")}  {layer.format(2, "c1")}
        q = QuantizeLinear(c2, s, z)  y = DequantizeLinear(q, s, z) }}"""
    weights = (10 * noise(3, 3, 1, 1)).astype("int8")
    assert_runs_as_it_says(parse(text, w=weights, s=np.float32(0.047), z=np.int8(0)), "cpu")


@pytest.mark.parametrize("opset", [17, 21])
def test_large_products_do_not_saturate_on_the_cpu(opset):
    text = "g (uint8[2,64] x) => (uint8[2,8] y) { y = QLinearMatMul(x, one, u, w, one, z, s, u) }"
    settings = {"one": np.float32(1), "u": np.uint8(0), "z": np.int8(0), "s": np.float32(64 * 127)}
    model = parse(text, opset, w=np.full((64, 8), 127, np.int8), **settings)
    engine = build(model, shapes=None, calibration=None)
    assert (engine.run({"x": np.full((2, 64), 255, np.uint8)}, device="cpu")["y"] == 255).all()


@pytest.mark.parametrize(
    ("call", "kind", "shape", "expected"),
    [
        ("QLinearConv(x, one, u, w, one, z, s, u)", "uint8", (8, 64, 1, 1), 255),
        ("ConvInteger(x, w)", "int32", (8, 64, 1, 1), 255 * 127 * 64),
        ("MatMulInteger(x, w)", "int32", (64, 8), 255 * 127 * 64),
    ],
)
def test_nor_do_products_that_share_their_weights(call, kind, shape, expected):
    text = f"""g (uint8[1,64,2,64] x, uint8[1,64,2,64] t) => ({kind}[?,?,?,?] y, {kind}[?,?,?,?] v) {{
        y = {call}  v = {call.replace("(x", "(t")} }}"""
    settings = {"one": np.float32(1), "u": np.uint8(0), "z": np.int8(0), "s": np.float32(64 * 127)}
    engine = build(parse(text, 17, w=np.full(shape, 127, np.int8), **settings), shapes=None, calibration=None)
    outputs = engine.run(dict.fromkeys("xt", np.full((1, 64, 2, 64), 255, np.uint8)), device="cpu")
    assert {int(value) for output in outputs.values() for value in np.unique(output)} == {expected}
