"""Custom kernels in whole engines."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import triton
import triton.language as tl
from triton.language.extra.libdevice import pow as pow_

import camshaft
from camshaft import custom
from camshaft.api import contents_of
from camshaft.compiler.codegen.programs import definition_of
from camshaft.core.errors import CheckError, CompileError, InputError, ModelError
from camshaft.custom.errors import CustomOpError
from examples.custom_op import RMS_NORM, rms_norm_reference
from tests.custom.plugins import (
    SHAPES,
    alone,
    between_products,
    between_products_in_numpy,
    parse,
    register_variant,
    statistics_reference,
)
from tests.graph.models import noise
from tests.runtime.builds import assert_as_on_cpu, build

SOURCE = str(Path(camshaft.__file__).parents[1])
WITHOUT_THE_FAKE = pytest.mark.parametrize(
    "device", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3), ("bf16", 4e-2)])
@WITHOUT_THE_FAKE
def test_a_kernel_runs_between_fused_ones(device, precision, tolerance, caplog):
    engine = build(between_products(), device, shapes=SHAPES, precision=precision)
    assert "not checked" not in caplog.text
    for batch in (1, 2, 7):
        x = noise(batch, 12)
        for where in (device, "cpu"):
            found = engine.run({"x": x}, where)["y"]
            np.testing.assert_allclose(found, between_products_in_numpy(x), atol=tolerance)


@pytest.mark.parametrize(
    ("half_inputs", "dtypes"),
    [([0], ["float16", "float32", "float16"]), ([0, 1], ["float16"] * 3), ([], ["float32"] * 3)],
)
def test_only_the_inputs_that_the_op_names_become_half(fake_gpu, half_inputs, dtypes):
    register_variant(half_inputs=half_inputs)
    engine = camshaft.build(between_products(), shapes=SHAPES, precision="fp16", check=False)
    (plan,) = contents_of(engine).plans
    assert [launch.kind for launch in plan.launches if launch.kind != "pointwise"] == [
        "matmul",
        "custom",
        "matmul",
    ]
    (kernel,) = (definition_of(p).kernel for p in plan.programs if p.name.startswith("custom"))
    assert [slot.dtype for slot in kernel.slots] == dtypes


def test_outputs_of_several_types_on_a_grid_of_two_axes(device):
    model = parse(
        """(float[N, W] x, float[W] bias) => (float[N, G] sums, int32[N, G] places, bool[N, G] flags) {
            sums, places, flags = Statistics <squash = "tanh", scales = [2, 3]> (x, bias)
        }"""
    )
    engine = build(model, device, shapes={"x": [(1, 1), (2, 6), (3, 13)]})
    for shape in [(1, 1), (3, 13), (2, 8)]:
        inputs = {"x": noise(*shape), "bias": noise(shape[1], seed=2)}
        expected = statistics_reference(*inputs.values(), squash="tanh", scales=(2, 3))
        for found, wanted in zip(engine.run(inputs, device).values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


SURROUNDINGS = {
    "an absent input and unread outputs": "s, p = Statistics(x) y = Cast <to = 1> (p)",
    "views on both sides": "t = Transpose(x) s = Statistics(t) y = Transpose(s)",
    "a concatenation on both sides": """c = Concat <axis = 0> (x, x)
        n = com.example.RmsNorm(c, gain) y = Concat <axis = 1> (n, c)""",
    "a chain, and a twin": """a = com.example.RmsNorm(x, gain) b = com.example.RmsNorm(x, gain)
        c = com.example.RmsNorm(a, gain) y = Add(b, c)""",
    "constants alone": "n = com.example.RmsNorm(gain, gain) y = Mul(x, n)",
    "channels-last neighbours": """i = Reshape(x, image) a = Conv(i, w) n = com.example.RmsNorm(a, pair)
        y = Conv(n, w)""",
    "a size that depends on data": """m = ReduceMax <keepdims = 0> (x, one) keep = Greater(m, limit)
        rows = Compress <axis = 0> (x, keep) y = com.example.RmsNorm(rows, gain)""",
    "a body that reads it": """n = com.example.RmsNorm(x, gain) m = ReduceMax <keepdims = 0> (x)
        c = Greater(m, limit)
        y = If(c) <then_branch = a () => (float[N, 12] p) { p = Neg(n) },
                   else_branch = b () => (float[N, 12] q) { q = Abs(n) }>""",
    "a node on the host": """s = Reshape(x, square) d = Det(s) e = ReduceMax(d) a = Mul(x, e)
        n = com.example.RmsNorm(a, gain) t = Reshape(n, square) y = Det(t)""",
}


@pytest.mark.parametrize("name", SURROUNDINGS)
@WITHOUT_THE_FAKE
def test_a_kernel_among(name, device):
    model = parse(
        f"(float[N, 12] x) => (y) {{ {SURROUNDINGS[name]} }}",
        gain=(12,),
        pair=(2,),
        w=(3, 3, 1, 1),
        image=[-1, 3, 2, 2],
        square=[-1, 2, 2],
        one=[1],
        limit=1.2,
    )
    engine = build(model, device, shapes={"x": [(1, 12), (2, 12), (4, 12)]})
    assert_as_on_cpu(engine, {"x": noise(4, 12)}, device)


@triton.jit
def gram_kernel(x, y, rows, power, DEPTH: tl.constexpr, STEP: tl.constexpr = 16):
    lanes, total = tl.arange(0, DEPTH), tl.zeros((DEPTH, DEPTH), tl.float32)
    for turn in range(triton.cdiv(rows, STEP)):
        at = turn * STEP + tl.arange(0, STEP)[:, None]
        tile = tl.load(x + at * DEPTH + lanes[None, :], at < rows, 0.0)
        total = tl.dot(tl.trans(tile), tile, total, input_precision="ieee")
    result = pow_(tl.abs(total), power) * math.pi + pow_(tl.cumsum(total, 1), 2.0)
    tl.store(y + lanes[:, None] * DEPTH + lanes[None, :], result.to(y.dtype.element_ty))


@WITHOUT_THE_FAKE
def test_a_kernel_with_a_loop_a_product_and_a_library(device, caplog):
    def reference(x, *, power):
        return np.abs(x.T @ x) ** power * math.pi + np.cumsum(x.T @ x, 1) ** 2

    gram = custom.KernelOp(
        "Gram",
        shape=lambda x: (x[1], x[1]),
        reference=reference,
        kernel=gram_kernel,
        launch=lambda x: custom.Launch(1, {"rows": x[0], "DEPTH": x[1]}),
    )
    custom.register(gram)
    model = parse("(float[N, 16] x) => (y) { y = Gram <power = 1.5> (x) }")
    targets = ["sm_90"] if device == "emulator" else None
    engine = build(model, device, shapes={"x": [(1, 16), (8, 16), (40, 16)]}, targets=targets)
    assert "not checked" not in caplog.text
    assert_as_on_cpu(engine, {"x": noise(37, 16)}, device)


def test_a_node_in_a_local_function_and_a_weight_outside_the_message():
    model = parse(
        """(float[2, 20000] x) => (float[2, 20000] y) { a = Mul(x, gain) y = local.Block <e = 0.5> (a, gain) }
        <domain: "local", opset_import: ["" : 18, "com.example" : 1]>
        Block <e> (a, g) => (b) { b = com.example.RmsNorm <epsilon: float = @e> (a, g) }""",
        gain=(20000,),
    )
    x, gain = noise(2, 20000), onnx.numpy_helper.to_array(model.graph.initializer[0])
    found = camshaft.build(model, device="cpu").run({"x": x}, "cpu")["y"]
    np.testing.assert_allclose(found, rms_norm_reference(x * gain, gain, epsilon=0.5), atol=1e-5)


def test_sizes_that_must_be_equal_are_checked_on_every_run(device):
    model = parse("(float[2, W] x, float[V] gain) => (y) { y = com.example.RmsNorm(x, gain) }")
    engine = build(model, device, shapes={"x": [(2, 2), (2, 4), (2, 8)], "gain": [(2,), (4,), (8,)]})
    with pytest.raises(InputError, match="requires to be equal"):
        engine.run({"x": noise(2, 8), "gain": noise(2)}, device)
    with pytest.raises((ModelError, CustomOpError), match="equal"):
        build(model, device, shapes={"x": [(2, 2), (2, 4), (2, 8)], "gain": (4,)})


def test_calibration_runs_the_reference_under_a_newer_opset():
    batches = [{"x": noise(4, 12, seed=seed)} for seed in range(8)]
    engine = camshaft.build(
        between_products(opset=12),
        shapes=SHAPES,
        device="cpu",
        layers_precision={"MatMul*": "int8"},
        calibration=batches,
    )
    assert contents_of(engine).accuracy.distance_from_fp32 > 1e-3
    for where in ("cpu", "emulator"):
        found = engine.run(batches[0], where)["y"]
        np.testing.assert_allclose(found, between_products_in_numpy(batches[0]["x"]), atol=0.06)


def kernel_with(fault):
    @triton.jit
    def kernel(x, gain, y, width, epsilon, BLOCK: tl.constexpr):
        columns = tl.arange(0, BLOCK)
        places, inside = tl.program_id(0) * width + columns, columns < width
        row = tl.load(x + places, inside | (fault == "mask"), other=0).to(tl.float32)
        row *= tl.rsqrt(tl.sum(row * row) / width + epsilon) * tl.load(gain + columns, inside)
        tl.store(
            y + places, row * (1.01 if fault == "scale" else 1.0), inside & (columns >= (fault == "gap"))
        )
        if fault == "overwrite":
            tl.store(x + places, row, inside)
        if fault == "syntax":
            tl.arange(0, 3)

    return kernel


@pytest.mark.parametrize(
    ("fault", "precision", "message"),
    [
        ("scale", "fp16", "relative error of 0.0"),  # The whole model's tolerance would let it pass.
        ("gap", "fp32", "NaN or infinity"),
        ("overwrite", "fp32", "writes to an input"),
    ],
)
def test_a_wrong_kernel_fails_the_build(device, precision, fault, message):
    register_variant(kernel=kernel_with(fault))
    with pytest.raises(CheckError, match=rf"kernel of com.example.RmsNorm failed .* {message}"):
        build(between_products(), device, shapes=SHAPES, precision=precision)


def test_the_emulator_catches_a_missing_mask():
    register_variant(kernel=kernel_with("mask"))
    with pytest.raises(CustomOpError, match="RmsNorm reads outside its tensors"):
        camshaft.build(alone(), shapes=SHAPES, device="cpu")


def test_a_kernel_that_cannot_be_checked_is_named(caplog):
    camshaft.build(alone(), shapes={"x": (5000, 12)}, device="cpu")
    assert "RmsNorm was not checked by itself, because there is no GPU, and 5000 programs" in caplog.text


def cubins(**options):
    engine = camshaft.build(alone(), shapes=SHAPES, device="cpu", targets=["sm_80"], check=False, **options)
    return [bytes(program.cubin.read()) for program in contents_of(engine).plans[0].programs]


def test_an_edited_kernel_is_compiled_again():
    register_variant(kernel=kernel_with(None))
    before = cubins()
    assert cubins() == before
    register_variant(kernel=kernel_with("scale"))
    assert cubins() != before
    register_variant(kernel=kernel_with("syntax"))
    with pytest.raises(
        CompileError, match=r"(?s)kernel of com.example.RmsNorm does not compile .* power of 2"
    ):
        cubins()


def test_a_grid_of_two_axes_compiles():
    model = parse('(float[N, 12] x) => (y) { y = Statistics <squash = "tanh"> (x) }')
    engine = camshaft.build(model, shapes=SHAPES, device="cpu", targets=["sm_90"], check=False)
    (program,) = contents_of(engine).plans[0].programs
    assert bytes(program.cubin.read()).startswith(b"\x7fELF") and program.threads == 32


@pytest.mark.parametrize("targets", [["sm_90"], None], ids=["from a plan", "from the portable graph"])
def test_what_needs_the_plugin_names_it(tmp_path, targets):
    camshaft.build(alone(), shapes=SHAPES, device="cpu", targets=targets).save(tmp_path / "e")
    assert b"tl.rsqrt" not in (tmp_path / "e").read_bytes()
    inputs = {"x": noise(2, 12)}
    register_variant(kernel=kernel_with(None))
    with pytest.raises(CustomOpError, match=r"com\.example\.RmsNorm has changed"):
        camshaft.load(tmp_path / "e").run(inputs, "emulator")
    custom.unregister(RMS_NORM.name)
    for where in ("cpu", "emulator"):
        with pytest.raises(CustomOpError, match=r"com\.example\.RmsNorm, which is not registered"):
            camshaft.load(tmp_path / "e").run(inputs, where)


LEAN = """
import sys, types
for package in ("examples", "triton", "onnx", "onnx_ir", "onnxruntime"):
    sys.modules[package] = None
