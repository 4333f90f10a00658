"""Turns portable graphs into engine contents, under one build's profiles, targets and options."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from camshaft.builder.options import BuildOptions
from camshaft.builder.targets import Targets
from camshaft.compiler.tuning.allowance import Allowance
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Plan
from camshaft.graph.packing import pack
from camshaft.graph.signature import outputs_of
from camshaft.precision.for_cpu import respelt_for_cpu
from camshaft.precision.modes import find_precision
from camshaft.runtime.cuda.driver import Gpu

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workshop:
    blank: Contents
    """The engine without a graph or plans."""
    targets: Targets
    options: BuildOptions
    allowance: Allowance

    @property
    def gpu(self) -> Gpu | None:
        """One that the build may use."""
        return next(filter(None, self.targets.values()), None)

    def make(self, portable: ir.Model, targets: Targets) -> Contents:
        return dataclasses.replace(self.holding(portable), plans=tuple(self.compile(portable, targets)))

    def holding(self, portable: ir.Model) -> Contents:
        (message, weights), for_cpu = pack(portable), respelt_for_cpu(portable)
        declared = {info.name: info for info in self.blank.outputs}
        return dataclasses.replace(
            self.blank,
            outputs=tuple(declared.get(info.name, info) for info in outputs_of(portable)),
            portable=message,
            portable_weights=weights,
            cpu_graph=None if for_cpu is None else pack(for_cpu)[0],
        )

    def compile(self, portable: ir.Model, targets: Targets) -> Iterator[Plan]:
        if not targets:
            return
        # The compiler is slow to import.
        from camshaft.compiler.pipeline import CompileOptions, compile_model

        options, profiles = self.options, self.blank.profiles
        settings = CompileOptions(
            allow_tf32=find_precision(options.precision).allows_tf32,
            workspace_bytes=options.workspace_bytes,
            timing_cache=options.cache_path("timing"),
            strict=options.strict,
            allowance=self.allowance,
        )
        for target, gpu in targets.items():
            for number, profile in enumerate(profiles):
                with timed(f"Compiled {f'profile {number} ' if len(profiles) > 1 else ''}for {target}"):
                    plan = compile_model(
                        portable, profile, profile_index=number, target=target, options=settings, gpu=gpu
                    )
                yield plan


@contextlib.contextmanager
def timed(done: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    log.info("%s in %.1f s.", done, time.perf_counter() - started)
