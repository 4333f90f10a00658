"""Small graphs, each showing one thing that the compiler must get right, with its launch count."""

import numpy as np

from camshaft.compiler.pipeline import CompileOptions
from tests.compiler.depths import Case, parse

CASES = {}
HALF = 3e-3


def case(function):
    CASES[function.__name__] = function
    return function


def ints(*values):
    return np.array(values, np.int64)


def batches(*rest, name="x"):
    return {name: [(batch, *rest) for batch in (1, 2, 5)]}


@case
def pointwise_chain_with_broadcasts():
    text = """g (float[N,3,5] x, float[5] b) => (float[N,3,5] y) {
        s = Add(x, b)  t = Sigmoid(s)  u = Mul(s, t)  y = Sub(u, c) }"""
    return Case(parse(text, c=(3, 1)), batches(3, 5), launches=1)


@case
def residual_block():
    text = """g (float16[N,16,6,6] x) => (float16[N,16,6,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
        c = Conv<pads=[1,1,1,1]>(r, w2)  s = Add(c, x)  y = Relu(s) }"""
    model = parse(text, w1=(16, 16, 3, 3), b1=(16,), w2=(16, 16, 3, 3))
    return Case(model, batches(16, 6, 6), launches=2, tolerance=HALF)


@case
def classifier_from_stem_to_logits():
    text = """g (float[N,3,19,21] x) => (float[N,10] y) {
        h = Cast<to=10>(x)
        a = Conv<pads=[3,3,3,3], strides=[2,2]>(h, w1, b1)  r = Relu(a)
        p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)
        c = Conv<strides=[2,2]>(p, w2)  g = GlobalAveragePool(c)  f = Flatten(g)
        l = Gemm<transB=1>(f, w3, b3)  y = Cast<to=1>(l) }"""
    random = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 7, 7), "b1": (16,), "w2": (24, 16, 1, 1), "w3": (10, 24), "b3": (10,)}
    weights = {name: (random.standard_normal(shape) / 8).astype(np.float16) for name, shape in shapes.items()}
    return Case(parse(text, **weights), batches(3, 19, 21), launches=6, tolerance=HALF)


@case
def conv_with_symbolic_height_and_width():
    text = """g (float[N,8,H,W] x) => (float[N,8,?,?] y) {
        a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w1)  r = Relu(a)
        c = Conv<pads=[2,2,2,2], dilations=[2,2]>(r, w2)  y = Add(c, r) }"""
    shapes = {"x": [(1, 8, 3, 4), (2, 8, 6, 7), (2, 8, 11, 9)]}
    return Case(parse(text, w1=(8, 8, 3, 3), w2=(8, 8, 3, 3)), shapes, launches=2)


@case
def narrow_conv_with_symbolic_size_and_same_padding():
    text = (
        'g (float[1,3,H,W] x) => (float[1,5,?,?] y) { y = Conv<auto_pad="SAME_LOWER", strides=[2,3]>(x, w) }'
    )
    return Case(parse(text, w=(5, 3, 4, 3)), {"x": [(1, 3, 4, 4), (1, 3, 7, 8), (1, 3, 12, 13)]}, launches=2)


@case
def grouped_conv():
    text = "g (float[2,12,5,5] x) => (float[2,6,5,5] y) { y = Conv<group=3, pads=[1,1,1,1]>(x, w, b) }"
    return Case(parse(text, w=(6, 4, 3, 3), b=(6,)), launches=1)


@case
def conv_in_one_and_three_dimensions():
    text = """g (float[2,4,9] x, float[1,4,3,4,5] v) => (float[2,3,4] y, float[1,2,3,3,4] z) {
        y = Conv<strides=[2]>(x, w1)  z = Conv<pads=[1,0,0,1,0,0]>(v, w2) }"""
    return Case(parse(text, w1=(3, 4, 3), w2=(2, 4, 3, 2, 2)), launches=2)


