"""Streams samples through the FP32 model, and lets the methods compete for its ranges."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.core.machine import usable_cores
from camshaft.core.progress import stage
from camshaft.precision.calibration.methods import limit_by
from camshaft.precision.calibration.ranges import Ranges, smoothed
from camshaft.precision.calibration.smoothing import smoothing_factors
from camshaft.precision.calibration.statistics import Statistics
from camshaft.precision.layers import Layer
from camshaft.precision.modes import INT8, Precision
from camshaft.precision.placement import roundable
from camshaft.precision.probing import Backend, Run, showing
from camshaft.precision.samples import Samples

log = logging.getLogger(__name__)


def calibrate(
    model: ir.Model,
    layers: Collection[Layer],
    precision: Precision,
    samples: Samples,
    methods: Sequence[str],
    backend: Backend,
    distance: Callable[[Ranges], float],
) -> Ranges:
    """`distance` judges ranges on the samples that are held out, if there is a choice of methods."""
    axes = roundable(layers)
    numbers = samples.split()[0] if len(methods) > 1 else range(len(samples))
    with backend(showing(model, axes.keys() | {str(model.graph.outputs[0].name)})) as run:
        seen = _observe(run, samples, numbers, axes, {})
        smoothing = smoothing_factors(layers, seen) if precision is INT8 else {}
        if smoothing:
            log.info("The outlying channels of %d activations are smoothed into weights.", len(smoothing))
            evened = _observe(run, samples, numbers, dict.fromkeys(smoothing, -1), smoothing)
            seen |= {smoothed(name): found for name, found in evened.items()}

    # A tensor that a Conv and a MatMul both read has no one channel axis.
    sources = {str(layer.source.name) for layer in layers}
    sources -= {name for layer in layers if axes[name := str(layer.source.name)] != layer.channel_axis}
    means = {name: found.means for name, found in seen.items() if name in sources}
    common = Ranges({}, means, smoothing, samples=samples.count)
    candidates = [
        dataclasses.replace(
            common,
            limits={name: limit_by(method, found, precision) for name, found in seen.items()},
            method=method,
        )
        for method in methods
    ]
    if len(candidates) == 1:
        return candidates[0]
    errors = {}
    with stage("Comparing calibration methods", len(candidates)) as advance:
        for ranges in candidates:
            errors[ranges.method] = distance(ranges)
            advance(1)
    listed = ", ".join(
        f"{method} {error:.3g}" for method, error in sorted(errors.items(), key=lambda e: e[1])
    )
    log.info("Relative error on held-out samples, by calibration method: %s.", listed)
    return min(candidates, key=lambda ranges: errors[ranges.method])


def _observe(
    run: Run, samples: Samples, numbers: Sequence[int], axes: Mapping[str, int], divisors: Mapping[str, Array]
) -> dict[str, Statistics]:
    seen = {name: Statistics(axis) for name, axis in axes.items()}

    def add(name: str, values: Array) -> None:
        seen[name].add(values / divisors[name] if name in divisors else values)

    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        stage("Calibrating", len(numbers)) as advance,
    ):
        for number, feed in zip(numbers, samples.read(numbers), strict=True):
            tensors = feed | run(feed)
            list(pool.map(add, seen, [tensors[name] for name in seen]))
            if broken := next((name for name, found in seen.items() if not found.is_finite), None):
                first = number * (samples.batch or 1) + 1
                raise InputError(
                    f"Calibration sample {first} makes {broken!r} NaN or infinite in FP32.",
                    "Preprocess the samples exactly as for inference, or remove that one.",
                )
            advance(1)
    return {name: found for name, found in seen.items() if not found.is_empty}
