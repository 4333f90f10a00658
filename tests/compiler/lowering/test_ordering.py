"""Scans, scatters, sorts and the operators whose results have a length that the data decides."""

import numpy as np
import pytest

from camshaft.compiler.ir import ordering
from camshaft.compiler.pipeline import find_blockers
from camshaft.compiler.targets import TARGETS
from camshaft.core.dtypes import DType
from camshaft.core.errors import ModelError
from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches, parse

everywhere = pytest.mark.parametrize("depth", RUNNING_DEPTHS)
ONNX_NAMES = {"float32": "float", "float64": "double"}


def ints(*values):
    return np.array(values, np.int64)


def cumulative(shapes, axis, op="CumSum", kind="float", tolerance=1e-5):
    axes = ",".join("ABC"[: len(shapes[0])])
    text = f"g ({kind}[{axes}] x) => ({kind}[{axes}] y) {{ s = {op}(x, axis)  y = Neg(s) }}"
    return Case(parse(text, axis=np.int64(axis)), {"x": shapes}, tolerance=tolerance)


def top_k(shapes, k, kind="float", attributes=""):
    text = f"g ({kind}[N,L] x) => ({kind}[?,?] y, int64[?,?] i) {{ y, i = TopK{attributes}(x, k) }}"
    return Case(parse(text, k=ints(k)), {"x": shapes})


def full_sort(shapes):
    text = """g (float[N,L] x) => (float[?,?] y, int64[?,?] i) { k = Shape<start=1>(x)  y, i = TopK(x, k) }"""
    return Case(parse(text), {"x": shapes})


def scatter_rows(reduction, kind="float"):
    text = f"""g ({kind}[5,3] x, int64[N,1] i, {kind}[N,3] u) => ({kind}[5,3] y) {{
        y = ScatterND<reduction="{reduction}">(x, i, u) }}"""
    return Case(parse(text), {"i": [(n, 1) for n in (1, 4, 300)], "u": [(n, 3) for n in (1, 4, 300)]})


def non_zero(shapes):
    text = "g (float[A,B,C] x) => (int64[3,?] y) { r = Relu(x)  y = NonZero(r) }"
    return Case(parse(text), {"x": shapes})


def suppression(sizes, classes, most, overlap=0.3, score=-1.0, centred=0):
    text = f"""g (float[N,B,4] boxes, float[N,{classes},B] scores) => (int64[?,3] y) {{
        y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, score) }}"""
    limits = {"overlap": np.float32([overlap]), "score": np.float32([score])}
    shapes = {"boxes": [(n, b, 4) for n, b in sizes], "scores": [(n, classes, b) for n, b in sizes]}
    return Case(parse(text, most=ints(most), **limits), shapes)


@everywhere
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("op", ["CumSum", "CumSum<reverse=1>", "CumSum<exclusive=1, reverse=1>"])
def test_cumulative_sum(op, axis, depth):
    case = cumulative([(1, 1, 1), (3, 4, 5), (3, 21, 35)], axis, op)
    case.check(depth)
    assert len(case.plan().launches) == 1


@everywhere
@pytest.mark.parametrize(("kind", "tolerance"), [("int64", 0), ("double", 1e-12), ("float", 1e-5)])
def test_a_long_row_is_scanned_in_pieces(kind, tolerance, depth):
    case = cumulative([(1, 1), (1, 4096), (2, 17001)], 1, kind=kind, tolerance=tolerance)
    case.check(depth)
    assert len(case.plan().launches) == 3


@everywhere
def test_summing_a_constant_needs_no_scan(depth):
    text = """g (float[N,5,3] x) => (float[N,5,3] y) {
        shape = Shape(x)  c = Expand(step, shape)  s = CumSum<reverse=1>(c, axis)  y = Add(x, s) }"""
    case = Case(parse(text, step=np.float32(0.3), axis=np.int64(1)), {"x": [(n, 5, 3) for n in (1, 2, 3)]})
    case.check(depth)
    assert [launch.kind for launch in case.plan().launches] == ["pointwise"]


@everywhere
def test_half_sums_do_not_stall(depth):
    run = cumulative([(1, 20000)] * 3, 1, kind="float16").runner(depth)
    expected = -np.arange(1, 20001).astype(np.float16)[None]
    assert_matches(run({"x": np.ones((1, 20000), np.float16)}), {"y": expected}, 0)


@everywhere
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("kind", ["float", "int64", "int8"])
def test_scatter_with_repeated_positions(kind, reduction, depth):
    scatter_rows(reduction, kind).check(depth)