import numpy as np, camshaft
{prologue}
np.save("y.npy", camshaft.load("e").run({{"x": np.load("x.npy")}}, "cuda")["y"])
"""


def run_lean(engine, x, folder, prologue=""):
    engine.save(folder / "e")
    np.save(folder / "x.npy", x)
    command = [sys.executable, "-c", LEAN.format(prologue=prologue)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([SOURCE, os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.load(folder / "y.npy"), done.stdout


@pytest.mark.gpu
def test_the_lean_runtime_needs_no_plugin(tmp_path):
    engine, x = camshaft.build(between_products(), shapes=SHAPES, precision="fp16"), noise(5, 12)
    found, _ = run_lean(engine, x, tmp_path)
    print(f"largest error {np.abs(found - between_products_in_numpy(x)).max():.1e}")
    np.testing.assert_allclose(found, between_products_in_numpy(x), atol=5e-3)


def test_the_lean_runtime_launches_the_cubin_without_the_plugin(tmp_path):
    """The fake driver cannot run a cubin, so it only records the launch."""
    prologue = f"""
for package in ("compiler.codegen.source", "compiler.emulator.interpreter", "compiler.kernel"):
    stand_in = sys.modules["camshaft." + package] = types.ModuleType(package)
    stand_in.generate = stand_in.interpret = stand_in.Definition = None
