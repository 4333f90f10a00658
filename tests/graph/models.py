"""Small models in ONNX's text form, and ways to run them."""

import numpy as np
import onnx
import onnx_ir as ir

from camshaft.graph.packing import serialise
from camshaft.runtime.sessions import open_session


def parse(text, opset=18, **constants):
    """A model whose initialisers are the keyword arguments. A tuple is the shape of random weights."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n'
    model = onnx.parser.parse_model(f"{header}graph {text}")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        array = random.standard_normal(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def noise(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run(model, **inputs):
    session = open_session(serialise(model), optimise=False)
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def ops(model):
    return [node.op_type for node in model.graph]


def assert_valid(model):
    onnx.checker.check_model(ir.to_proto(model), full_check=True)


def assert_close(actual, expected, tolerance):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        error = np.linalg.norm(actual[name].astype(float) - wanted.astype(float))
        assert error <= tolerance * np.linalg.norm(wanted.astype(float)), name