@everywhere
@pytest.mark.parametrize(("reduction", "fold"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_scatter_keeps_nan_and_drops_what_falls_outside(dtype, reduction, fold, depth):
    x = np.array([[1, np.nan, -2]] * 5, dtype)
    i = ints(0, -1, 5, -6, 2**32, 0, 2)[:, None]
    u = np.array([[-3, 1, -1]] * 6 + [[np.nan, -np.inf, -np.nan]], dtype)
    expected = x.copy()
    with np.errstate(invalid="ignore"):
        fold.at(expected, i[[0, 1, 5, 6], 0], u[[0, 1, 5, 6]])
    run = scatter_rows(reduction, ONNX_NAMES.get(dtype, dtype)).runner(depth)
    assert_matches(run({"x": x, "i": i, "u": u}), {"y": expected}, 0)


@everywhere
@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_leaves_its_data_for_other_readers(reduction, depth):
    text = f"""g (float[N,6,4] x, int32[N,3,2] i, float[N,3,2] u) => (float[N,6,4] y) {{
        m = MatMul(x, w)  a = ScatterElements<axis=1, reduction="{reduction}">(m, i, u)
        b = ScatterElements<axis=-2, reduction="{reduction}">(a, i, u)  y = Sum(b, a, m) }}"""
    shapes = {
        name: [(n, *rest) for n in (1, 2, 5)]
        for name, rest in {"x": (6, 4), "i": (3, 2), "u": (3, 2)}.items()
    }
    Case(parse(text, w=(4, 4)), shapes).check(depth)


@everywhere
@pytest.mark.parametrize("columns", [(0, 1, 2), (1, 3, 5), (-3, -2, -1), (4,), (5, 0, 2), (2, 2, 3)])
def test_assigning_to_constant_columns_is_addressing(columns, depth):
    """`x[:, columns] = u`, as exporters spell it."""
    text = f"""g (float[N,7] x, float[N,{len(columns)}] u) => (float[N,7] y) {{
        shape = Shape(u)  n = Gather(shape, zero)  range = Range(zero, n, one)
        column = Unsqueeze(range, last)  r = Expand(column, shape)  c = Expand(columns, shape)
        r3 = Unsqueeze(r, last)  c3 = Unsqueeze(c, last)  i = Concat<axis=-1>(r3, c3)
        s = ScatterND(x, i, u)  y = Relu(s) }}"""
    model = parse(text, zero=np.int64(0), one=np.int64(1), last=ints(-1), columns=ints(*columns))
    is_slice = len(set(np.diff(columns))) <= 1
    batches = (1, 2, 5) if is_slice else (3, 3, 3)
    case = Case(model, {"x": [(n, 7) for n in batches], "u": [(n, len(columns)) for n in batches]})
    case.check(depth)
    assert [launch.kind for launch in case.plan().launches] == ["pointwise"]


@everywhere
def test_unpooling(depth):
    text = """g (float[N,2,H,6] x) => (float[N,2,?,6] y) {
        p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i) }"""
    Case(parse(text), {"x": [(1, 2, 2, 6), (2, 2, 4, 6), (3, 2, 10, 6)]}).check(depth)


@everywhere
@pytest.mark.parametrize(
    ("lengths", "k"),
    [((1, 1, 1), 1), ((3, 7, 40), 3), ((5, 300, 17000), 5), ((70, 100, 8400), 70)],
)
def test_top_k(lengths, k, depth):
    top_k([(batch, length) for batch, length in zip((1, 2, 2), lengths, strict=True)], k).check(depth)


@everywhere
def test_a_full_sort_merges_runs(depth):
    full_sort([(1, 1), (1, 257), (1, 1030)]).check(depth)


@everywhere
def test_runs_that_were_cut_to_k_are_merged_again(depth, monkeypatch):
    """Smaller spans give a short row the four rounds that a very long one takes."""
    monkeypatch.setattr(ordering, "_COMPARED_SPANS", (8, 8))
    monkeypatch.setattr(ordering, "_MOST_MERGED_RUNS", 3)
    case = top_k([(1, 19), (2, 73), (2, 127)], 19)
    case.check(depth)
    assert [launch.kind for launch in case.plan().launches].count("sort") == 4


@everywhere
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    "dtype", [t for t in DType if (t.is_float or t.is_integer) and t is not DType.FLOAT8]
)
def test_top_k_orders_extremes_and_keeps_equals_in_order(dtype, largest, depth):
    if dtype.is_float:
        ascending = [-np.inf, -2, -1e-3, 0, 1, 1.5, np.inf, np.nan]
    else:
        low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        ascending = sorted({low, low + 1, 0, 1, 2, high // 2, high // 2 + 1, high - 1, high})
    ranks = np.random.default_rng(0).integers(len(ascending), size=(1, 30))
    x = np.array(ascending, dtype.numpy)[ranks]
    if dtype.is_float:
        x[:, ::2] = np.where((x[:, ::2] == 0) | (ranks[:, ::2] == 7), -x[:, ::2], x[:, ::2])
    order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :29]
    case = top_k([x.shape] * 3, 29, ONNX_NAMES.get(dtype, dtype), f"<largest={largest}>")
    assert_matches(case.runner(depth)({"x": x}), {"y": np.take_along_axis(x, order, 1), "i": order}, 0)


@everywhere
def test_top_k_of_many_equal_scores(depth):
    top_k([(1, 20), (2, 500), (2, 9000)], 20, "int32").check(depth)


@everywhere
def test_top_k_with_k_as_an_attribute(depth):
    text = "g (float[2,L,3] x) => (float[2,4,3] y, int64[2,4,3] i) { y, i = TopK<k=4, axis=1>(x) }"
    Case(parse(text, opset=9), {"x": [(2, length, 3) for length in (4, 9, 150)]}).check(depth)


def test_top_k_needs_k_elements():
    with pytest.raises(ModelError, match="at least k elements"):
        top_k([(1, 3), (1, 5), (1, 9)], 4).plan()


@everywhere
def test_non_zero(depth):
    case = non_zero([(1, 1, 1), (2, 3, 5), (3, 70, 90)])
    case.check(depth)
    run = case.runner(depth)
    for value in (0, 1):
        inputs = {"x": np.full((2, 3, 5), value, np.float32)}
        assert_matches(run(inputs), case.reference(inputs), 0)


@everywhere
@pytest.mark.parametrize("threshold", [-9, 0.5, 9])
def test_kernels_work_on_what_a_count_leaves(threshold, depth):
    """Filters twice, then scans, sorts and scatters the survivors, of which there may be none."""
    text = """g (float[L] x) => (float[?] running, float[?] best, float[1] total, float[L] back) {
        a = Greater(x, threshold)  found = NonZero(a)  i = Transpose(found)  v = GatherND(x, i)
        b = Less(v, limit)  w = Compress(v, b)  running = CumSum(w, zero)  total = ReduceSum(w)
        n = Shape(w)  k = Min(n, five)  best, unused = TopK(w, k)
        negated = Neg(v)  back = ScatterND(x, i, negated) }"""
    model = parse(text, threshold=np.float32(threshold), limit=np.float32(1), zero=np.int64(0), five=ints(5))
    Case(model, {"x": [(1,), (20,), (300,)]}).check(depth)


@everywhere
@pytest.mark.parametrize("attributes", ["sorted=1", "sorted=0", "axis=0", "axis=0, sorted=0"])
@pytest.mark.parametrize("kind", ["int64", "int8"])
def test_unique(kind, attributes, depth):
    shape = "?,2" if "axis" in attributes else "?"
    text = f"""g ({kind}[N,2] x) => ({kind}[{shape}] y, int64[?] i, int64[?] j, int64[?] n) {{
        y, i, j, n = Unique<{attributes}>(x) }}"""
    Case(parse(text), {"x": [(1, 2), (6, 2), (40, 2)]}).check(depth)


def test_unique_leaves_wide_slices_to_the_host():
    case = Case(parse("g (float[4,17] x) => (float[?,17] y) { y = Unique<axis=0>(x) }"))
    (blocker,) = find_blockers(case.model, case.profile)
    assert "1 to 16 elements" in blocker.reason


@everywhere
@pytest.mark.parametrize(
    "limits",
    [
        {"most": 1},
        {"most": 70},
        {"most": 2**63 - 1, "overlap": 0.5, "score": -9},
        {"most": 9, "centred": 1},
        {"most": 9, "score": 9},
        {"most": 0},
    ],
    ids=str,
)
def test_suppression(limits, depth):
    suppression([(1, 1), (2, 64), (2, 200)], 2, **limits).check(depth)


@everywhere
def test_a_suppressed_box_suppresses_no_other(depth):
    """Each box overlaps only its neighbours, and all score the same, so every second one is kept."""
    left = np.arange(150, dtype=np.float32)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 2], -1)[None]
    run = suppression([(1, 150)] * 3, 1, most=150).runner(depth)
    kept = run({"boxes": boxes, "scores": np.ones((1, 1, 150), np.float32)})["y"]
    np.testing.assert_array_equal(kept, [[0, 0, box] for box in range(0, 150, 2)])


