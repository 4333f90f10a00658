import pytest

from camshaft import Engine
from camshaft.analysis.benchmark import benchmark, random_inputs
from camshaft.analysis.timing import Budget, Latency
from camshaft.core.errors import InputError
from camshaft.core.index import Symbol
from tests.runtime.engines import profile_of, scale_and_add


def shapes_of(inputs):
    return [array.shape for array in inputs.values()]


def test_inputs_are_random_and_follow_the_shapes_given():
    inputs = random_inputs(scale_and_add(), {})
    assert shapes_of(inputs) == [(8, 4), (8, 4)]
    assert len(set(inputs["x"].flat)) == 32
    assert shapes_of(random_inputs(scale_and_add(), {"bias": (3, 4)})) == [(3, 4), (3, 4)]


def test_inputs_are_completed_from_the_profile_that_fits():
    contents = scale_and_add(
        profiles=(profile_of(Symbol("batch", 1, 2), 1), profile_of(Symbol("b", 5, 9), 5))
    )
    assert shapes_of(random_inputs(contents, {"x": (7, 4)})) == [(7, 4), (7, 4)]


@pytest.mark.parametrize(
    ("shapes", "message"), [({"z": (1, 4)}, "no input 'z'"), ({"x": (10**15, 4)}, "0 to 100")]
)
def test_wrong_shapes_are_refused_before_anything_is_allocated(shapes, message):
    with pytest.raises(InputError, match=message):
        random_inputs(scale_and_add(), shapes)


def test_percentiles():
    latency = Latency.of([float(n) for n in range(101)])
    assert latency == Latency(101, min=0, mean=50, median=50, p90=90, p95=95, p99=99, max=100)


def test_device_time_is_one_replay_without_the_copies(cuda):
    contents = scale_and_add()
    with Engine(contents).context() as context:
        report = benchmark(contents, context, random_inputs(contents, {}), Budget(0, 0, least_runs=5))
    two_kernels = 0.5
    assert set(report["device_time"]["latency_ms"].values()) == {two_kernels}
    assert report["device_time"]["images_per_second"] == 8 * 1000 / two_kernels
    assert report["device_time"]["runs"] == report["end_to_end"]["runs"] == 5
    assert cuda.count("stream") == cuda.count("graph") == cuda.count("event") == 0
