import numpy as np
import pytest

import camshaft
from camshaft import surgery
from tests.graph.models import assert_close, assert_valid, noise, ops, parse, run

EQUATION = '"bqc,bchw->bqhw"'


def ints(*values):
    return np.array(values, np.int64)


def flattening(b):
    text = f"(float[{b},2,3] x) => (float[{b},4] y) {{ f = Reshape(x, to)  y = MatMul(f, w) }}"
    return parse(text, to=ints(b, -1), w=(6, 4))


def shared_target(b):
    """The constant also shapes a weight, which has no batch."""
    text = (
        f"(float[{b},2,3] x) => (float[{b},6] y) {{ f = Reshape(x, to)  g = Reshape(w, to)  y = Add(f, g) }}"
    )
    return parse(text, to=ints(b, 6), w=np.tile(noise(6), b))


def attention_with_tokens_first(b):
    """As `torch.nn.MultiheadAttention` exports: the batch is merged with the heads, then with the tokens."""
    text = f"""(float[{b},5,8] x) => (float[{b},5,8] y) {{
        t = Transpose<perm=[1,0,2]>(x)  h = Reshape(t, heads)  q = Transpose<perm=[1,0,2]>(h)
        k = Transpose<perm=[1,2,0]>(h)  s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  o = MatMul(p, q)
        u = Transpose<perm=[1,0,2]>(o)  rows = Reshape(u, flat)  g = Gemm(rows, w)  back = Reshape(g, tokens)
        y = Transpose<perm=[1,0,2]>(back) }}"""
    sizes = {"heads": ints(5, 2 * b, 4), "flat": ints(5 * b, 8), "tokens": ints(5, b, 8)}
    return parse(text, w=(8, 8), mask=np.tile(noise(2, 5, 5), (b, 1, 1)), **sizes)


def class_token(b):
    text = f"(float[{b},2,3] x) => (float[{b},3,3] y) {{ y = Concat<axis=1>(token, x) }}"
    return parse(text, token=np.tile(noise(1, 1, 3), (b, 1, 1)))


def resized_and_expanded(b):
    text = f"""(float[{b},1,2,2] x) => (float[{b},3,4,4] y) {{
        r = Resize(x, , , sizes)  y = Expand(r, wide) }}"""
    return parse(text, sizes=ints(b, 1, 4, 4), wide=ints(b, 3, 4, 4))


def partly_computed(b):
    text = f"""(float[{b},2,3] x) => (float[{b},3,2] y) {{
        s = Shape<start=2>(x)  to = Concat<axis=0>(n, s, rest)  y = Reshape(x, to) }}"""
    return parse(text, n=ints(b), rest=ints(-1))


def gathered(b):
    text = f"(float[{b},2,3] x) => (float[{b},2,1] y) {{ y = GatherElements<axis=2>(x, at) }}"
    return parse(text, at=np.tile(ints(2, 0)[:, None], (b, 1, 1)))


def queried(b):
    text = f"(float[{b},2,3,3] x) => (float[{b},4,3,3] y) {{ y = Einsum<equation={EQUATION}>(queries, x) }}"
    return parse(text, queries=np.tile(noise(1, 4, 2), (b, 1, 1)))


MODELS = [
    queried,
    flattening,
    shared_target,
    attention_with_tokens_first,
    class_token,
    resized_and_expanded,
    partly_computed,
    gathered,
]


def samples_for(model, count):
    return noise(
        count, *(axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]), seed=7
    )


@pytest.mark.parametrize("baked", [1, 2])
@pytest.mark.parametrize("make", MODELS)
def test_a_baked_batch_is_freed_or_set(make, baked):
    free, fixed = surgery.set_batch(make(baked), "batch"), surgery.set_batch(make(baked), 3)
    for model, size, counts in ((free, "batch", (1, 3)), (fixed, 3, (3,))):
        assert_valid(model)
        assert [value.shape[0] for value in (*model.graph.inputs, *model.graph.outputs)] == [size, size]
        for count in counts:
            x = samples_for(make(1), count)
            assert_close(run(model, x=x), run(make(count), x=x), 1e-6)
    assert ops(fixed).count("Shape") == (make is partly_computed)


