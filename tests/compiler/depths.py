"""Runs a model at each depth of the compiler, and holds the result to ONNX Runtime's."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from camshaft.builder.profiles import make_profiles
from camshaft.compiler.emulator.runner import emulate
from camshaft.compiler.ir.evaluator import evaluate
from camshaft.compiler.lowering.model import lower_model
from camshaft.compiler.pipeline import CompileOptions, compile_for_emulator, compile_model
from camshaft.compiler.rewriting import rewrite
from camshaft.core.dtypes import DType
from camshaft.core.index import Symbol
from camshaft.engine.blob import Blob
from camshaft.engine.contents import Contents, Provenance, TensorInfo
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.runtime.cuda.driver import gpus
from camshaft.runtime.cuda.runner import CudaRunner

RUNNING_DEPTHS = ["evaluator", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


def parse(text, opset=21, **weights):
    """A model from ONNX's text form. A weight is an array, or a shape to fill with seeded numbers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')
    random = np.random.default_rng(1)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = (random.standard_normal(weight) / np.sqrt(np.prod(weight[1:]))).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{number}"
    return model


@dataclass
class Case:
    """A model, with `shapes` as `camshaft.build` takes them."""

    proto: onnx.ModelProto
    shapes: dict | None = None
    launches: int | None = None
    tolerance: float = 1e-5
    options: CompileOptions = field(default_factory=CompileOptions)

    def __post_init__(self):
        self.model = ir.from_proto(self.proto)
        self.inputs = inputs_of(self.model)
        (self.profile,) = make_profiles(self.inputs, self.shapes)

    def samples(self):
        """Inputs at the profile's points, and at sizes between them."""
        between = {symbol: (symbol.low + symbol.high + 1) // 2 for symbol in self.profile.symbols}
        random = np.random.default_rng(2)
        for sizes in [*self.profile.points, *[between] * (between not in self.profile.points)]:
            shapes = self.profile.shapes_at(sizes)
            yield {info.name: _random(random, shapes[info.name], info.dtype) for info in self.inputs}

    def sizes_of(self, inputs):
        return {
            extent: actual
            for name, shape in self.profile.shapes.items()
            for extent, actual in zip(shape, inputs[name].shape, strict=True)
            if isinstance(extent, Symbol)
        }

    def plan(self):
        return compile_for_emulator(self.model, self.profile, 0, self.options)

    def compile(self, target, gpu=None):
        return compile_model(
            self.model, self.profile, profile_index=0, target=target, options=self.options, gpu=gpu
        )

    def runner(self, depth):
        """A function from inputs to outputs, both by name."""
        if depth == "evaluator":
            lowered = lower_model(self.model, self.profile, self.options.allow_tf32)
            assert not lowered.blockers
            rewrite(lowered.graph)
            outputs, tallies = lowered.graph.outputs, lowered.graph.tallies
            return lambda x: dict(
                zip(outputs, evaluate(outputs.values(), x, self.sizes_of(x), tallies), strict=True)
            )
        if depth == "emulator":
            plan = self.plan()
            return lambda x: emulate(plan, x, self.sizes_of(x))
        gpu = gpus()[0]
        plans, provenance = (
            (self.compile(gpu.target, gpu if depth == "tuned gpu" else None),),
            Provenance({}, "", (), {}),
        )
        # Many cases leave their outputs' types to be inferred.
        dtypes = {port.name: port.dtype for port in plans[0].outputs}
        outputs = (
            outputs_of(self.model)
            if plans[0].host_steps
            else tuple(TensorInfo(v.name, dtypes[v.name], None) for v in self.model.graph.outputs)
        )
        contents = Contents("fp32", self.inputs, outputs, (self.profile,), Blob(b""), plans, provenance)
        runner = CudaRunner.for_engine(contents, gpu)
        return lambda x: runner.run(x, 0, self.sizes_of(x))

    def reference(self, inputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(self.proto.SerializeToString(), options)
        return dict(zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True))

    def check(self, depth):
        run = self.runner(depth)
        for inputs in self.samples():
            assert_matches(run(inputs), self.reference(inputs), self.tolerance)


def _random(random, shape, dtype):
    if dtype.is_float:
        return np.asarray(random.standard_normal(shape)).astype(dtype.numpy)
    return np.asarray(random.integers(0, 2 if dtype is DType.BOOL else 5, shape)).astype(dtype.numpy)


def assert_matches(actual, expected, tolerance):
    """Floats agree to `tolerance` of the output's largest value, element by element; the rest exactly."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        if DType.of(wanted.dtype).is_float:
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)
