"""The report of `camshaft bench`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from camshaft.analysis.timing import Budget, Latency, device_latency, end_to_end_latency
from camshaft.builder.samples import generate_inputs
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.core.index import Symbol
from camshaft.engine.contents import Contents
from camshaft.engine.profile import Profile
from camshaft.runtime.binding import Shapes, bind_shapes, check_names, host_array
from camshaft.runtime.context import Context
from camshaft.runtime.devices import find_gpu


def random_inputs(contents: Contents, shapes: Shapes) -> dict[str, Array]:
    """Seeded random inputs. Zeros would flatter a GPU, which draws less power on them and clocks higher."""
    return generate_inputs(contents.inputs, chosen_shapes(contents, shapes))


def chosen_shapes(contents: Contents, shapes: Shapes) -> Shapes:
    """An input that `shapes` leaves out has its optimal shape, adjusted to agree with those given."""
    candidates = [_completed(profile, shapes) for profile in contents.profiles]
    check_names(contents, candidates[0])
    chosen = next((full for full in candidates if _is_accepted(contents, full)), candidates[0])
    bind_shapes(contents, chosen)  # Before any memory is spent on a mistyped shape.
    return chosen


def benchmark(
    contents: Contents, context: Context, inputs: Mapping[str, Array], budget: Budget
) -> dict[str, Any]:
    """Timings on the context's device, as JSON values. `device_time` needs a plan that is all on a GPU."""
    inputs = {name: host_array(name, array) for name, array in inputs.items()}
    gpu = find_gpu(context.device)
    end_to_end = end_to_end_latency(context, inputs, budget)
    on_device = device_latency(contents, gpu, inputs, budget) if gpu else None
    shapes = {info.name: list(inputs[info.name].shape) for info in contents.inputs}
    batch = next((shape[0] for shape in shapes.values() if shape), 1)
    return {
        "device": context.device,
        "gpu": gpu.name if gpu else None,
        "precision": contents.precision,
        "shapes": shapes,
        "batch": batch,
        "device_time": _summary(on_device, batch) if on_device else None,
        "end_to_end": _summary(end_to_end, batch),
    }


def quick_latency(contents: Contents, context: Context) -> float:
    """The median milliseconds at the optimal shape: the GPU's own if there is one. Closes `context`."""
    inputs, gpu = random_inputs(contents, {}), find_gpu(context.device)
    budget = Budget(seconds=0.2, warm_up_seconds=0.05, least_runs=3)
    with context:
        on_device = device_latency(contents, gpu, inputs, budget) if gpu else None
        return (on_device or end_to_end_latency(context, inputs, budget)).median


def _summary(latency: Latency, batch: int) -> dict[str, Any]:
    milliseconds = dataclasses.asdict(latency)
    return {
        "runs": milliseconds.pop("runs"),
        "latency_ms": milliseconds,
        "images_per_second": batch * 1e3 / latency.mean if latency.mean else None,
    }


def _completed(profile: Profile, shapes: Shapes) -> dict[str, tuple[int, ...]]:
    sizes = profile.optimal
    for name, shape in shapes.items():
        axes = zip(profile.shapes.get(name, ()), shape, strict=False)
        sizes.update({symbol: extent for symbol, extent in axes if isinstance(symbol, Symbol)})
    return {
        **shapes,
        **{name: shape for name, shape in profile.shapes_at(sizes).items() if name not in shapes},
    }


def _is_accepted(contents: Contents, shapes: Shapes) -> bool:
    try:
        bind_shapes(contents, shapes)
    except InputError:
        return False
    return True
