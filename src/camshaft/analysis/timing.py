"""How fast an engine runs: its kernels alone, and from the caller's arrays to the caller's arrays."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.engine.contents import Contents
from camshaft.runtime.binding import bind
from camshaft.runtime.context import Context
from camshaft.runtime.cuda.driver import Gpu, Stream
from camshaft.runtime.cuda.resident import plans_for
from camshaft.runtime.cuda.runner import CudaRunner


@dataclass(frozen=True)
class Budget:
    """How long to measure for."""

    seconds: float = 3.0
    warm_up_seconds: float = 0.2
    least_runs: int = 10


@dataclass(frozen=True)
class Latency:
    """The distribution of one run's time, in milliseconds."""

    runs: int
    min: float
    mean: float
    median: float
    p90: float
    p95: float
    p99: float
    max: float

    @classmethod
    def of(cls, milliseconds: list[float]) -> "Latency":
        low, median, p90, p95, p99, high = np.percentile(milliseconds, [0, 50, 90, 95, 99, 100]).tolist()
        return cls(len(milliseconds), low, float(np.mean(milliseconds)), median, p90, p95, p99, high)


def device_latency(
    contents: Contents, gpu: Gpu, inputs: Mapping[str, Array], budget: Budget
) -> Latency | None:
    """The GPU's time for the engine's CUDA graph, with the inputs already there.

    None if nodes are left to the CPU, as there is then no one graph.
    """
    profile, sizes = bind(contents, inputs)
    if plans_for(contents, gpu)[profile].host_steps:
        return None
    with (
        contextlib.closing(CudaRunner.for_engine(contents, gpu)) as runner,
        runner.replaying(inputs, profile, sizes) as replay,
    ):
        return replay_latency(runner.stream, replay, budget)


def replay_latency(stream: Stream, replay: Callable[[], None], budget: Budget) -> Latency:
    """The GPU's time for what `replay` puts on `stream`."""

    def measure() -> float:
        replay()  # Keeps the GPU busy while the timed one is queued, so the host's time is left out.
        return stream.milliseconds(replay)

    return _sample(measure, budget)


def end_to_end_latency(context: Context, inputs: Mapping[str, Array], budget: Budget) -> Latency:
    """The wall time of `context.run`, which includes validation and the copies both ways."""

    def measure() -> float:
        start = time.perf_counter()
        context.run(inputs)
        return (time.perf_counter() - start) * 1e3

    return _sample(measure, budget)


def _sample(measure: Callable[[], float], budget: Budget) -> Latency:
    # A context allocates in its first run and captures its graph in the second.
    _repeat(measure, budget.warm_up_seconds, least_runs=2)
    return Latency.of(_repeat(measure, budget.seconds, budget.least_runs))


def _repeat(measure: Callable[[], float], seconds: float, least_runs: int) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < least_runs or time.perf_counter() < deadline:
        samples.append(measure())
    return samples
