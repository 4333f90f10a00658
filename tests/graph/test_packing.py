import ml_dtypes
import numpy as np
import onnx
import pytest

from camshaft.graph.loading import load_model
from camshaft.graph.packing import pack, serialise, unpack
from camshaft.runtime.sessions import open_session, run_session
from tests.graph.models import parse

TYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.bool_, ml_dtypes.float8_e4m3fn]


@pytest.mark.parametrize("dtype", TYPES)
def test_large_weights_leave_the_message_and_come_back(dtype):
    large = (np.arange(70_000) % 7).astype(dtype)
    text = "(float x) => (float[70000] y) { c = Cast<to = 1>(w) y = Add(c, x) }"
    model = load_model(parse(text, opset=21, w=large))
    message, (weight,) = pack(model)
    assert (message.size < 1000, weight.content.size) == (True, large.nbytes)
    assert np.shares_memory(weight.content.read(), model.graph.initializers["w"].const_value.numpy())
    assert serialise(unpack(message, [weight])) == serialise(model)
    found = run_session(open_session(message, [weight]), {"x": np.array(1, np.float32)})["y"]
    np.testing.assert_array_equal(found, large.astype(np.float32) + 1)


@pytest.mark.parametrize("optimise", [True, False])
def test_weights_that_are_unused_returned_or_read_by_a_body(optimise):
    text = """(bool c) => (float[70000] y, float[70000] returned) { y = If(c) <
        then_branch = a () => (float[70000] p) { p = Neg(w) },
        else_branch = b () => (float[70000] q) { q = Abs(w) }> }"""
    model = parse(text, w=(70_000,), returned=(70_000,), unused=(70_000,))
    w, returned, _ = map(onnx.numpy_helper.to_array, model.graph.initializer)
    found = run_session(open_session(*pack(load_model(model)), optimise=optimise), {"c": np.array(True)})
    np.testing.assert_array_equal([found["y"], found["returned"]], [-w, returned])


def test_weights_survive_the_conversion_of_a_newer_opset():
    newest = onnx.defs.onnx_opset_version()
    text = "(float x) => (float[70000] y, float[?] r) { y = Add(w, x) r = Range(x, x, x) }"
    proto = parse(text, opset=newest, w=(70_000,))
    loaded = load_model(proto).graph.initializers["w"].const_value.numpy()
    np.testing.assert_array_equal(loaded, onnx.numpy_helper.to_array(proto.graph.initializer[0]))