@case
def depthwise_conv_with_a_multiplier():
    text = """g (float[N,4,7,6] x) => (float[N,8,4,3] y) {
        c = Conv<group=4, pads=[1,1,1,1], strides=[2,2]>(x, w, b)  y = Clip(c, low, high) }"""
    model = parse(text, w=(8, 1, 3, 3), b=(8,), low=np.float32(0), high=np.float32(0.5))
    return Case(model, batches(4, 7, 6), launches=1)


@case
def inverted_residual_with_squeeze_and_excite():
    text = """g (float[N,8,10,10] x) => (float[N,8,10,10] y) {
        e = Conv(x, w1)  d = Conv<group=16, pads=[1,1,1,1]>(e, w2)  s = Sigmoid(d)  a = Mul(d, s)
        m = GlobalAveragePool(a)  q = Conv(m, w3)  gate = HardSigmoid(q)  gated = Mul(a, gate)
        p = Conv(gated, w4)  y = Add(p, x) }"""
    model = parse(text, w1=(16, 8, 1, 1), w2=(16, 1, 3, 3), w3=(16, 16, 1, 1), w4=(8, 16, 1, 1))
    return Case(model, {"x": [(n, 8, 10, 10) for n in (1, 2, 2)]}, launches=6)


@case
def concat_is_written_in_place():
    text = """g (float[N,8,4,4] x) => (float[N,8,4,4] y) {
        a = Conv(x, w1)  b = Conv(a, w2)  c = Concat<axis=1>(a, b)
        d = Conv(c, w3)  e = Concat<axis=1>(c, d)  y = Conv(e, w4) }"""
    model = parse(text, w1=(8, 8, 1, 1), w2=(4, 8, 1, 1), w3=(4, 12, 1, 1), w4=(8, 16, 1, 1))
    return Case(model, batches(8, 4, 4), launches=4)


@case
def concat_of_an_input_a_repeat_and_an_output():
    text = """g (float[2,4] x) => (float[2,4] a, float[2,12] y) {
        a = MatMul(x, w)  y = Concat<axis=1>(a, x, a) }"""
    return Case(parse(text, w=(4, 4)), launches=2)


@case
def pyramid_pooling():
    text = """g (float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv(x, w1)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)
        q = MaxPool<kernel_shape=[11,11], pads=[5,5,5,5]>(a)
        c = Concat<axis=1>(a, p, q)  y = Conv(c, w2) }"""
    return Case(parse(text, w1=(8, 8, 1, 1), w2=(8, 24, 1, 1)), launches=4)


@case
def slices_joined_by_one_kernel():
    text = """g (float[N,2,6,6] x) => (float[N,4,3,6] y) {
        a = Slice(x, zero, end, rows, two)  b = Slice(x, last, start, rows, back)
        y = Concat<axis=1>(a, b) }"""
    bounds = {"zero": 0, "end": 2**62, "rows": 2, "two": 2, "last": -1, "start": -(2**62), "back": -2}
    return Case(parse(text, **{name: ints(v) for name, v in bounds.items()}), batches(2, 6, 6), launches=1)


@case
def average_pools_at_the_borders():
    text = """g (float[1,2,7,8] x) => (float[1,2,4,5] y, float[1,2,4,5] z) {
        y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)
        z = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,
                        count_include_pad=1>(x) }"""
    return Case(parse(text), launches=3)  # The two share their sums.


@case
def softmax_is_one_kernel():
    text = "g (float[N,3,S] x) => (float[N,3,S] y) { y = Softmax(x) }"
    return Case(parse(text), {"x": [(1, 3, 2), (2, 3, 37), (2, 3, 5000)]}, launches=1)


@case
def softmax_down_a_column():
    return Case(parse("g (float[2,7,33] x) => (float[2,7,33] y) { y = Softmax<axis=1>(x) }"), launches=1)


@case
def layer_norm_spelt_out_after_a_matmul():
    text = """g (float16[N,5,24] x) => (float16[N,5,24] y) {
        m = MatMul(x, w)  r = Add(m, x)  mean = ReduceMean(r, last)  d = Sub(r, mean)  sq = Pow(d, two)
        var = ReduceMean(sq, last)  e = Add(var, eps)  sd = Sqrt(e)  n = Div(d, sd)  y = Mul(n, gain) }"""
    model = parse(text, w=(24, 24), gain=(24,), last=ints(-1), two=np.float16(2), eps=np.float16(1e-3))
    return Case(model, batches(5, 24), launches=2, tolerance=HALF)


