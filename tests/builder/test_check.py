"""The check is held to runners that are wrong on purpose."""

import numpy as np
import pytest

from camshaft.builder.check import checker
from camshaft.builder.options import BuildOptions
from camshaft.builder.pipeline import build_engine
from camshaft.core.errors import CheckError, InputError, ModelError, OptionError, UnsupportedError
from camshaft.runtime.cpu import CpuRunner
from tests.graph.models import noise, parse

LINEAR = parse("(float[N,8] x) => (float[N,20] y) { y = MatMul(x, w) }", w=(8, 20))


def build(model, **options):
    return build_engine(model, BuildOptions(device="cpu", **options)).provenance


@pytest.fixture
def plant(monkeypatch):
    """Makes the engine edit its outputs, or compute from other inputs than it was given."""

    def install(edit=lambda outputs: None, **other_inputs):
        class Planted(CpuRunner):
            def run(self, inputs, profile, sizes):
                outputs = super().run({**inputs, **other_inputs}, profile, sizes)
                edit(outputs)
                return outputs

        monkeypatch.setattr(checker, "CpuRunner", Planted)

    return install


def assert_passes(model, **options):
    provenance = build(model, **options)
    assert (provenance.unchecked, bool(provenance.checks)) == ({}, True)
    return provenance


def assert_fails(model, message, **options):
    with pytest.raises(CheckError, match=message):
        build(model, **options)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("tf32", 2e-2), ("fp16", 2e-2)])
def test_each_precision_is_held_to_its_tolerance(plant, precision, tolerance):
    plant(lambda outputs: outputs.update(y=outputs["y"] * np.float32(1 + 0.9 * tolerance)))
    for check in assert_passes(LINEAR, precision=precision).checks:
        assert (check.error, check.tolerance) == (pytest.approx(0.9 * tolerance, rel=0.05), tolerance)
    plant(lambda outputs: outputs.update(y=outputs["y"] * np.float32(1 + 1.1 * tolerance)))
    assert_fails(
        LINEAR, r"x:1x8: output 'y' has a relative error of .*\n.*--check-inputs", precision=precision
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda y: y.astype(np.float64), "is float64, not float32"),
        (lambda y: y[0], "has shape 20, not 1x20"),
        (lambda y: np.where(y == y.max(), np.nan, y), "NaN or infinity"),
        (lambda y: np.where(y == y.max(), np.inf, y), "NaN or infinity"),
        (lambda y: y[::-1], "x:3x8"),
        (lambda y: y[:1].repeat(len(y), 0), "x:3x8"),
    ],
)
def test_wrong_outputs(plant, wrong, message):
    plant(lambda outputs: outputs.update(y=wrong(outputs["y"])))
    assert_fails(LINEAR, message)


@pytest.mark.parametrize("batch_axis", [0, 1])
def test_one_bad_sample_cannot_hide_in_a_large_batch(plant, batch_axis):
    order = [batch_axis, 1 - batch_axis]
    text = f"(float[N,8] x) => (float[?,?] y) {{ h = MatMul(x, w) y = Transpose<perm = {order}>(h) }}"

    def edit(outputs):
        np.moveaxis(outputs["y"], batch_axis, 0)[700] *= 1.001

    plant(edit)
    assert_fails(parse(text, w=(8, 20)), "in sample 700", shapes={"x": (1000, 8)})


def test_a_single_value_near_zero_is_judged_by_its_usual_size(plant):
    model = parse("(float[1,8] x) => (float[1,1] y) { h = MatMul(x, w) y = Sub(h, k) }", w=(8, 1), k=0.0)
    seen = []
    plant(lambda outputs: seen.append(outputs["y"].item()))
    build(model)
    centred = parse(
        "(float[1,8] x) => (float[1,1] y) { h = MatMul(x, w) y = Sub(h, k) }", w=(8, 1), k=seen[0]
    )
    assert_passes(centred, precision="fp16")
    plant(lambda outputs: outputs.update(y=outputs["y"] + np.float32(0.5)))
    assert_fails(centred, "relative error", precision="fp16")


def test_a_model_that_fp16_cannot_hold_fails():
    text = (
        "(float[1,3,8,8] x) => (float[2,3,8,8] y) { a = Mul(x, k) b = Mul(a, k) y = Concat<axis = 0>(b, b) }"
    )
    assert_fails(parse(text, k=1000.0), "(?s)NaN or infinity.*--precision fp32", precision="fp16")


