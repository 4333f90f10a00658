"""The lowerings against the standard's own definitions of their operators."""

import inspect
import sys

import onnx
import pytest

from camshaft.compiler.lowering import definitions, windows
from camshaft.compiler.lowering.registry import LOWERINGS
from camshaft.compiler.pipeline import find_blockers
from tests.compiler.depths import Case, parse

IMPLIED_BY_SHAPES = {"kernel_shape", "hidden_size", "num_outputs"}
FOR_TYPES_OR_MODES_THAT_ARE_REFUSED = {
    *("saturate", "round_mode", "momentum", "ratio", "seed", "directions"),
    *("value_string", "value_strings", "sparse_value"),
}
READ_BY_A_COMPUTED_NAME = {"then_branch", "else_branch", "activation_alpha", "activation_beta"}
WITHOUT_EFFECT = {("SequenceEmpty", "dtype"), ("Range", "stash_type")}


def test_no_lowering_overlooks_an_attribute():
    excused = IMPLIED_BY_SHAPES | FOR_TYPES_OR_MODES_THAT_ARE_REFUSED | READ_BY_A_COMPUTED_NAME
    overlooked = set()
    for (domain, op), lowering in LOWERINGS.items():
        source = inspect.getsource(sys.modules[lowering.__module__])
        source += inspect.getsource(windows) * ("windows" in source) + '"axis"' * (".axis(" in source)
        for opset in range(7, min(definitions.NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
            if onnx.defs.has(op, opset, domain):
                names = onnx.defs.get_schema(op, opset, domain).attributes
                overlooked |= {
                    (op, name) for name in names if f'"{name}"' not in source and name not in excused
                }
    assert overlooked <= WITHOUT_EFFECT


@pytest.mark.parametrize(
    "node",
    [
        "LeakyRelu<alpha=0.3>(x)",
        "HardSigmoid(x)",
        "LayerNormalization<epsilon=0.5>(x, gain)",
        "Softmax<axis=0>(x)",
    ],
)
def test_an_operator_with_no_lowering_runs_as_its_standard_body(node, monkeypatch):
    monkeypatch.delitem(LOWERINGS, ("", node.split("<")[0].split("(")[0]))
    case = Case(parse(f"g (float[3,5] x) => (float[3,5] y) {{ y = {node} }}", gain=(5,)))
    case.check("emulator")
    assert {name for launch in case.plan().launches for name in launch.nodes} == {
        case.proto.graph.node[0].name
    }


def test_a_version_newer_than_its_lowering_is_left_to_the_host(monkeypatch):
    monkeypatch.setattr(definitions, "NEWEST_OPSET", 12)
    case = Case(parse("g (float[3] x) => (float[3] y) { y = Abs(x) }"))
    assert [blocker.op for blocker in find_blockers(case.model, case.profile)] == ["Abs"]
