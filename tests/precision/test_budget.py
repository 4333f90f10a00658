import numpy as np
import pytest

from camshaft.core.errors import CheckError, OptionError
from camshaft.graph.loading import load_model
from camshaft.graph.signature import inputs_of
from camshaft.precision.agreement import Agreement
from camshaft.precision.samples import Samples
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision.networks import build, error, precisions, report, residual

HOSTILE = residual(hostile=4)


def steps(engine):
    return report(engine)["accuracy"]["budget"]["steps"]


def test_only_the_hostile_layer_is_lifted():
    assert error(build(HOSTILE), HOSTILE) > 0.15
    engine = build(HOSTILE, max_accuracy_drop=0.2)
    assert error(engine, HOSTILE) < 0.03
    assert [
        name for name in ("stem", "a", "b", "shortcut", "c", "y") if precisions(engine)[name] != "int8"
    ] == ["b"]
    first, *_, last = steps(engine)
    assert (first["lifted"], last["lifted"]) == ([], ["b"])
    assert first["drop"] > 0.2 >= last["drop"] and last["latency_ms"] > 0


def test_a_budget_that_is_met_lifts_nothing():
    assert [step["lifted"] for step in steps(build(max_accuracy_drop=1))] == [[]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_users_metric_decides(device):
    def metric(engine):
        return max(0.0, 0.9 - error(engine, HOSTILE, device))

    engine = build(HOSTILE, max_accuracy_drop=3, metric=metric, device=device)
    assert steps(engine)[-1]["lifted"] == ["b"]
    assert steps(engine)[-1]["drop"] == pytest.approx(100 * error(engine, HOSTILE, device), abs=0.01)


def test_half_precision_is_lifted_to_fp32():
    loose = error(build(precision="bf16"), residual())
    engine = build(precision="bf16", max_accuracy_drop=50 * loose, metric=lambda e: 1 - error(e, residual()))
    assert error(engine, residual()) <= loose / 2 + 1e-6
    assert {"bf16", "fp32"} <= set(precisions(engine).values())


def test_it_fails_if_nothing_is_inside():
    with pytest.raises(CheckError, match=r"(?s)No engine was within 0.2 points.*loosen layers_precision"):
        build(HOSTILE, max_accuracy_drop=0.2, layers_precision={"b": "int8"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_accuracy_drop": -1}, "cannot be -1"),
        ({"max_accuracy_drop": float("nan")}, "cannot be nan"),
        ({"max_accuracy_drop": 1, "calibration": None}, "needs sample data"),
        ({"metric": lambda engine: 1}, "without max_accuracy_drop"),
        ({"max_accuracy_drop": 1, "metric": lambda engine: 80.4}, "returned 80.4"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(OptionError, match=message):
        build(**options)


def drop(rows, shift, result="float[N,10]", tail="y = Identity(s)", classes=0):
    def model(offset):
        return load_model(
            parse(f"g (float[N,10] x) => ({result} y) {{ s = Add(x, b)  {tail} }}", b=np.float32(offset))
        )

    with Samples([np.float32(rows)], inputs_of(model(0))) as samples:
        return Agreement(model(0), samples, range(len(samples)), classes).drop(model(shift))


def test_agreement_weighs_a_changed_class_by_what_it_gives_up():
    rows, shift = np.log([[0.5, 0.42, *[0.01] * 8], [0.9, 0.02, *[0.01] * 8]]), np.eye(10)[1]
    assert drop(rows, shift, classes=10) == pytest.approx(100 * (0.5 - 0.42) / 2, rel=1e-4)
    assert drop(rows, 1, classes=10) == 0 < drop(rows, 1)  # Unlabelled, they might be an embedding.
    assert drop(rows, shift, tail="y = Softmax(s)") == pytest.approx(4, rel=1e-4)
    assert drop(rows, shift, "int64[N,1]", "y = ArgMax<axis=1>(s)") == 50
    assert drop(rows, np.nan) == 100


def test_agreement_of_embeddings_is_their_similarity():
    rows = noise(5, 10)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert drop(rows, np.eye(10)[0] / 10) == pytest.approx(0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("result", "tail", "points"),
    [("float[N,1]", "y = GatherElements<axis=1>(x, i)", 0.05), ("int64[N,1]", "y = Identity(i)", 100)],
)
def test_picks_are_followed_where_they_select_and_judged_where_they_are_the_answer(result, tail, points):
    rows = 1 + np.tile(np.arange(10), (5, 1)) / 1e4
    picking = f"k = Constant<value_ints=[1]>()  v, i = TopK(s, k)  {tail}"
    assert drop(rows, np.eye(10)[0] / 10, result, picking) == pytest.approx(points, rel=0.01)