def test_only_a_model_that_computes_in_half_gets_the_half_tolerance():
    half = parse("(float16[4] x) => (float16[4] y) { y = Exp(x) }")
    stored = parse(
        "(float[4] x) => (float[4] y) { f = Cast<to = 1>(w) y = Mul(x, f) }", w=np.ones(4, np.float16)
    )
    assert [build(model).checks[0].tolerance for model in (half, stored)] == [2e-2, 1e-4]


def test_bfloat16_outputs_are_checked(plant):
    model = parse("(float[32] x) => (bfloat16[32] y) { y = Cast<to = 16>(x) }")
    assert_passes(model)
    plant(lambda outputs: outputs.update(y=-outputs["y"]))
    assert_fails(model, "relative error of 2")


def test_a_model_for_raw_pixels_is_checked_on_them(plant):
    text = "(float[1,3,8,8] x) => (float[1,4,8,8] y) { s = Add(x, k) c = Conv(s, w) y = Conv(c, v) }"
    weights = noise(4, 3, 1, 1)
    weights -= weights.mean(axis=1, keepdims=True)  # So that the large offset cancels.
    model = parse(text, k=300.0, w=weights, v=(4, 4, 1, 1))
    assert_passes(model, precision="fp16")
    assert_fails(model, "relative error", precision="fp16", check_inputs={"x": noise(1, 3, 8, 8)})
    plant(lambda outputs: outputs.update(y=outputs["y"] * np.float32(1.05)))
    assert_fails(model, "relative error", precision="fp16")


SCORES = np.float32([[1, 5, 5.00001, 2, 3, 4.5], [9, 1, 2, 3, 4, 5]])


@pytest.mark.parametrize(
    ("body", "kind", "near", "far"),
    [
        ("i = ArgMax<axis = 1, keepdims = 0>(x) y = Cast<to = 6>(i)", "int32", [1, 0], [5, 0]),
        ("n = Neg(x) y = ArgMin<axis = 1>(n)", "int64", [[1], [0]], [[1], [6]]),
        ("v, y = TopK(x, two)", "int64", [[1, 2], [0, 5]], [[1, 1], [0, 5]]),
        ("v, y = TopK(x, two)", "int64", [[1, 2], [0, 5]], [[2, 1], [5, 0]]),
        ("y = Greater(x, five)", "bool", SCORES >= 5, SCORES >= 4.5),
        ("y = Cast<to = 2>(x)", "uint8", SCORES - 1e-4, SCORES - 0.6),
    ],
)
def test_discrete_outputs_may_differ_only_where_the_call_was_close(plant, body, kind, near, far):
    model = parse(f"(float[2,6] x) => ({kind}[] y) {{ {body} }}", two=[2], five=5.0)
    plant(lambda outputs: outputs.update(y=np.array(near).astype(kind)))
    assert_passes(model, check_inputs={"x": SCORES})
    plant(lambda outputs: outputs.update(y=np.array(far).astype(kind)))
    assert_fails(model, "had no close call", check_inputs={"x": SCORES})


def test_a_decision_inside_a_function_is_found(plant):
    text = """(float[2,6] x) => (int64[2,1] y) { y = local.best(x) }
        <domain: "local", opset_import: ["" : 18]> best (a) => (b) { b = ArgMax<axis = 1>(a) }"""
    plant(lambda outputs: outputs.update(y=np.array([[1], [0]])))
    assert_passes(parse(text), check_inputs={"x": SCORES})


def test_what_follows_a_decision_may_differ_as_much_as_the_close_calls(plant):
    model = parse(
        "(float[2,6] x) => (float[6,2] y) { g = Greater(x, k) w = Where(g, x, n) y = Transpose(w) }",
        k=5.0,
        n=-1.0,
    )
    plant(x=np.where(SCORES > 5, SCORES - np.float32(2e-5), SCORES))
    assert_passes(model, check_inputs={"x": SCORES})
    plant(lambda outputs: outputs["y"][:3].fill(7))
    assert_fails(model, "relative error", check_inputs={"x": SCORES})


