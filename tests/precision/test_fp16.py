import numpy as np
import onnx_ir as ir
import pytest

from camshaft.core.errors import OptionError
from camshaft.graph.cleaning import clean
from camshaft.graph.loading import load_model
from camshaft.graph.packing import serialise
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.precision.modes import find_precision
from camshaft.precision.scheme import Scheme
from tests.graph.models import assert_close, assert_valid, noise, ops, parse, run

HALF, FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT


def halved(proto, **inputs):
    """The FP16 model, having checked that it is valid and close to the original."""
    original = load_model(proto)
    model = Scheme(clean(original), HALF).realise().model
    assert_valid(model)
    assert (inputs_of(model), outputs_of(model)) == (inputs_of(original), outputs_of(original))
    assert_close(run(model, **inputs), run(proto, **inputs), 5e-3)
    return model


def in_fp32(model):
    return [n.op_type for n in model.graph if n.op_type != "Cast" and n.outputs[0].dtype == FULL]


def test_names():
    assert (find_precision("TF32").allows_tf32, find_precision("fp32").allows_tf32) == (True, False)
    with pytest.raises(OptionError, match="fp32, tf32, fp16"):
        find_precision("half")


@pytest.mark.parametrize("name", ["fp32", "tf32"])
def test_full_precisions_leave_the_graph_alone(name):
    model = clean(load_model(parse("(float[2,8] x) => (float[2,4] y) { y = MatMul(x, w) }", w=(8, 4))))
    before = serialise(model)
    assert serialise(Scheme(model, find_precision(name).floats).realise().model) == before


def test_casts_stand_only_at_the_borders():
    text = """(float[2,8] x) => (float[2,8] h, float[2,8] y, int64[2,1] top) {
        h = MatMul(x, w)  r = Add(h, x)  same = Cast<to = 1>(r)  n = LayerNormalization(same, g)
        c = Clip(n, low, high)  p = Softmax(c)  y = MatMul(p, w)  top = ArgMax<axis = 1>(y) }"""
    model = halved(parse(text, w=(8, 8), g=(8,), low=-1.0, high=3e38), x=noise(2, 8))
    assert (ops(model).count("Cast"), in_fp32(model)) == (3, [])
    assert {value.const_value.dtype for value in model.graph.initializers.values()} == {HALF}


def test_operands_with_a_type_of_their_own_keep_it():
    text = """(float[1,2,4,4] x) => (float[1,2,8,8] y) { m = Mul(x, s) y = Resize(m, roi, s) }"""
    model = halved(parse(text, s=[1.0, 1.0, 2.0, 2.0], roi=np.float32([])), x=noise(1, 2, 4, 4))
    product, resize = (node for node in model.graph if node.op_type != "Cast")
    assert [value.dtype for value in (product.inputs[1], *resize.inputs)] == [HALF, HALF, FULL, FULL]


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(x, x, x)",
        "y = RMSNormalization(x, g)",
        'y = ScatterElements<reduction = "add">(x, places, x)',
        "y = MeanVarianceNormalization<axes = [2, 3]>(x)",
        "y = Pow(x, two)",
    ],
)
def test_ops_that_onnx_runtime_is_particular_about(body):
    text = f"(float[1,2,4,4] x) => (float[1,2,4,4] y) {{ {body} }}"
    halved(parse(text, 23, g=(4,), places=np.zeros((1, 2, 4, 4), np.int64), two=2.0), x=noise(1, 2, 4, 4))


def test_an_op_with_no_half_form():
    text = "(float[1,3,4] b, float[1,1,3] s) => (int64[?,3] y) { p = Abs(s) y = NonMaxSuppression(b, p, n) }"
    model = halved(parse(text, n=[2]), b=noise(1, 3, 4), s=noise(1, 1, 3))
    assert [value.dtype for value in model.graph[-1].inputs[:2]] == [FULL, FULL]


def test_arithmetic_on_shapes_stays_exact():
    text = """(float[N] x) => (float[?] y) {
        r = Relu(x)  s = Shape(r)  f = Cast<to = 1>(s)  m = Mul(f, ratio)  d = Floor(m)
        end = Cast<to = 7>(d)  y = Slice(r, zero, end) }"""
    assert in_fp32(halved(parse(text, ratio=0.7, zero=[0]), x=noise(70_001))) == ["Mul", "Floor"]


def test_a_size_is_not_rounded_before_it_is_used():
    text = "(float[N] x) => (float[N] y) { s = Shape(x) n = Cast<to = 1>(s) m = Mul(x, k) y = Div(m, n) }"
    assert in_fp32(halved(parse(text, k=1000.0), x=noise(70_000))) == ["Div"]


