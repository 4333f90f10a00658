import subprocess
import sys

import numpy as np
import pytest

from camshaft.compiler.codegen import cubins
from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.codegen.source import generate
from camshaft.core.errors import InputError, ModelError, OptionError
from camshaft.core.files import cache_folder
from tests.compiler.cases import CASES, ints
from tests.compiler.depths import Case, assert_matches, parse


def sources_of(case):
    return [generate(definition_of(program)).text for program in case.plan().programs]


def test_names_from_the_model_never_reach_the_source():
    hostile = 'x")\nimport os; os.abort()  # '
    model = parse("g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = hostile
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = hostile
    case = Case(model, {hostile: [(1, 4), (2, 4), (3, 4)]})
    assert not any("abort" in source for source in sources_of(case))
    case.check("emulator")


def test_source_is_the_same_in_every_process():
    script = (
        "from tests.compiler.test_codegen import *;"
        "print(sources_of(CASES['conv_with_symbolic_height_and_width']()));"
        "print(sources_of(CASES['self_attention_with_a_mask']()))"
    )
    first, second = (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
        for _ in range(2)
    )
    assert first == second and b"tl.dot" in first


def huge_transpose(rows):
    text = "g (uint8[N,65536] x) => (uint8[65536,N] y) { y = Transpose(x) }"
    return Case(parse(text), {"x": [(1, 65536), (2, 65536), (rows, 65536)]})


def test_only_what_can_pass_two_billion_is_indexed_in_64_bits():
    assert not any("int64" in source for source in sources_of(huge_transpose(30_000)))
    assert all("int64" in source for source in sources_of(huge_transpose(40_000)))
    x = np.random.default_rng(0).integers(0, 255, (1, 65536), np.uint8)
    np.testing.assert_array_equal(huge_transpose(40_000).runner("emulator")({"x": x})["y"], x.T)


@pytest.mark.gpu
def test_tensors_above_two_billion_elements_are_indexed_correctly():
    rows, width = 33_000, 65_536
    text = """g (float16[33000,16] x) => (float16[33000] last, float16[3,65536] tail) {
        wide = MatMul(x, w)  last = ReduceMax<keepdims=0>(wide, one)  tail = Slice(wide, start, end) }"""
    assert rows * width > 2**31
    case = Case(parse(text, w=(16, width), one=ints(1), start=ints(-3), end=ints(rows)))
    (inputs,) = case.samples()
    weights = case.model.graph.initializers["w"].const_value.numpy().astype(np.float32)
    found, expected = case.runner("gpu")(inputs), inputs["x"][-300:].astype(np.float32) @ weights
    assert_matches(
        {"last": found["last"][-300:], "tail": found["tail"]},
        {"last": expected.max(1).astype(np.float16), "tail": expected[-3:].astype(np.float16)},
        2e-3,
    )


def test_compiled_kernels_are_cached_and_damaged_ones_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMSHAFT_CACHE_DIR", str(tmp_path))

    def cubin():
        return bytes(CASES["softmax_down_a_column"]().compile("sm_90").programs[0].cubin.read())

    first = cubin()
    with monkeypatch.context() as patch:
        patch.delattr(cubins.Compiler, "_ask_worker")
        assert cubin() == first
    (entry,) = (cache_folder() / "kernels").iterdir()
    entry.write_text(entry.read_text().replace("A", "B"))
    assert cubin() == first


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(OptionError, match="sm_80, sm_86"):
        CASES["grouped_conv"]().compile("sm_9")


def test_sizes_that_the_graph_cannot_take_are_refused_at_run_time():
    text = "g (float[N,H] x) => (float[N,?,2] y) { y = Reshape(x, pairs) }"
    case = Case(parse(text, pairs=ints(0, -1, 2)), {"x": [(1, 2), (1, 4), (2, 8)]})
    with pytest.raises(InputError, match=r"x:1x5.*Reshape_0"):
        case.runner("emulator")({"x": np.ones((1, 5), np.float32)})


def test_a_baked_in_batch_names_its_node():
    text = "g (float[N,4] x) => (float[1,2,2] y) { y = Reshape(x, one_sample) }"
    case = Case(parse(text, one_sample=ints(1, 2, 2)), {"x": [(1, 4), (1, 4), (3, 4)]})
    with pytest.raises(ModelError, match=r"(?s)'Reshape_0'.*x:3x4.*baked in"):
        case.plan()