def test_other_integers_must_be_equal(plant):
    plant(lambda outputs: outputs.update(y=outputs["y"] + 1))
    assert_fails(parse("(int64[3] x) => (int64[3] y) { y = Add(x, k) }", k=10**9), "a different value")


DETECTOR = parse(
    """(float[1,20] s, float[20,4] b) => (float[1,8,4] boxes, int64[1,8] labels) {
        v, i = TopK(s, eight)  boxes = Gather(b, i)  labels = Mod(i, three) }""",
    eight=[8],
    three=3,
)


def detections(**changed):
    scores = np.arange(20, dtype=np.float32)[None]
    for place, score in changed.items():
        scores[0, int(place[2:])] = score
    return {"s": scores, "b": noise(20, 4)}


def test_rows_after_top_k_are_a_set(plant):
    plant(lambda outputs: outputs.update({name: array[:, ::-1] for name, array in outputs.items()}))
    assert_passes(DETECTOR, check_inputs=detections())
    plant(lambda outputs: outputs.update(boxes=outputs["boxes"][:, ::-1]))
    assert_fails(DETECTOR, "rows that match none", check_inputs=detections())
    plant(
        lambda outputs: outputs.update(
            {name: array[:, [0, 0, 2, 3, 4, 5, 6, 7]] for name, array in outputs.items()}
        )
    )
    assert_fails(DETECTOR, "1 of 8 rows", check_inputs=detections())


def test_only_a_tie_at_the_cut_may_change_a_row(plant):
    plant(s=detections(at11=12.00001)["s"])
    assert_passes(DETECTOR, check_inputs=detections(at11=11.99999))
    assert_fails(DETECTOR, "1 of 8 rows", check_inputs=detections())


DECODER = parse(
    """(float[1,20] s, float[20,4] b) => (float[1,8,4] y) {
        v, i = TopK(s, eight)  queries = Gather(b, i)  y = MatMul(mixing, queries) }""",
    eight=[8],
    mixing=(8, 8),
)
TIED = {**detections(), "s": 1 + detections()["s"] * np.float32(1e-6)}
TIED_OTHERWISE = TIED["s"][:, ::-1].copy()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_near_ties_hide_no_fault_because_the_reference_follows_the_picks(plant, precision):
    plant(s=TIED_OTHERWISE)
    assert_passes(DECODER, check_inputs=TIED, precision=precision)
    plant(lambda outputs: outputs.update(y=outputs["y"] * np.float32(1.05)), s=TIED_OTHERWISE)
    assert_fails(DECODER, "'y' has a relative error of 0.05", check_inputs=TIED, precision=precision)


def test_a_mask_that_a_close_call_tipped_is_followed_through_products(plant):
    text = "(float[2,6] x) => (float[2,20] y) { g = Greater(x, k)  m = Where(g, x, n)  y = MatMul(m, w) }"
    model, tipped = (
        parse(text, k=5.0, n=-1.0, w=(6, 20)),
        np.where(SCORES > 5, SCORES - np.float32(2e-5), SCORES),
    )
    plant(x=tipped)
    assert_passes(model, check_inputs={"x": SCORES})
    plant(lambda outputs: outputs.update(y=outputs["y"] * np.float32(1.001)), x=tipped)
    assert_fails(model, "relative error", check_inputs={"x": SCORES})
    plant(x=np.where(SCORES < 2, np.float32(9), SCORES))
    assert_fails(model, "relative error", check_inputs={"x": SCORES})


def test_picks_that_are_followed_must_be_near_the_best(plant):
    plant(s=-detections()["s"])
    assert_fails(DECODER, "output 'y'", check_inputs=detections())


def test_picks_that_cannot_be_seen_leave_the_engine_unchecked(monkeypatch):
    class Fickle(CpuRunner):
        def run(self, inputs, profile, sizes):
            outputs = super().run(inputs, profile, sizes)
            is_twin = len(outputs) > 1
            return outputs if is_twin else super().run({**inputs, "s": TIED_OTHERWISE}, profile, sizes)

    monkeypatch.setattr(checker, "CpuRunner", Fickle)
    provenance = build(DECODER, check_inputs=TIED)
    assert (provenance.checks, "near ties" in provenance.unchecked["cpu"]) == ((), True)


