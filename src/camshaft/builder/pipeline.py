"""The stages of a build, in order."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

from camshaft.builder.check.expectations import Expectations, expect
from camshaft.builder.check.tolerances import tolerance_for
from camshaft.builder.check.trial import Outcome, run_trials
from camshaft.builder.options import BuildOptions
from camshaft.builder.profiles import make_profiles
from camshaft.builder.targets import choose_targets
from camshaft.core.errors import UnsupportedError
from camshaft.core.version import __version__
from camshaft.engine.blob import Blob
from camshaft.engine.contents import Contents, Provenance
from camshaft.engine.plan import Plan
from camshaft.engine.profile import Profile
from camshaft.graph.cleaning import clean
from camshaft.graph.loading import ModelSource, load_model, serialise, source_sha256
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.precision.modes import find_precision
from camshaft.runtime.cpu import CpuRunner
from camshaft.runtime.cuda.driver import Gpu
from camshaft.runtime.cuda.runner import CudaRunner
from camshaft.runtime.devices import CPU

log = logging.getLogger(__name__)

Targets = Mapping[str, Gpu | None]


def build_engine(model: ModelSource, options: BuildOptions) -> Contents:
    """Nothing is written: an earlier engine is replaced only by saving what this returns."""
    precision = find_precision(options.precision)
    targets = choose_targets(options.targets, options.device)

    with _timed("Loaded and cleaned the model"):
        original = load_model(model)
        inputs, outputs = inputs_of(original), outputs_of(original)
        profiles = make_profiles(inputs, options.shapes)
        portable = clean(original)
        tolerance = tolerance_for(precision.name, portable)
        precision.apply(portable)
        contents = Contents(
            precision=precision.name,
            inputs=inputs,
            outputs=outputs,
            profiles=profiles,
            portable=Blob(serialise(portable)),
            plans=(),
            provenance=Provenance(_versions(targets), source_sha256(original), checks=(), unchecked={}),
            recipe=options.recipe,
            labels=None if options.labels is None else tuple(options.labels),
            network=options.network,
        )

    # The reference goes first, so that a shape that the model cannot take fails before minutes of tuning.
    expectations = None
    if options.check:
        with _timed("Ran the reference"):
            expectations = expect(
                original, contents, options.check_inputs, tolerance, on_gpu=any(targets.values())
            )
        if expectations.unloadable and not targets:
            raise UnsupportedError(
                f"The engine would run on the CPU only, where ONNX Runtime refuses the model: {expectations.unloadable}.",
                "Export the model with standard operators and FP32 tensors, or build for a GPU with --target.",
            )

    contents = dataclasses.replace(contents, plans=tuple(_compile(portable, profiles, targets, options)))
    return dataclasses.replace(contents, provenance=_check(contents, targets, expectations))


def _compile(
    model: ir.Model, profiles: tuple[Profile, ...], targets: Targets, options: BuildOptions
) -> Iterator[Plan]:
    if not targets:
        return
    from camshaft.compiler.pipeline import (
        CompileOptions,
        compile_model,
    )  # Triton is slow to import, and Linux only.

    settings = CompileOptions(
        allow_tf32=find_precision(options.precision).allows_tf32,
        workspace_bytes=options.workspace_bytes,
        timing_cache=None if options.timing_cache is None else Path(options.timing_cache),
        strict=options.strict,
    )
    for target, gpu in targets.items():
        for number, profile in enumerate(profiles):
            with _timed(f"Compiled {f'profile {number} ' if len(profiles) > 1 else ''}for {target}"):
                plan = compile_model(
                    model, profile, profile_index=number, target=target, options=settings, gpu=gpu
                )
            yield plan


def _check(contents: Contents, targets: Targets, expectations: Expectations | None) -> Provenance:
    """Check each plan that a GPU here can run, or else the CPU back end, and record the rest as unchecked."""
    if expectations is None:
        return dataclasses.replace(
            contents.provenance, unchecked=dict.fromkeys((CPU, *targets), "the check was off")
        )
    present: Targets = {target: gpu for target, gpu in targets.items() if gpu} or {CPU: None}
    outcomes = {backend: _check_on(contents, backend, gpu, expectations) for backend, gpu in present.items()}
    unchecked = {backend: outcome.gap for backend, outcome in outcomes.items() if outcome.gap}
    for backend, gap in unchecked.items():
        log.warning(
            "The engine is unchecked on %s: %s. Real data in --check-inputs may settle it.", backend, gap
        )
    if absent := [target for target in targets if target not in present]:
        unchecked |= dict.fromkeys(absent, "it was built without a GPU of that architecture")
        log.warning("The code for %s is unchecked, because the build used no such GPU.", ", ".join(absent))
    if CPU not in present:
        unchecked[CPU] = "the check ran on the GPU"
    checks = tuple(check for outcome in outcomes.values() for check in outcome.passed)
    return dataclasses.replace(contents.provenance, checks=checks, unchecked=unchecked)


def _check_on(contents: Contents, backend: str, gpu: Gpu | None, expectations: Expectations) -> Outcome:
    if not expectations.trials:
        return Outcome((), expectations.gap)
    started, device = time.perf_counter(), gpu.name if gpu else CPU
    with contextlib.closing(CudaRunner.for_engine(contents, gpu) if gpu else CpuRunner(contents)) as runner:
        outcome = run_trials(runner, expectations, backend, device, contents.precision)
    if outcome.passed:
        worst = max(outcome.passed, key=lambda check: check.error)
        log.info(
            "Checked on %s in %.1f s: relative error %.1e, tolerance %.0e.",
            device,
            time.perf_counter() - started,
            worst.error,
            worst.tolerance,
        )
    return outcome


def _versions(targets: Targets) -> dict[str, str]:
    versions = {"camshaft": __version__, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}
    return versions | ({"triton": importlib.metadata.version("triton")} if targets else {})


@contextlib.contextmanager
def _timed(done: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    log.info("%s in %.1f s.", done, time.perf_counter() - started)
