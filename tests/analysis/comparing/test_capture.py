"""What a plan says of where its values lie is held to ONNX Runtime."""

import onnx_ir as ir
import pytest

from camshaft.analysis.comparing.capture import record
from camshaft.compiler.emulator.runner import EmulatedMachine
from camshaft.precision.probing import showing
from camshaft.runtime.execution import SizedPlan
from tests.compiler.cases import CASES
from tests.compiler.depths import Case, assert_matches, parse
from tests.graph.models import run
from tests.runtime.test_host import parse as parse_with_host_nodes


def stored_values(case):
    *_, inputs = case.samples()
    machine = EmulatedMachine(SizedPlan(case.plan(), case.sizes_of(inputs)), inputs)
    stored = record(machine, inputs, [output.name for output in case.proto.graph.output]).stored
    expected = inputs | run(ir.to_proto(showing(case.model, stored)), **inputs)
    assert_matches(stored, {name: expected[name] for name in stored}, case.tolerance)
    return list(stored)


@pytest.mark.parametrize("name", CASES)
def test_stored_values_match_onnx_runtime(name):
    assert stored_values(CASES[name]())


def test_a_scatter_is_whole_only_after_its_updates():
    text = """g (float[5,8] x, int64[1,1] at, float[1,8] u) => (float[5,8] y) {
        a = MatMul(x, w)  s = ScatterND(a, at, u)  y = MatMul(s, w) }"""
    assert stored_values(Case(parse(text, w=(8, 8)))) == ["s", "y"]


def test_values_around_a_host_step_and_of_a_counted_size():
    text = """(float[2,4] x) => (float[2,4] y, int64[2,M] where) {
        a = MatMul(x, w)  d = ai.onnx.ml.Binarizer(a)  y = Tanh(d)  r = Relu(a)  where = NonZero(r) }"""
    case = Case(parse_with_host_nodes(text, w=(4, 4)))
    assert case.plan().host_steps
    assert {"a", "y", "where"} <= set(stored_values(case))
