from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import camshaft
from camshaft.compiler.kernel import Access, Definition
from camshaft.compiler.pipeline import CompileOptions, compile_for_emulator
from camshaft.core import codec
from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.graph.packing import serialise, unpack
from camshaft.precision.for_cpu import respelt_for_cpu
from tests.compiler.depths import parse
from tests.graph.models import assert_valid, noise, run
from tests.precision.networks import (
    IMAGES,
    TOKENS,
    build,
    error,
    named_by_result,
    portable,
    precisions,
    relative,
    report,
    residual,
    transformer,
)

DEVICES = ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)]
PRODUCTS = ("stem", "a", "b", "shortcut", "c", "y")


@pytest.fixture
def for_gpu(monkeypatch):
    """Builds are placed as for a GPU, without the time that compiling takes."""
    monkeypatch.setattr("camshaft.builder.workshop.Workshop.compile", lambda *_: ())
    return {"targets": ["sm_90"]}


@pytest.mark.parametrize("opset", [9, 13, 17, 21])
@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.03), ("fp8", 0.1)])
def test_every_product_has_eight_bits_and_the_result_is_close(precision, limit, opset, tmp_path):
    build(residual(opset), precision).save(tmp_path / "e")
    engine = camshaft.load(tmp_path / "e")
    assert_valid(portable(engine))
    assert [precisions(engine)[name] for name in PRODUCTS] == [precision] * 6
    assert report(engine)["quantized_share"] == 1
    assert limit / 20 < error(engine, residual()) < limit
    assert report(engine)["accuracy"]["distance_from_fp32"] == pytest.approx(
        error(engine, residual()), rel=0.5
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize(("network", "shapes"), [(residual, IMAGES), (transformer, TOKENS)])
def test_kernels_agree_with_the_portable_graph(network, shapes, precision, device):
    engine = build(network(), precision, shapes, device="cuda" if device == "cuda" else "cpu")
    x = noise(*shapes["x"][2], seed=99)
    on_device, on_cpu = (engine.run({"x": x}, device=where)["y"] for where in (device, "cpu"))
    assert relative(on_device, on_cpu) < error(engine, network()) / 2


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_nothing_wider_is_stored_between_eight_bit_layers(precision, for_gpu):
    engine = build(precision=precision, **for_gpu)
    plan = compile_for_emulator(portable(engine), engine._contents.profiles[0], 0, CompileOptions())

    kernels = [
        codec.decode(Definition, plan.programs[x.variants[0].program].definition).kernel
        for x in plan.launches
    ]
    written = [
        slot.dtype.itemsize for kernel in kernels for slot in kernel.slots if slot.access is Access.WRITE
    ]
    # The stem's pool has no FP8 form, and the last block's result is only averaged.
    assert Counter(written[:-1])[2] == (1 if precision == "int8" else 2)
    assert set(written[:-1]) == {1, 2}


def fused_ops(engine, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 4
    onnxruntime.InferenceSession(
        serialise(unpack(engine._contents.cpu_graph, engine._contents.portable_weights)), options
    )
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def test_the_cpu_runs_real_int8(tmp_path):
    ops = fused_ops(build(), tmp_path)
    assert (ops["QLinearConv"], ops["QGemm"]) == (5, 1)
    assert not {"Conv", "FusedConv", "Gemm"} & ops.keys()


def test_the_cpus_spelling_computes_the_same(for_gpu):
    model, x = portable(build(**for_gpu)), noise(4, 3, 16, 16)
    assert_valid(respelt := respelt_for_cpu(model))
    np.testing.assert_array_equal(run(respelt, x=x)["y"], run(model, x=x)["y"])


def test_a_depthwise_layer_is_left_out_with_the_reason():
    text = """g (float[N,3,16,16] x) => (float[N,16,14,14] y) {
        up = Conv(x, w0)  depthwise = Conv<group=32>(up, w1)  y = Conv(depthwise, w2) }"""
    engine = build(named_by_result(parse(text, w0=(32, 3, 1, 1), w1=(32, 1, 3, 3), w2=(16, 32, 1, 1))))
    layers = {layer["name"]: layer for layer in report(engine)["layers"]}
    assert (layers["depthwise"]["precision"], layers["depthwise"]["reason"]) == (
        "fp16",
        "8 bits would be slower",
    )
    assert layers["y"]["precision"] == "int8"
    work = {name: layer["multiply_adds"] for name, layer in layers.items()}
    assert work == {"up": 2 * 32 * 256 * 3, "depthwise": 2 * 32 * 196 * 9, "y": 2 * 16 * 196 * 32}
    narrow = sum(work[name] for name in work if layers[name]["precision"] == "int8")
    assert report(engine)["quantized_share"] == narrow / sum(work.values())


def test_smoothing_rescues_an_outlying_channel(monkeypatch):
    model = transformer(outlier=60)
    smoothed = error(build(model, shapes=TOKENS), model)
    monkeypatch.setattr("camshaft.precision.calibration.calibrator.smoothing_factors", lambda *_: {})
    assert smoothed < 0.05 < error(build(model, shapes=TOKENS), model) / 2


def test_bias_correction_removes_the_shift_that_rounded_weights_cause(tmp_path):
    model = parse("g (float[N,64] x) => (float[N,16] y) { y = Gemm(x, w) }", w=noise(64, 16))
    x, shapes = 5 + noise(400, 64) / 4, {"x": (400, 64)}

    def shift():
        engine = build(
            model,
            shapes=shapes,
            calibration=[x],
            calibration_method="minmax",
            calibration_cache=tmp_path / "c",
        )
        return np.abs((engine.run({"x": x}, device="cpu")["y"] - run(model, x=x)["y"]).mean(axis=0)).mean()

    corrected = shift()
    (tmp_path / "c.camshaft.json").unlink()  # The channels' means are in it.
    assert corrected < shift() / 10


def test_dead_channels_and_a_dead_tensor_do_no_harm(caplog):
    model = residual()
    (weights,) = (w for w in model.graph.initializer if w.name == "wa")
    weights.CopyFrom(onnx.numpy_helper.from_array(np.zeros(weights.dims, np.float32), "wa"))
    assert error(build(model), model) < 0.03
    assert "only zeros" not in caplog.text
    assert np.isfinite(error(build(model, calibration=[np.zeros((2, 3, 16, 16), np.float32)]), model))
    assert "only zeros for 'x'" in caplog.text


def test_fp8_for_a_gpu_without_it_is_refused_before_any_work():
    def never():
        raise AssertionError("the data was read")
        yield

    with pytest.raises(UnsupportedError, match=r"(?s)sm_80 GPUs have no FP8.*sm_89"):
        build(precision="fp8", targets=["sm_80"], calibration=never())


def test_without_data_or_cache_only_a_speed_only_engine_is_built(tmp_path, caplog):
    with pytest.raises(OptionError, match=r"(?s)needs calibration data.*--speed-only"):
        build(calibration=None)
    build(calibration=None, speed_only=True, calibration_cache=tmp_path / "cache").save(tmp_path / "e")
    caplog.clear()
    facts = report(camshaft.load(tmp_path / "e"))
    assert (facts["speed_only"], facts["quantized_share"]) == (True, 1)
    assert "speed only" in caplog.text
    assert not (tmp_path / "cache").exists()
    assert not report(build(speed_only=True))["speed_only"]


def test_the_check_catches_a_wrong_eight_bit_back_end(monkeypatch):
    def with_a_wrong_scale(model):
        model = respelt_for_cpu(model)
        scale = model.graph.initializers["b_weights_scale"]
        scale.const_value = type(scale.const_value)(scale.const_value.numpy() * 2, name=scale.name)
        return model

    monkeypatch.setattr("camshaft.builder.workshop.respelt_for_cpu", with_a_wrong_scale)
    with pytest.raises(camshaft.Error, match="failed its check"):
        build()


@pytest.mark.parametrize(
    ("precision", "target"), [("int8", "sm_80"), ("int8", "sm_90"), ("fp8", "sm_89"), ("fp8", "sm_90")]
)
def test_cross_compiles(precision, target):
    engine = build(precision=precision, shapes={"x": [(8, 3, 16, 16)] * 3}, targets=[target])
    assert all(program.cubin.size for program in engine._contents.plans[0].programs)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_other_ranges_need_no_other_kernels(precision, for_gpu):
    def kernels(data):
        engine = build(precision=precision, calibration=data, check=False, **for_gpu)
        plan = compile_for_emulator(portable(engine), engine._contents.profiles[0], 0, CompileOptions())
        return [program.definition for program in plan.programs]

    assert kernels([noise(4, 3, 16, 16)]) == kernels([3 * noise(4, 3, 16, 16, seed=2)])


def test_a_tensor_that_a_conv_and_a_matmul_both_read():
    text = (
        "g (float[N,3,16,16] x) => (float[N,3,16,16] y) { a = Conv(x, w)  b = MatMul(x, v)  y = Add(a, b) }"
    )
    model = parse(text, w=(3, 3, 1, 1), v=(16, 16))
    assert error(build(model, layers_precision=["*:int8"]), model) < 0.03