def test_suppression_may_differ_only_at_its_thresholds(plant):
    text = """(float[1,8,4] b, float[1,1,8] s) => (int64[?,3] y) {
        y = NonMaxSuppression(b, s, most, iou, least) }"""
    model = parse(text, most=[8], iou=[0.5], least=[0.3])
    boxes = (np.arange(8)[:, None] * 2 + [0, 0, 1, 1]).astype(np.float32)[None]

    def scores(last):
        return np.float32([[[0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.1, last]]])

    plant(s=scores(0.299999))
    assert_passes(model, check_inputs={"b": boxes, "s": scores(0.300001)})
    assert_fails(model, "1 of 7 rows", check_inputs={"b": boxes, "s": scores(0.35)})

    def overlapping(iou):
        moved = boxes.copy()
        moved[0, 1] = [0, 0, 1, iou]
        return moved

    plant(b=overlapping(0.50001))
    assert_passes(model, check_inputs={"b": overlapping(0.49999), "s": scores(0)})
    assert_fails(model, "1 of 6 rows", check_inputs={"b": overlapping(0.4), "s": scores(0)})


def test_given_inputs_are_used_as_they_are_and_resized(plant):
    model, given, seen = parse("(float[N,2,9] x) => (float[N,2,9] y) { y = Neg(x) }"), noise(1, 2, 9), []
    plant(lambda outputs: seen.append(-outputs["y"]))
    checks = assert_passes(model, check_inputs=[{"x": given}]).checks
    assert [(check.shapes["x"][0], check.inputs) for check in checks] == [(1, "given"), (3, "given")]
    assert (seen[0] == given).all()
    assert (set(seen[1].flat), len(np.unique(seen[1], axis=0))) == (set(given.flat), 3)


def test_given_inputs_that_are_wrong():
    with pytest.raises(InputError, match=r"check inputs do not suit.*float64"):
        build(LINEAR, check_inputs={"x": np.zeros((1, 8))})
    with pytest.raises(OptionError, match="dict of arrays"):
        build(LINEAR, check_inputs=np.zeros((1, 8)))
    lookup = parse("(int64[2] i) => (float[2] y) { y = Gather(t, i) }", t=(5,))
    with pytest.raises(InputError, match="rejects the check inputs"):
        build(lookup, check_inputs={"i": np.array([0, 7])})


def test_generated_indices_range_over_their_table(plant):
    plant(lambda outputs: outputs.update(y=np.minimum(outputs["y"], 1)))
    lookup = parse("(int64[64] i) => (float[64] y) { y = Gather(t, i) }", t=np.arange(5, dtype=np.float32))
    assert_fails(lookup, "relative error")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("j = Add(i, far) y = Gather(t, j)", "rejected the inputs"),
        ("y = RandomNormalLike<dtype = 1>(i)", "random node"),
        ("f = Cast<to = 1>(i) n = Sub(f, ten) y = Sqrt(n)", "all NaN"),
    ],
)
def test_what_cannot_be_checked_is_recorded_and_announced(caplog, body, reason):
    provenance = build(parse(f"(int64[2] i) => (float[2] y) {{ {body} }}", t=(5,), far=99, ten=10.0))
    assert (provenance.checks, reason in provenance.unchecked["cpu"], reason in caplog.text) == (
        (),
        True,
        True,
    )


def test_a_model_that_needs_positive_inputs_gets_them(plant):
    model = parse("(float[2,64] x) => (float[2,1] y) { l = Log(x) y = ReduceSum(l, last) }", last=[1])
    assert_passes(model)
    plant(lambda outputs: outputs.update(y=outputs["y"] * 2))
    assert_fails(model, "relative error")


def test_a_baked_in_batch_names_its_node():
    text = "(float[N,2,3] x) => (float[?,6] y) { r = Relu(x) [flatten] f = Reshape(r, s) y = Reshape(f, s) }"
    with pytest.raises(ModelError, match=r"(?s)not at batch 3.*node 'flatten' \(Reshape\).*--shapes x:1x2x3"):
        build(parse(text, s=[1, 6]))
    with pytest.raises(ModelError, match=r"cannot take the shape x:4x2x3: node 'flatten'"):
        build(parse(text, s=[1, 6]), shapes={"x": (4, 2, 3)})


def test_an_engine_that_could_run_nowhere_is_refused():
    with pytest.raises(UnsupportedError, match="Mystery"):
        build(parse("(float[2] x) => (float[2] y) { y = local.Mystery(x) }"))
