"""onnx's own node cases, run against the lowerings.

`python -m tests.compiler.lowering.node_cases --depth emulator` prints the totals, and every case
that does not pass with its reason.
"""

import argparse
import contextlib
import enum
import functools
import re
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

from camshaft.compiler.codegen.cubins import Compiler
from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.codegen.source import generate
from camshaft.compiler.pipeline import CompileOptions, find_blockers
from camshaft.compiler.targets import find_target
from camshaft.core.dtypes import NUMERIC
from camshaft.engine.blob import Blob
from camshaft.engine.contents import Contents, Provenance
from camshaft.graph.signature import outputs_of
from camshaft.runtime.cuda.driver import gpus
from camshaft.runtime.cuda.runner import CudaRunner
from tests.compiler.depths import Case

SHAPE_LIKE_INPUTS = {
    "AffineGrid": {1: "size"},
    "CenterCropPad": {1: "shape"},
    "Col2Im": {1: "image_shape", 2: "block_shape"},
    "ConstantOfShape": {0: "shape"},
    "DFT": {1: "dft_length", 2: "axis"},
    "Expand": {1: "shape"},
    "Loop": {0: "trip_count"},
    "MaxUnpool": {2: "output_shape"},
    "MelWeightMatrix": {0: "num_mel_bins", 1: "dft_length"},
    "NonMaxSuppression": {2: "max_output_boxes_per_class"},
    "OneHot": {1: "depth"},
    "Pad": {1: "pads", 3: "axes"},
    "Range": {0: "start", 1: "limit", 2: "delta"},
    "Reshape": {1: "shape"},
    "Resize": {1: "roi", 2: "scales", 3: "sizes"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "STFT": {1: "frame_step", 3: "frame_length"},
    "Tile": {1: "repeats"},
    "TopK": {1: "k"},
    "Upsample": {1: "scales"},
    **{op: {1: "axis"} for op in ("CumProd", "CumSum", "LogCumSumExp")},
    **{op: {1: "axes"} for op in ("Squeeze", "Unsqueeze")},
    **{f"{name}Window": {0: "size"} for name in ("Blackman", "Hamming", "Hann")},
    **{f"Reduce{name}": {1: "axes"} for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean")},
    **{f"Reduce{name}": {1: "axes"} for name in ("Min", "Prod", "Sum", "SumSquare")},
}
"""The only inputs that become constants. All the others reach the compiler without their values."""


def _onnx_runtime(case):
    return list(case.case.reference(case.inputs).values())


def _in_doubles(case):
    inputs = {name: array.astype(np.float64) for name, array in case.inputs.items()}
    outputs = ReferenceEvaluator(case.proto).run(None, inputs)
    return [output.astype(like.dtype) for output, like in zip(outputs, case.expected, strict=True)]


DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        _onnx_runtime,
        "onnx 1.24 counts taps beyond the padding, and onnx 1.23 does not",
    ),
    "test_dft_inverse(_opset19)?": (_in_doubles, "it expects its own rounding noise where the answer is 0"),
    "test_logsoftmax_small_log_probability_.*_expanded.*": (
        _onnx_runtime,
        "the graph as written rounds its answer to 0",
    ),
    "test_maxunpool_export_with_output_shape": (
        _onnx_runtime,
        "onnx 1.23 reads the indices against the inferred shape, and onnx 1.24 against the given one",
    ),
    "test_resize_downsample_scales_(linear|cubic)_align_corners": (
        _onnx_runtime,
        "onnx 1.23 aligns the corners of a fractional length, and onnx 1.24 does not",
    ),
}
"""Cases that a second oracle fails too. They never count as passing, and are held to that oracle."""

PLAIN_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in NUMERIC}


class Verdict(enum.StrEnum):
    PASSED = "passed"
    REFUSED = "refused"
    DISPUTED = "disputed"
    WRONG = "wrong"
    CRASHED = "crashed"


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: Verdict
    reason: str = ""

    def __str__(self):
        return f"{self.verdict:9}{self.name}: {self.reason}"


