"""The stages of a build, in order."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

from camshaft.builder.check.checker import Checker
from camshaft.builder.check.tolerances import tolerance_for
from camshaft.builder.options import BuildOptions
from camshaft.builder.profiles import make_profiles
from camshaft.builder.targets import Targets, choose_targets
from camshaft.core.version import __version__
from camshaft.engine.contents import Contents, Provenance
from camshaft.engine.plan import Plan
from camshaft.engine.profile import Profile
from camshaft.graph.cleaning import clean
from camshaft.graph.loading import ModelSource, load_model, source_sha256
from camshaft.graph.packing import pack
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.precision.modes import find_precision
from camshaft.runtime.devices import CPU

log = logging.getLogger(__name__)


def build_engine(model: ModelSource, options: BuildOptions) -> Contents:
    """Nothing is written: an earlier engine is replaced only by saving what this returns."""
    precision = find_precision(options.precision)

    with _timed("Loaded and cleaned the model"):
        original = load_model(model)
        inputs, outputs = inputs_of(original), outputs_of(original)
        profiles = make_profiles(inputs, options.shapes)
        targets = choose_targets(options.targets, options.device)
        portable = clean(original)
        tolerance = tolerance_for(precision.name, portable)
        precision.apply(portable)
        message, weights = pack(portable)
        unchecked = dict.fromkeys((CPU, *targets), "the check was turned off")
        contents = Contents(
            precision=precision.name,
            inputs=inputs,
            outputs=outputs,
            profiles=profiles,
            portable=message,
            portable_weights=weights,
            plans=(),
            provenance=Provenance(
                _versions(targets), source_sha256(original), checks=(), unchecked=unchecked
            ),
            recipe=options.recipe,
            labels=None if options.labels is None else tuple(options.labels),
            network=options.network,
        )

    def compile_for(graph: ir.Model, chosen: Targets) -> tuple[Plan, ...]:
        return tuple(_compile(graph, profiles, chosen, options))

    # The reference goes first, so that a shape that the model cannot take fails before minutes of tuning.
    checker = None
    if options.check:
        with _timed("Ran the reference"):
            checker = Checker(original, contents, targets, options.check_inputs, tolerance, compile_for)

    contents = dataclasses.replace(contents, plans=compile_for(portable, targets))
    return contents if checker is None else dataclasses.replace(contents, provenance=checker.check(contents))


def _compile(
    model: ir.Model, profiles: tuple[Profile, ...], targets: Targets, options: BuildOptions
) -> Iterator[Plan]:
    # The compiler is slow to import.
    from camshaft.compiler.pipeline import CompileOptions, compile_model, find_blockers, report_blockers

    if not targets and (options.strict or not options.check):
        # Nothing is compiled. Lowering still finds the nodes with no GPU code, and baked-in sizes.
        for profile in profiles:
            blockers = find_blockers(model, profile)
            if options.strict:
                report_blockers(blockers, strict=True)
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


def _versions(targets: Targets) -> dict[str, str]:
    versions = {"camshaft": __version__, "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}
    return versions | ({"triton": importlib.metadata.version("triton")} if targets else {})


@contextlib.contextmanager
def _timed(done: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    log.info("%s in %.1f s.", done, time.perf_counter() - started)
