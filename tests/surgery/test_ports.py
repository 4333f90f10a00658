import numpy as np
import onnx
import onnx_ir as ir
import pytest

import camshaft
from camshaft import surgery
from tests.graph.models import assert_close, assert_valid, noise, ops, parse, run

X = noise(3, 8)


def branches():
    text = """(float[N,8] x, float[N,4] z) => (float[N,4] y, float[N,8] side) {
        [first] a = MatMul(x, w)  r = Relu(a)  left, right = Split<axis=1, num_outputs=2>(r)
        p = Mul(left, right)  y = Add(p, z)  side = MatMul(a, v) }"""
    return parse(text, w=(8, 8), v=(8, 8))


def ports(values):
    return [(value.name, str(value.shape)) for value in values]


def test_parts_compose_to_the_whole():
    whole = branches()
    before = whole.SerializeToString()
    head, tail = surgery.extract(whole, outputs="r"), surgery.extract(whole, inputs="r", outputs="y")
    assert whole.SerializeToString() == before
    assert (ops(head), list(head.graph.initializers)) == (["MatMul", "Relu"], ["w"])
    assert ports(tail.graph.inputs) == [("r", "[N,8]"), ("z", "[N,4]")]
    assert_valid(head)
    assert_valid(tail)
    assert_close(run(tail, z=X[:, :4], **run(head, x=X)), {"y": run(whole, x=X, z=X[:, :4])["y"]}, 1e-6)


def test_one_result_of_a_node_can_become_an_input_while_another_is_computed():
    part = surgery.extract(branches(), inputs=["r", "left"], outputs="p")
    assert_valid(part)
    assert_close(run(part, r=X, left=X[:, :4] + 1), {"p": (X[:, :4] + 1) * X[:, 4:]}, 1e-6)


def test_a_weight_can_become_an_input():
    part = surgery.extract(branches(), inputs="w", outputs="first")
    assert_close(run(part, x=X, w=np.eye(8, dtype=np.float32)), {"a": X}, 1e-6)


def test_a_body_keeps_what_it_reads_from_outside():
    text = """(float[3,8] x, bool c) => (float[3,8] y) { a = Neg(x)  b = Abs(a)
        i = If<then_branch = t () => (float[3,8] p) { p = Add(b, w) },
               else_branch = e () => (float[3,8] q) { q = Identity(a) }>(c)  y = Relu(i) }"""
    part = surgery.extract(parse(text, w=np.ones(8, np.float32)), inputs="a", outputs="i")
    assert_close(run(part, a=X, c=np.array(True)), {"i": np.abs(X) + 1}, 1e-6)


def test_shapes_that_onnx_cannot_infer_are_found():
    text = """(float[N,12] x) => (float[N,3,4] y) { s = Shape(x)  d = Div(s, by)  t = Concat<axis=0>(d, four)
        r = Reshape(x, t)  y = Relu(r) }"""
    part = surgery.extract(parse(text, by=np.array([1, 4]), four=np.array([4])), inputs="r")
    assert ports(part.graph.inputs) == [("r", "[N,3,4]")]


def test_outputs_are_added_and_dropped():
    added = surgery.add_outputs(branches(), ["first", "*t", "y"])
    assert [name for name, _ in ports(added.graph.outputs)] == ["y", "side", "a", "left", "right"]
    dropped = surgery.drop_outputs(added, ["y", "side", "left", "right"])
    assert (ops(dropped), list(dropped.graph.initializers)) == (["MatMul"], ["w"])
    assert len(added.graph.outputs) == 5
    assert_valid(dropped)
    engine = camshaft.build(dropped, shapes={"x": (3, 8)}, device="cpu")
    assert list(engine.run({"x": X, "z": X[:, :4]}, "cpu")) == ["a"]


def test_plugins_and_metadata_survive():
    text = """(float[1,5,4] boxes, float[1,5,2] logits) => (float[1,3] doubled) { scores = Sigmoid(logits)
        n, kept, best, classes = EfficientNMS_TRT<score_threshold=0.1, iou_threshold=0.5, max_output_boxes=3,
            background_class=-1, score_activation=0, box_coding=0>(boxes, scores)
        doubled = Add(best, best) }"""
    onnx.helper.set_model_props(model := parse(text), {"names": "cat,dog"})
    for edited in (surgery.extract(model, outputs="kept"), surgery.fold(model), surgery.set_batch(model, 2)):
        assert "EfficientNMS_TRT" in ops(edited)
        assert ir.to_proto(edited).metadata_props == model.metadata_props
    assert ports(surgery.extract(model, outputs="kept").graph.outputs) == [("kept", "[1,3,4]")]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: surgery.extract(m, outputs="rigth"), "Did you mean 'right'"),
        (lambda m: surgery.extract(m, inputs="p", outputs="side"), "do not depend on 'p'"),
        (lambda m: surgery.extract(m, inputs="p", outputs="p"), "no node between"),
        (lambda m: surgery.extract(m, inputs="r", outputs="p", shapes={"r": (2, 9)}), "does not suit 'r'"),
        (lambda m: surgery.drop_outputs(m, "*"), "no outputs left"),
        (lambda m: surgery.drop_outputs(m, "r"), "no output named 'r'"),
        (lambda m: surgery.add_outputs(m, [3]), "A name cannot be 3"),
    ],
)
def test_mistakes_are_explained(edit, message):
    with pytest.raises(camshaft.Error, match=message):
        edit(branches())
