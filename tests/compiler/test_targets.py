import onnx_ir as ir
import pytest

from camshaft.compiler.codegen import cubins
from camshaft.compiler.codegen.cubins import Compiler
from camshaft.compiler.codegen.source import Source
from camshaft.compiler.pipeline import CompileOptions
from camshaft.compiler.targets import TARGETS
from camshaft.core.dtypes import DType
from camshaft.core.errors import CompileError, UnsupportedError
from tests.compiler.depths import Case, parse
from tests.precision import networks


@pytest.mark.parametrize("target", [name for name in TARGETS if name not in ("sm_80", "sm_90")])
def test_a_product_that_allows_tf32_compiles_for_the_other_targets(target):
    model = parse("g (float[16,32] x) => (float[16,16] y) { y = MatMul(x, w) }", w=(32, 16))
    (program,) = Case(model, options=CompileOptions(allow_tf32=True)).compile(target).programs
    assert bytes(program.cubin.read()[:4]) == b"\x7fELF"
    assert program.shared_bytes <= TARGETS[target].shared_bytes


def test_a_quantised_model_is_refused_for_sm_75_with_the_reason():
    portable = networks.portable(networks.build(check=False, layers_precision={"a": "int8"}))
    with pytest.raises(UnsupportedError, match="cannot compile INT8 products for sm_75"):
        Case(ir.to_proto(portable), networks.IMAGES).compile("sm_75")


def test_a_kernel_that_overfills_tensor_memory_is_refused():
    text = """@jit
def wide(pointer):
    rows, depth, columns = tl.arange(0, 128), tl.arange(0, 16), tl.arange(0, 256)
    left = tl.load(pointer + rows[:, None] * 16 + depth[None, :])
    zeros = tl.zeros((128, 256), tl.float32)
    a, b, c = zeros, zeros, zeros
    for step in range(4):
        at = pointer + step * 16384 + depth[:, None] * 256 + columns[None, :]
        a = tl.dot(left, tl.load(at), a)
        b = tl.dot(left, tl.load(at + 4096), b)
        c = tl.dot(left, tl.load(at + 8192), c)
    tl.store(pointer + rows[:, None] * 256 + columns[None, :], a + b + c)
"""
    source = Source("wide", text, {"pointer": DType.FLOAT16}, (), warps=8, stages=1)
    with Compiler(TARGETS["sm_100"]) as compiler, pytest.raises(CompileError, match="tensor memory"):
        compiler.compile([source])
        compiler.binary(source)


@pytest.fixture
def multiply_add(monkeypatch, tmp_path):
    def cubin(cache):
        monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path / cache))
        model = parse("g (float[64] x) => (float[64] y) { p = Mul(x, x)  y = Add(p, x) }")
        return bytes(Case(model).compile("sm_90").programs[0].cubin.read())

    return cubin


def test_tritons_switches_do_not_change_kernels(multiply_add, monkeypatch):
    plain = multiply_add("plain")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("PTXAS_OPTIONS", "-O0")
    assert multiply_add("switched") == plain


def test_multiplies_and_adds_are_fused_whatever_tritons_default(multiply_add, monkeypatch):
    monkeypatch.setattr(cubins, "_alters_kernels", lambda _: False)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    fused = multiply_add("on")
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    assert multiply_add("off") == fused
