import numpy as np
import onnx
import pytest
from hypothesis import given, note, settings

from tests.compiler.random_graphs import random_cases


def check(case, depth):
    note(onnx.printer.to_text(case.proto.graph))
    run = case.runner(depth)
    for inputs in case.samples():
        actual, expected = run(inputs), case.reference(inputs)
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            assert actual[name].shape == wanted.shape
            # Graphs such as x - x cancel, so the error is measured against the inputs' scale too.
            np.testing.assert_allclose(
                actual[name], wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(initial=1)
            )


@settings(max_examples=250)
@given(random_cases())
def test_fused_kernels_match_onnx_runtime(case):
    check(case, "emulator")


@settings(max_examples=250)
@given(random_cases())
def test_primitives_match_onnx_runtime(case):
    check(case, "evaluator")


@pytest.mark.gpu
@settings(max_examples=12)
@given(random_cases())
def test_fused_kernels_match_on_a_gpu(case):
    check(case, "gpu")