REAL_SIZES = {
    "300 of 8400": lambda: top_k([(batch, 8400) for batch in (1, 4, 16)], 300),
    "900 of 22000": lambda: top_k([(batch, 22000) for batch in (1, 4, 16)], 900),
    "100 of 82000": lambda: top_k([(batch, 82000) for batch in (1, 4, 16)], 100),
    "full sort": lambda: full_sort([(1, 1), (4, 3000), (16, 70001)]),
    "cumulative sum": lambda: cumulative([(1, 1), (1, 1 << 20), (2, 1 << 20)], 1, kind="int64"),
    "non-zero": lambda: non_zero([(1, 1, 1), (2, 300, 500), (3, 701, 903)]),
    "suppression": lambda: suppression([(1, 10000), (1, 10000), (2, 10000)], 80, most=100),
    "suppression without a limit": lambda: suppression([(1, 1), (1, 3000), (2, 5000)], 2, 2**63 - 1, 0.7),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", REAL_SIZES)
def test_real_sizes(name):
    REAL_SIZES[name]().check("gpu")


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_every_template_cross_compiles(target):
    cases = top_k([(1, 5), (2, 300), (2, 500)], 5), suppression([(1, 1), (2, 64), (2, 200)], 2, most=70)
    plans = [case.compile(target) for case in cases]
    kinds = {launch.kind for plan in plans for launch in plan.launches}
    assert kinds >= {"scan", "scatter", "select", "sort", "suppress"}
    for program in (program for plan in plans for program in plan.programs):
        assert bytes(program.cubin.read()[:4]) == b"\x7fELF"
        assert program.shared_bytes <= TARGETS[target].shared_bytes