def test_a_freed_model_compiles():
    free = surgery.set_batch(attention_with_tokens_first(1), "N")
    engine = camshaft.build(free, shapes={"x": [(n, 5, 8) for n in (1, 2, 4)]}, device="cpu", strict=True)
    x = noise(3, 5, 8)
    assert_close(engine.run({"x": x}, "emulator"), run(attention_with_tokens_first(3), x=x), 1e-5)


def test_a_batch_that_was_only_declared_dynamic_is_repaired():
    model = flattening(1)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "N"
    assert_close(
        run(surgery.set_batch(model, "N"), x=noise(3, 2, 3)), run(flattening(3), x=noise(3, 2, 3)), 1e-6
    )


def test_a_dynamic_model_only_has_its_ports_changed():
    text = "(float[N,C] x, float[N] z, float[2] k) => (float[C,N] y) { t = Transpose(x)  y = Add(t, z) }"
    fixed = surgery.set_batch(parse(text), 4)
    shapes = [str(value.shape) for value in (*fixed.graph.inputs, *fixed.graph.outputs)]
    assert (shapes, ops(fixed)) == (["[4,C]", "[4]", "[2]", "[C,4]"], ["Transpose", "Add"])


def test_an_output_gets_the_batch_under_whatever_name_it_had():
    text = "(float[1,2,3] x) => (float[a,b] y, float[2,3] z) { y = Flatten(x)  z = Flatten<axis=2>(x) }"
    for size, shapes in (("N", ["[N,b]", "[None,3]"]), (4, ["[4,b]", "[8,3]"])):
        assert [str(value.shape) for value in surgery.set_batch(parse(text), size).graph.outputs] == shapes


def test_other_dynamic_axes_stay_dynamic():
    text = "(float[1,2,L] x) => (float[M,1,2] y) { t = Transpose<perm=[2,0,1]>(x)  y = Reshape(t, to) }"
    x = noise(3, 2, 7)
    free = surgery.set_batch(parse(text, to=ints(-1, 1, 2)), "N")
    assert_close(run(free, x=x), {"y": x.transpose(2, 0, 1)}, 0)


def test_a_model_that_mixes_its_samples_is_refused_unless_that_is_meant():
    model = parse("(float[1,4] x) => (float[1,4] y) { y = Softmax<axis=0>(x) }")
    with pytest.raises(camshaft.Error, match="samples get other results"):
        surgery.set_batch(model, 2)
    assert run(surgery.set_batch(model, 2, check=False), x=noise(2, 4))["y"].sum() == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "constants", "message"),
    [
        (
            "(float[1,4] x) => (float[4] y) { [drop] y = Squeeze(x, a) }",
            {"a": ints(0)},
            "Node 'drop' .Squeeze.",
        ),
        (
            "(float[1,4] x) => (float[1,4] y) { y = Slice(x, a, b) }",
            {"a": ints(0), "b": ints(1)},
            "keeps its size",
        ),
        ("(float[2,4] x) => (float[2,4] y) { [bias] y = Add(x, w) }", {"w": (2, 4)}, "Node 'bias' .Add."),
        ("(float x) => (float y) { y = Neg(x) }", {}, "no declared axis"),
    ],
)
def test_what_cannot_be_repaired_is_refused(text, constants, message):
    with pytest.raises(camshaft.Error, match=message):
        surgery.set_batch(parse(text, **constants), "N")


@pytest.mark.parametrize("size", [0, -1, "", True, 2.0])
def test_a_size_must_be_a_count_or_a_name(size):
    with pytest.raises(camshaft.Error, match="The batch cannot be"):
        surgery.set_batch(flattening(1), size)


@pytest.mark.parametrize("name", ["mnist_cntk", "ultraface_rfb320"])
def test_other_peoples_exports(name, shared):
    path = shared / "data" / "onnx" / f"{name}.onnx"
    original, free = surgery.add_outputs(path, ()), surgery.set_batch(path, "N")
    (image,) = original.graph.inputs
    x = noise(3, *image.shape[1:])
    alone = [run(original, **{image.name: sample[None]}) for sample in x]
    assert_close(
        run(free, **{image.name: x}), {k: np.concatenate([a[k] for a in alone]) for k in alone[0]}, 1e-5
    )