import runpy
fakes = runpy.run_path({str(Path(__file__).parents[1] / "runtime/cuda/fake_driver.py")!r})
class Recording(fakes["FakeDriver"]):
    def _cuModuleGetFunction(self, module, name):
        return types.SimpleNamespace(name=name.decode())
    def _cuLaunchKernelEx(self, config, function, *rest):
        print(function.name.partition("_")[0], config.gridDimX)
sys.modules["cuda.bindings"] = types.SimpleNamespace(driver=Recording())
"""
    engine = camshaft.build(alone(), shapes=SHAPES, device="cpu", targets=["sm_90"])
    assert run_lean(engine, noise(5, 12), tmp_path, prologue)[1].split()[:2] == ["custom", "5"]


@WITHOUT_THE_FAKE
def test_the_commands_take_custom_ops(camshaft_command, device):
    onnx.save(between_products(), "m.onnx")
    build("m.onnx", device, shapes=SHAPES, precision="fp16").save("m.engine")
    status, output, _ = camshaft_command("inspect m.onnx --json")
    assert (status, json.loads(output)["blockers"]) == (0, [])
    for line in ("inspect m.engine --layers", f"compare m.engine m.onnx --device {device}"):
        status, _, errors = camshaft_command(line)
        assert status == 0, errors
    where = "cpu" if device == "emulator" else device
    status, output, errors = camshaft_command(f"profile m.engine --device {where} -o report.html")
    assert status == 0 and "RmsNorm" in output, errors
