"""What onnx's node cases leave out: symbolic sizes, half types, old opsets and launch counts."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from camshaft.compiler.pipeline import CompileOptions, find_blockers
from camshaft.core.errors import ModelError
from tests.compiler.cases import HALF, ints
from tests.compiler.depths import RUNNING_DEPTHS, Case, parse

RANGES = {"N": (1, 2, 3), "S": (1, 5, 18), "H": (4, 5, 9), "W": (4, 7, 10)}
IMAGE, HALF_IMAGE, TOKENS = "float[N,4,H,W] x", "float16[N,4,H,W] x", "float16[N,S,12] x"


class ReferenceCase(Case):
    """For what ONNX Runtime lacks."""

    def reference(self, inputs):
        evaluator = ReferenceEvaluator(self.proto)
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def graph(inputs, body, launches=1, *, opset=21, outputs="y", kind=Case, tolerance=None, **weights):
    """A case whose named axes take their `RANGES`."""
    model, shapes = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **weights), {}
    for value in model.graph.input:
        axes = [RANGES.get(dim.dim_param, [dim.dim_value] * 3) for dim in value.type.tensor_type.shape.dim]
        shapes[value.name] = [tuple(axis[point] for axis in axes) for point in range(3)] if axes else ()
    tolerance = tolerance or (HALF if "float16" in inputs else 1e-5)
    return kind(model, shapes, launches, tolerance, CompileOptions(strict=True))


def padded(mode, *amounts):
    return graph(IMAGE, f'y = Pad<mode="{mode}">(x, p, , a)', p=ints(*amounts), a=ints(2, -1))


def einsum(equation, *shapes, launches=1):
    names = "abc"[: len(shapes)]
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in zip(names, shapes, strict=True))
    return graph(inputs, f'y = Einsum<equation="{equation}">({", ".join(names)})', launches)


NORMS = {
    "layer": graph(TOKENS, "y = LayerNormalization(x, g, b)", g=(12,), b=(12,)),
    "layer_with_statistics": graph(
        "float[N,S,12] x", "y, m, d = LayerNormalization<axis=-1>(x, g)", outputs="y, m, d", g=(12,)
    ),
    "layer_whose_squares_overflow_fp16": graph(
        TOKENS, "s = Mul(x, k)  y = LayerNormalization(s, g)", k=np.float16(4096), g=(12,)
    ),
    "rms": graph(TOKENS, "y = RMSNormalization(x, g)", opset=23, g=(12,)),
    "instance": graph(HALF_IMAGE, "y = InstanceNormalization(x, g, b)", g=(4,), b=(4,)),
    "group": graph(IMAGE, "y = GroupNormalization<num_groups=2>(x, g, b)", g=(4,), b=(4,)),
    "group_18": graph(
        IMAGE, "y = GroupNormalization<num_groups=2>(x, g, b)", opset=18, kind=ReferenceCase, g=(2,), b=(2,)
    ),
    "lp": graph(IMAGE, "y = LpNormalization<axis=1, p=1>(x)"),
    "mean_variance": graph(IMAGE, "y = MeanVarianceNormalization(x)", opset=9),
    "local_response": graph(IMAGE, "y = LRN<size=3, alpha=0.5>(x)"),
    "batch_7_for_each_feature": graph(
        "float[N,2,3] x",
        "y = BatchNormalization<spatial=0>(x, g, b, m, v)",
        opset=7,
        **dict.fromkeys("gbm", (2, 3)),
        v=np.arange(1, 7, dtype=np.float32).reshape(2, 3),
    ),
}

REDUCTIONS = {
    "arg_max_of_classes": graph(HALF_IMAGE, "y = ArgMax<axis=1, keepdims=0>(x)"),
    "arg_min_of_ties": graph("int32[N,S] x", "y = ArgMin<axis=-1, select_last_index=1>(x)"),
    "arg_max_of_a_long_row": graph("uint8[2,5000] x", "y = ArgMax<axis=1>(x)"),
    "hardmax_11": graph(IMAGE, "y = Hardmax<axis=2>(x)", opset=11),
    "softmax_7": graph(IMAGE, "y = Softmax(x)", opset=7),
    "log_softmax_of_ties": graph("float[N,S] x", "r = Round(x)  y = LogSoftmax(r)"),
    "l2_11": graph(TOKENS, "y = ReduceL2<axes=[1], keepdims=0>(x)", opset=11),
    "integer_l2": graph("int32[N,S] x", "y = ReduceL2(x, a)", a=ints(1)),
    "log_sum_exp": graph(IMAGE, "y = ReduceLogSumExp<keepdims=0>(x, a)", a=ints(1, 3)),
    "cross_entropy": graph(
        "float[N,5,S] x, int64[N,S] t",
        'y = SoftmaxCrossEntropyLoss<ignore_index=2, reduction="sum">(x, t, w)',
        2,
        w=(5,),
    ),
    "average_pool": graph(
        HALF_IMAGE, "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"
    ),
    "average_pool_counting_pads": graph(
        IMAGE,
        "y = AveragePool<kernel_shape=[2,3], strides=[3,2], pads=[1,1,0,1],"
        " ceil_mode=1, count_include_pad=1>(x)",
    ),
    "lp_pool": graph(IMAGE, "y = LpPool<kernel_shape=[2,3], pads=[1,0,1,1], p=3>(x)"),
    "global_lp_pool": graph(IMAGE, "y = GlobalLpPool(x)"),
    "max_pool_indices_of_ties": graph(
        "uint8[N,2,H,W] x",
        "y, i = MaxPool<kernel_shape=[3,2], pads=[1,1,1,0], storage_order=1>(x)",
        2,
        outputs="y, i",
    ),
}

MOVES = {
    "pad_2": graph(IMAGE, "y = Pad<pads=[0,1,2,-1,0,0,-1,3], value=1.5>(x)", opset=7),
    "pad_with_a_value_from_data": graph("int32[N,S] x, int32 v", "y = Pad(x, p, v)", p=ints(1, 0, 0, 2)),
    "pad_edge_and_crop": padded("edge", 2, -1, -1, 3),
    "pad_reflect": padded("reflect", 3, 1, 2, 3),
    "pad_wrap": padded("wrap", 3, 1, 0, 4),
    "pad_to_whole_windows": graph(
        IMAGE,
        "s = Shape(x)  n = Neg(s)  m = Mod(n, window)  p = Concat<axis=0>(none, m)  y = Pad(x, p)",
        window=ints(1, 1, 4, 4),
        none=ints(0, 0, 0, 0),
    ),
    "centre_crop": graph(IMAGE, "y = CenterCropPad<axes=[2,3]>(x, s)", s=ints(6, 5)),
    "tile_by_the_batch": graph("float[N,3] x", "s = Shape(x)  t = Tile(x, s)  y = Tile(t, r)", r=ints(1, 2)),
    "pixel_shuffle_joins_a_conv": graph(
        "float[N,8,H,W] x", 'c = Conv(x, w)  y = DepthToSpace<blocksize=2, mode="CRD">(c)', w=(8, 8, 1, 1)
    ),
    "space_to_depth": graph("float[N,2,4,6] x", "y = SpaceToDepth<blocksize=2>(x)"),
    "gather_elements": graph(
        "float16[N,5,S] x, int32[N,2,S] i", "n = Neg(i)  y = GatherElements<axis=1>(x, n)"
    ),
    "gather_nd": graph("float[N,5,6,S] x, int64[N,3,2] i", "n = Neg(i)  y = GatherND<batch_dims=1>(x, n)"),
    "reverse_sequence": graph(
        "float[N,H,2] x, int64[N] n", "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)"
    ),
    "slice_split_and_clip_by_attributes": graph(
        IMAGE,
        "s = Slice<starts=[1], ends=[-1], axes=[3]>(x)  a, b = Split<axis=1, split=[1,3]>(s)"
        "q = Squeeze<axes=[1]>(a)  u = Unsqueeze<axes=[1]>(q)  c = Clip<min=-0.5>(u)  y = Add(b, c)",
        opset=7,
    ),
    "dropout_7": graph(IMAGE, "y = Dropout<ratio=0.3>(x)", opset=7),
}

PATTERNS = {
    "range_down_from_a_size": graph(
        "float[N,S] x",
        "s = Size(x)  y = Range(s, end, step)",
        end=np.int64(2),
        step=np.int64(-3),
    ),
    "range_of_floats": graph(
        "float[N,S] x",
        "s = Size(x)  f = Cast<to=1>(s)  y = Range(start, f, step)",
        start=np.float32(0.5),
        step=np.float32(0.75),
    ),
    "constant_masks": graph(
        "float[N,1] x, float[3] z",
        "a = Where(every, x, z)  b = Where(none, x, z)  c = Where(some, a, b)  y = Add(a, c)",
        every=np.ones(3, bool),
        none=np.zeros(3, bool),
        some=np.array([True, False, True]),
    ),
    "eye": graph("float[H,W] x", "y = EyeLike<k=1, dtype=6>(x)"),
    "triangle": graph("float[N,H,W] x, int64 k", "y = Trilu<upper=0>(x, k)"),
    "one_hot": graph("int64[N,S] x", "y = OneHot<axis=1>(x, d, v)", d=ints(4), v=np.float32([-1, 3])),
}

PRODUCTS = {
    "mask_logits": einsum("bqc, bchw -> bqhw", "N,5,8", "N,8,H,W"),
    "outer": einsum("i,j->ij", "S", "H"),
    "dots": einsum("bd,bd->b", "N,S", "N,S"),
    "matrix_and_vector": einsum("ij,j", "H,W", "W"),
    "broadcast_ellipsis": einsum("...ij,...jk", "N,1,3,4", "1,2,4,S"),
    "trace": einsum("bii->b", "N,S,S"),
    "chain": einsum("ab,bc,cde->da", "N,6", "6,S", "S,3,2", launches=3),
    "determinant": graph("float[N,5,5] x", "y = Det(x)", None, tolerance=1e-4),
    "singular_determinant": graph(
        "float[N,3,3] x", "t = Mul(x, m)  y = Det(t)", None, m=np.float32([0, 1, 1])
    ),
    "causal_attention": graph(
        "float[N,S,16] q, float[N,S,8] k, float[N,S,8] v",
        "y = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, v)",
        None,
        opset=23,
    ),
    "masked_cross_attention": graph(
        "float16[N,2,S,8] q, float16[N,2,H,8] k, float16[N,2,H,8] v, bool[N,1,S,H] m",
        "y = Attention(q, k, v, m)",
        None,
        opset=23,
        kind=ReferenceCase,
    ),
    "rotary": graph(
        "float[N,S,12] x, int64[N,S] p",
        "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(x, c, s, p)",
        opset=23,
        c=(20, 2),
        s=(20, 2),
    ),
}

ACTIVATIONS = {
    op: graph(TOKENS, f"y = {op}(x)")
    for op in ("Gelu", 'Gelu<approximate="tanh">', "Elu", "Selu", "Softplus", "Softsign", "Mish", "Sign")
}

CASES = NORMS | REDUCTIONS | MOVES | PATTERNS | PRODUCTS | ACTIVATIONS


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name, depth):
    CASES[name].check(depth)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.launches])
def test_launch_count(name):
    assert len(CASES[name].plan().launches) == CASES[name].launches


def result_of(case, depth, **inputs):
    return case.runner(depth)(inputs)["y"]


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_reflection_longer_than_its_axis_bounces_as_in_numpy(depth):
    case = padded("reflect", 11, 0, 0, 25)
    run = case.runner(depth)
    for inputs in case.samples():
        expected = np.pad(inputs["x"], [(0, 0), (0, 0), (11, 0), (0, 25)], "reflect")
        np.testing.assert_array_equal(run(inputs)["y"], expected)


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_integer_powers_are_exact(depth):
    pairs = [(3, 39), (-7, 21), (2, 62), (0, 0), (-1, 1001), (-1, -3), (1, -5), (5, -1), (0, 64)]
    base, exponent = np.array(pairs).T
    case = graph("int64[9] x, int64[9] e", "y = Pow(x, e)")
    assert result_of(case, depth, x=base, e=exponent).tolist() == [int(b**e) for b, e in pairs]


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_arg_max_takes_the_first_nan_and_copes_with_infinities(depth):
    rows = np.float32([[1, np.nan, 9, np.nan], [-np.inf] * 4, [0, np.inf, np.inf, 1]])
    case = graph("float[3,4] x", "y = ArgMax<axis=1, keepdims=0>(x)")
    assert result_of(case, depth, x=rows).tolist() == [1, 0, 1]


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_large_inputs_do_not_overflow_an_exponential(depth):
    x = np.float32([[1000], [-1000], [-np.inf], [np.inf]])
    softplus, log_sum_exp = (
        graph("float[4,2] x", f"y = {op}(x)", opset=13) for op in ("Softplus", "ReduceLogSumExp<axes=[1]>")
    )
    np.testing.assert_array_equal(result_of(softplus, depth, x=x.repeat(2, 1))[:, :1], np.maximum(x, 0))
    np.testing.assert_allclose(result_of(log_sum_exp, depth, x=x.repeat(2, 1)), x + np.log(2), rtol=1e-6)


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_bfloat16_products_are_rounded_to_nearest(depth):
    case = graph("bfloat16[3,20] x, bfloat16[20,5] w", "y = MatMul(x, w)")
    random, dtype = np.random.default_rng(0), case.inputs[0].dtype.numpy
    x, w = random.integers(0, 30, (3, 20)), random.integers(0, 30, (20, 5))
    result = result_of(case, depth, x=x.astype(dtype), w=w.astype(dtype))
    assert result.tolist() == (x @ w).astype(dtype).tolist()


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[N,S,S] x", "y = Det(x)", "dynamic"),
        ("int64 x", "y = Range(x, x, x)", "known only at run time"),
        ("float[4] x, int64[2] p", "y = Pad(x, p)", "known only at run time"),
        ("float[4] x", "t = Constant<value=bool{1}>()  y = Dropout(x, , t)", "training"),
    ],
)
def test_refusals_say_why(inputs, body, reason):
    case = graph(inputs, body)
    (blocker,) = find_blockers(case.model, case.profile)
    assert reason in blocker.reason


@pytest.mark.parametrize(
    ("body", "need"),
    [
        ('y = Einsum<equation="ij->j">(x)', "axes match 'ij'"),
        ('y = Einsum<equation="...j->jj">(x)', "distinct output labels"),
        ("y = Pad(x, four)", "two amounts for each axis"),
        ("y = GroupNormalization<num_groups=3>(x, x, x)", "3 equal groups"),
        ("y = SpaceToDepth<blocksize=2>(x)", "as many elements"),
    ],
)
def test_misuse_names_what_the_node_needs(body, need):
    with pytest.raises(ModelError, match=need):
        graph(IMAGE, body, four=ints(1, 1, 1, 1)).plan()
