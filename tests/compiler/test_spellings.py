"""Attention and LayerNorm are one kernel, however an exporter spells them."""

import numpy as np
import pytest

from tests.compiler.cases import ints
from tests.compiler.depths import Case, parse

SCORES = 's = Einsum<equation="bqhd,bkhd->bhqk">(q, k)'
MIX = 'y = Einsum<equation="bhqk,bkhd->bqhd">(p, v)'
ATTENTION = {
    "einsum": f"{SCORES}  p = Softmax(s)  {MIX}",
    "keys first, as in Keras": f's = Einsum<equation="bkhd,bqhd->bhqk">(k, q)  p = Softmax(s)  {MIX}',
    "values first": f'{SCORES}  p = Softmax(s)  y = Einsum<equation="bkhd,bhqk->bqhd">(v, p)',
    "its own maximum first": f"{SCORES}  m = ReduceMax(s, last)  z = Sub(s, m)  p = Softmax(z)  {MIX}",
    "softmax spelt out": f"""{SCORES}  top = ReduceMax<keepdims=0>(s, last)  m = Unsqueeze(top, last)
        z = Sub(s, m)  e = Exp(z)  t = ReduceSum(e, last)  p = Div(e, t)  {MIX}""",
    "down the columns, as by tf2onnx": f"""s = Einsum<equation="bkhd,bqhd->bhkq">(k, q)
        soft = Softmax<axis=2>(s)  u = Unsqueeze(soft, last)  t = Transpose<perm=[0,1,3,2,4]>(u)
        p = Squeeze(t, last)  {MIX}""",
    "a causal mask": f"{SCORES}  masked = Where(causal, s, never)  p = Softmax(masked)  {MIX}",
}
LAYER_NORM = {
    "the operator": "y = LayerNormalization(x, gain)",
    "tf2onnx": """mean = ReduceMean(x, last)  d = Sub(x, mean)  sq = Mul(d, d)  var = ReduceMean(sq, last)
        e = Add(var, eps)  sd = Sqrt(e)  r = Reciprocal(sd)  scale = Mul(r, gain)
        a = Mul(x, scale)  b = Mul(mean, scale)  y = Sub(a, b)""",
    "mean of squares": """mean = ReduceMean(x, last)  sq = Mul(x, x)  moment = ReduceMean(sq, last)
        m2 = Mul(mean, mean)  var = Sub(moment, m2)  e = Add(var, eps)  sd = Sqrt(e)  d = Sub(x, mean)
        y = Div(d, sd)""",
}


@pytest.mark.parametrize("spelling", ATTENTION)
def test_attention(spelling):
    header = "g (float[2,5,3,8] q, float[2,7,3,8] k, float[2,7,3,8] v) => (float[2,5,3,8] y)"
    constants = {"last": ints(-1), "causal": np.tri(5, 7, dtype=bool), "never": np.float32(-np.inf)}
    case = Case(parse(f"{header} {{ {ATTENTION[spelling]} }}", **constants))
    assert [launch.kind for launch in case.plan().launches] == ["attention"]
    case.check("emulator")


def test_a_softmax_over_the_queries_is_not_attention():
    header = "g (float[2,5,3,8] q, float[2,5,3,8] k, float[2,5,3,8] v) => (float[2,5,3,8] y)"
    case = Case(parse(f"{header} {{ {SCORES}  p = Softmax<axis=2>(s)  {MIX} }}"))
    assert "attention" not in [launch.kind for launch in case.plan().launches]
    case.check("emulator")


@pytest.mark.parametrize("spelling", LAYER_NORM)
def test_layer_norm(spelling):
    text = f"g (float[2,5,96] x) => (float[2,5,96] y) {{ {LAYER_NORM[spelling]} }}"
    case = Case(parse(text, last=ints(-1), eps=np.float32(1e-5), gain=(96,)))
    assert [launch.kind for launch in case.plan().launches] == ["reduction"]
    case.check("emulator")