@dataclass(frozen=True)
class NodeCase:
    name: str
    proto: onnx.ModelProto
    inputs: dict
    expected: list
    rtol: float
    atol: float

    @functools.cached_property
    def case(self):
        return Case(self.proto, options=CompileOptions(strict=True))

    def judge(self, depth):
        try:
            if blockers := find_blockers(self.case.model, self.case.profile):
                reasons = dict.fromkeys(f"{blocker.op}: {blocker.reason}" for blocker in blockers)
                return Outcome(self.name, Verdict.REFUSED, "; ".join(reasons))
            run = self._on_gpu if depth == "gpu" else self.case.runner(depth)
            outputs = list(run(self.inputs).values())
        except Exception as error:
            return Outcome(self.name, Verdict.CRASHED, _one_line(f"{type(error).__name__}: {error}"))
        difference = self._difference(self.expected, outputs)
        if difference is None:
            return Outcome(self.name, Verdict.PASSED)
        for pattern, (oracle, reason) in DISPUTED.items():
            if re.fullmatch(pattern, self.name) and self._sides_with(oracle(self), outputs):
                return Outcome(self.name, Verdict.DISPUTED, reason)
        return Outcome(self.name, Verdict.WRONG, difference)

    def _difference(self, expected, outputs):
        try:
            Runner.assert_similar_outputs(expected, outputs, self.rtol, self.atol)
        except AssertionError as error:
            return _one_line(str(error))
        return None

    def _sides_with(self, peer, outputs):
        return self._difference(self.expected, peer) and not self._difference(peer, outputs)

    def _on_gpu(self, inputs):
        """With the heuristics' tactics, since timing them would take far longer than the cases."""
        case, gpu = self.case, gpus()[0]
        plans, provenance = (case.compile(gpu.target),), Provenance({}, "", (), {})
        contents = Contents(
            "fp32", case.inputs, outputs_of(case.model), (case.profile,), Blob(b""), plans, provenance
        )
        runner = CudaRunner.for_engine(contents, gpu)
        try:
            return runner.run(inputs, 0, {})
        finally:
            runner.close()


@functools.cache
def node_cases():
    """The cases over plain numeric and bool tensors, training and random operators aside."""
    with warnings.catch_warnings(action="ignore"):
        generated = {test.name: test for test in load_model_tests(kind="node")}
    cases = []
    for name, test in sorted(generated.items()):
        graph, original = test.model.graph, generated[_unexpanded(name)].model.graph
        plain = all(
            value.type.tensor_type.elem_type in PLAIN_TYPES for value in (*graph.input, *graph.output)
        )
        if plain and not any(map(_is_training_or_random, original.node)):
            cases.append(_prepared(test, _shape_like_inputs(original)))
    return cases


def named(name):
    (case,) = (case for case in node_cases() if case.name == name)
    return case


def _unexpanded(name):
    """A case that spells out a function's body has a twin, with the same inputs, that calls it."""
    return name.partition("_expanded")[0]


def _is_training_or_random(node):
    return (
        node.domain == "ai.onnx.preview.training"
        or node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and len(node.input) > 2)
        or any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
    )


def _shape_like_inputs(graph):
    shape_like, data = set(), set()
    for node in graph.node:
        for position, name in enumerate(node.input):
            (shape_like if position in SHAPE_LIKE_INPUTS.get(node.op_type, ()) else data).add(name)
    return shape_like - data


def _prepared(test, frozen):
    ((given, expected),) = test.data_sets
    proto, inputs = onnx.ModelProto(), {}
    proto.CopyFrom(test.model)
    del proto.graph.input[:]
    for value, array in zip(test.model.graph.input, map(_as_array, given), strict=True):
        if value.name in frozen:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        else:
            inputs[value.name] = array
            proto.graph.input.append(
                onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, array.shape)
            )
    return NodeCase(test.name, proto, inputs, [*map(_as_array, expected)], test.rtol, test.atol)


def _as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _one_line(text):
    return " ".join(text.split())[:400]


def compile_together(cases, target):
    """Fills the kernel cache in one parallel batch, so that no case has to wait for its own."""
    sources = []
    for case in cases:
        with contextlib.suppress(Exception):  # Its own verdict will say why it has no plan.
            sources += [generate(definition_of(program)) for program in case.case.plan().programs]
    with Compiler(find_target(target)) as compiler:
        compiler.compile(sources)
        compiler.keep(sources)


def run(cases, depth):
    if depth == "gpu":
        compile_together(cases, gpus()[0].target)
    return [case.judge(depth) for case in cases]


def faults(outcomes):
    return [outcome for outcome in outcomes if outcome.verdict in (Verdict.WRONG, Verdict.CRASHED)]


def report(outcomes):
    counts = Counter(outcome.verdict for outcome in outcomes)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict)
    share = counts[Verdict.PASSED] / len(outcomes)
    lines = sorted(str(outcome) for outcome in outcomes if outcome.verdict is not Verdict.PASSED)
    return "\n".join([*lines, f"onnx {onnx.__version__}, {len(outcomes)} cases: {totals} ({share:.1%} pass)"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--depth", choices=["evaluator", "emulator", "gpu"], default="evaluator")
    parser.add_argument("--match", default="", help="run only the cases whose names match this pattern")
    arguments = parser.parse_args()
    cases = [case for case in node_cases() if re.search(arguments.match, case.name)]
    if not cases:
        parser.error(f"no case matches {arguments.match!r}")
    if arguments.depth == "gpu" and not gpus():
        parser.error("there is no GPU")
    outcomes = run(cases, arguments.depth)
    print(report(outcomes))
    return 1 if faults(outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