def test_a_factor_derived_from_a_size_keeps_no_data_in_fp32():
    text = """(float[4,4] x) => (float[4,4] y) {
        s = Shape<start = 1>(x)  n = Cast<to = 1>(s)  r = Sqrt(n)  m = MatMul(x, x)  d = Div(m, r)
        y = MatMul(d, x) }"""
    assert in_fp32(halved(parse(text), x=noise(4, 4))) == ["Sqrt"]


@pytest.mark.parametrize(
    ("epsilon", "size", "kept"), [(1e-12, 3e-5, ["Abs", "ReduceMean", "Add", "Div"]), (1e-5, 1, [])]
)
def test_an_epsilon_that_would_vanish(epsilon, size, kept):
    text = """(float[2,8] x) => (float[2,8] y) {
        h = MatMul(x, w)  p = Abs(h)  v = ReduceMean(p, last)  [guard] e = Add(v, eps)
        n = Div(h, e)  a = Relu(n)  y = MatMul(a, w) }"""
    proto = parse(text, w=(8, 8), last=[-1], eps=epsilon)
    assert in_fp32(halved(proto, x=noise(2, 8) * np.float32(size))) == kept
    reasons = Scheme(clean(load_model(proto)), HALF).realise().reasons
    assert reasons.get("guard") == ("a constant does not fit float16" if kept else None)


def test_a_mask_too_large_for_fp16_stays_until_the_softmax():
    text = """(float[2,4] x, bool[2,4] hidden) => (float[2,4] y) {
        s = MatMul(x, w)  m = Where(hidden, low, zero)  a = Add(s, m)
        p = Softmax(a)  r = Neg(p)  y = MatMul(r, w) }"""
    hidden = np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool)
    model = halved(parse(text, w=(4, 4), low=-3e38, zero=0.0), x=noise(2, 4), hidden=hidden)
    assert in_fp32(model) == ["Where", "Add", "Softmax"]


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_weights_outside_the_range(scale):
    text = "(float[2,4] x) => (float[2,4] y) { h = MatMul(x, w) y = MatMul(h, odd) }"
    assert in_fp32(halved(parse(text, w=(4, 4), odd=noise(4, 4) * np.float32(scale)), x=noise(2, 4))) == [
        "MatMul"
    ]


def test_a_half_model_keeps_its_own_fp32_region():
    text = """(float16[2,4] x) => (float16[2,1] y) {
        f = Cast<to = 1>(x)  p = Mul(f, f)  s = ReduceSum(p, last)  r = Sqrt(s)  y = Cast<to = 10>(r) }"""
    model = halved(parse(text, last=[-1]), x=np.full((2, 4), 1000, np.float16))
    assert ops(model) == ["Cast", "Mul", "ReduceSum", "Sqrt", "Cast"]


@pytest.mark.parametrize(("kind", "dtype", "casts"), [("float16", np.float16, 1), ("uint8", np.uint8, 2)])
def test_an_input_is_not_widened_only_to_be_narrowed(kind, dtype, casts):
    text = f"({kind}[2,4] x) => (float[2,4] y) {{ f = Cast<to = 1>(x) y = MatMul(f, w) }}"
    assert ops(halved(parse(text, w=(4, 4)), x=np.ones((2, 4), dtype))).count("Cast") == casts


def test_quantised_layers_are_left_as_they_say():
    text = """(float[2,4] x) => (float[2,4] y) {
        t = Neg(x)  q = QuantizeLinear(t, s)  d = DequantizeLinear(q, s)
        v = DequantizeLinear(w, s)  y = MatMul(d, v) }"""
    assert "Cast" not in ops(halved(parse(text, 21, s=0.05, w=np.ones((4, 4), np.int8)), x=noise(2, 4)))


def test_bodies_get_what_they_read_in_fp32():
    text = """(float[2,4] x, bool c) => (float[2,4] y) {
        h = MatMul(x, w)
        i = If(c) <then_branch = yes () => (float[2,4] t) { t = MatMul(h, w) },
                   else_branch = no () => (float[2,4] e) { e = Identity(h) }>
        l = Loop(three, "", i) <body = step (int64 n, bool go, float[2,4] a) => (bool on, float[2,4] b) {
            on = Identity(go)  b = Add(a, h) }>
        y = MatMul(l, w) }"""
    for condition in (True, False):
        model = halved(parse(text, w=(4, 4), three=3), x=noise(2, 4), c=np.array(condition))
        assert in_fp32(model) == ["If", "Loop"]