@case
def heads_split_by_shape_arithmetic():
    text = """g (float[N,S,16] x) => (float[N,2,S,S] y) {
        q = MatMul(x, w)  shape = Shape<end=2>(q)  wanted = Concat<axis=0>(shape, heads)
        r = Reshape(q, wanted)  a = Transpose<perm=[0,2,1,3]>(r)  b = Transpose<perm=[0,2,3,1]>(r)
        y = MatMul(a, b) }"""
    shapes = {"x": [(1, 1, 16), (2, 5, 16), (3, 18, 16)]}
    return Case(parse(text, w=(16, 16), heads=ints(2, -1)), shapes, launches=2)


@case
def transpose_joins_the_epilogue():
    text = """g (float[N,8,4,5] x) => (float[N,20,8] y) {
        c = Conv(x, w)  r = Reshape(c, flat)  t = Transpose<perm=[0,2,1]>(r)  y = Add(t, position) }"""
    model = parse(text, w=(8, 8, 1, 1), flat=ints(0, 8, -1), position=(20, 8))
    return Case(model, batches(8, 4, 5), launches=1)


@case
def deep_product_with_few_tiles():
    text = "g (float16[N,2100] x) => (float16[N,20] y) { m = MatMul(x, w)  y = Relu(m) }"
    return Case(parse(text, w=(2100, 20)), batches(2100), launches=1, tolerance=HALF)


@case
def tf32_product():
    text = "g (float[9,40] x) => (float[9,20] y) { y = MatMul(x, w) }"
    return Case(parse(text, w=(40, 20)), launches=1, tolerance=2e-3, options=CompileOptions(allow_tf32=True))


@case
def vectors_and_integers_multiplied():
    text = """g (float[6] x, float[2,6,3] m, int32[3,4] i) => (float[2,3] y, float z, int32[3,3] k) {
        y = MatMul(x, m)  z = MatMul(x, x)  t = Transpose(i)  k = MatMul(i, t) }"""
    return Case(parse(text), launches=3)


@case
def embedding_lookup():
    text = """g (float[N,4,6] x, int64[N,4] ids) => (float[N,4,6] y) {
        back = Neg(ids)  e = Gather(table, back)  y = Add(e, x) }"""
    return Case(parse(text, table=(5, 6)), batches(4, 6) | batches(4, name="ids"), launches=1)


@case
def outputs_that_are_inputs_shapes_or_each_other():
    text = """g (float[N,3] x) => (float[N,3] same, int64[2] shape, bool[N,3] a, bool[N,3] b) {
        same = Identity(x)  shape = Shape(x)  a = Less(x, zero)  b = Identity(a) }"""
    return Case(parse(text, zero=np.float32(0)), batches(3), launches=4)


@case
def self_attention_with_a_mask():
    text = """g (float16[N,S,24] x, float16[N,1,1,S] mask) => (float16[N,S,24] y) {
        q0 = MatMul(x, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q3 = Transpose<perm=[0,2,1,3]>(q2)
        k0 = MatMul(x, wk)  k2 = Reshape(k0, heads)  k3 = Transpose<perm=[0,2,3,1]>(k2)
        v0 = MatMul(x, wv)  v1 = Add(v0, bv)  v2 = Reshape(v1, heads)  v = Transpose<perm=[0,2,1,3]>(v2)
        q = Mul(q3, scale)  k = Mul(k3, scale)  s = MatMul(q, k)  masked = Add(s, mask)  p = Softmax(masked)
        nan = IsNaN(p)  safe = Where(nan, zero, p)
        o = MatMul(safe, v)  t = Transpose<perm=[0,2,1,3]>(o)  r = Reshape(t, flat)  y = MatMul(r, wo) }"""
    weights = dict.fromkeys(("wq", "wk", "wv", "wo"), (24, 24)) | dict.fromkeys(("bq", "bv"), (24,))
    constants = {
        "heads": ints(0, 0, 2, 12),
        "flat": ints(0, 0, -1),
        "scale": np.float16(0.5),
        "zero": np.float16(0),
    }
    sizes = ((1, 2), (2, 9), (2, 70))
    shapes = {"x": [(n, s, 24) for n, s in sizes], "mask": [(n, 1, 1, s) for n, s in sizes]}
    return Case(parse(text, **weights, **constants), shapes, launches=3, tolerance=HALF)


