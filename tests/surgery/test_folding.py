import numpy as np

from camshaft import surgery
from tests.graph.models import assert_close, assert_valid, noise, ops, parse, run


def heads(batch):
    text = f"""(float[{batch},12] x) => (float[{batch},3,4] y) {{
        s = Shape(x)  n = Gather(s, zero)  c = Gather(s, one)  d = Div(c, four)
        t = Concat<axis=0>(n, d, four)
        r = Reshape(x, t)  twice = Add(w, w)  dead = Neg(r)  y = Mul(r, twice) }}"""
    return parse(text, zero=np.array([0]), one=np.array([1]), four=np.array([4]), w=(4,))


def test_static_sizes_and_constants_fold_away():
    folded = surgery.fold(heads(2))
    assert ops(folded) == ["Reshape", "Mul"]
    assert_valid(folded)
    assert_close(run(folded, x=noise(2, 12)), run(heads(2), x=noise(2, 12)), 0)


def test_a_dynamic_size_stays_and_its_neighbours_fold():
    folded = surgery.fold(heads("N"))
    assert ops(folded) == ["Shape", "Gather", "Concat", "Reshape", "Mul"]
    assert_close(run(folded, x=noise(5, 12)), run(heads("N"), x=noise(5, 12)), 0)


def test_layers_are_folded_only_on_request():
    text = (
        "(float[1,2,3,3] x) => (float[1,2,3,3] y) { c = Conv(x, w)  y = BatchNormalization(c, b, b, b, v) }"
    )
    model = parse(text, w=(2, 2, 1, 1), b=(2,), v=[1.0, 2.0])
    assert ops(surgery.fold(model)) == ["Conv", "BatchNormalization"]
    folded = surgery.fold(model, layers=True)
    assert ops(folded) == ["Conv"]
    assert_close(run(folded, x=noise(1, 2, 3, 3)), run(model, x=noise(1, 2, 3, 3)), 1e-6)