@case
def windowed_cross_attention():
    text = """g (float[6,5,8] q, float[6,8,7] k, float[6,7,3] v) => (float[6,5,3] y) {
        s = MatMul(q, k)  w = Reshape(s, windows)  biased = Add(w, bias)  p = Softmax(biased)
        flat = Reshape(p, heads)  y = MatMul(flat, v) }"""
    return Case(parse(text, windows=ints(2, 3, 5, 7), heads=ints(6, 5, 7), bias=(3, 5, 7)), launches=1)


@case
def attention_whose_weights_are_an_output():
    text = """g (float[2,5,8] q, float[2,8,7] k, float[2,7,3] v) => (float[2,5,3] y, float[2,5,7] p) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    return Case(parse(text), launches=3)


@case
def split_joins_the_epilogue():
    text = """g (float[N,8] x) => (float[N,40] a, float[N,60] b) {
        m = MatMul(x, w)  low, high = Split<axis=1>(m, parts)  a = Relu(low)  b = Sigmoid(high) }"""
    return Case(parse(text, w=(8, 100), parts=ints(40, 60)), batches(8), launches=1)


@case
def projections_with_a_residual():
    text = """g (float16[N,37,40] x) => (float16[N,37,40] y, float16[N,37,24] k, float16[N,37,7] odd) {
        q = MatMul(x, wq)  m = MatMul(x, wk)  y = Add(q, x)  b = Add(m, bias)  k = Erf(b)
        odd = MatMul(k, wo) }"""
    model = parse(text, wq=(40, 40), wk=(40, 24), bias=(24,), wo=(24, 7))
    return Case(model, batches(37, 40), launches=2, tolerance=HALF)


@case
def branches_decided_by_shape_and_by_data():
    text = """g (float[N,3] x) => (float[N,3] y) {
        width = Shape<start=1>(x)  wide = Greater(width, two)
        a = If(wide) <then_branch = t () => (float[] r1) { r1 = Relu(x) },
                      else_branch = e () => (float[] r2) { r2 = Transpose(x) }>
        total = ReduceSum<keepdims=0>(x)  negative = Less(total, zero)
        y = If(negative) <then_branch = t () => (float[] r3) { r3 = Neg(a) },
                          else_branch = e () => (float[] r4) { r4 = Exp(a) }> }"""
    return Case(parse(text, two=ints(2), zero=np.float32(0)), batches(3), launches=1)


@case
def scan_unrolled():
    text = """g (float[3,2] x, float[2] start) => (float[2] last, float[2,3] y) {
        last, y = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                next = Add(sum, row)  out = Neg(next) }>(start, x) }"""
    return Case(parse(text), launches=4)


@case
def sequences_dissolve():
    text = """g (float[N,5] x) => (float[N,5] y) {
        parts = SplitToSequence<axis=1>(x, two)  first = SequenceAt(parts, zero)  negated = Neg(first)
        rest = SequenceErase(parts, zero)  all = SequenceInsert(rest, negated)
        y = ConcatFromSequence<axis=1>(all) }"""
    return Case(parse(text, two=np.int64(2), zero=np.int64(0)), batches(5), launches=1)


@case
def roll_is_addressing():
    text = """g (float[N,5,8] x) => (float[N,5,8] y) {
        m = MatMul(x, w)  head, tail = Split<axis=1>(m, parts)  rolled = Concat<axis=1>(tail, head)
        y = Add(rolled, x) }"""
    return Case(parse(text, w=(8, 8), parts=ints(2, 3)), batches(5, 8), launches=1)
