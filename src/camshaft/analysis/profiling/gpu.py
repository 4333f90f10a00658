"""Measures a plan on a GPU."""

import contextlib
import dataclasses
from collections.abc import Mapping

import nvtx

from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.findings import Findings
from camshaft.analysis.profiling.kernels import time_kernels
from camshaft.analysis.profiling.plans import plan_findings
from camshaft.analysis.timing import Budget, device_latency, end_to_end_latency
from camshaft.core.dtypes import Array
from camshaft.core.phrases import first_few
from camshaft.engine.contents import Contents
from camshaft.runtime.binding import bind
from camshaft.runtime.context import Context
from camshaft.runtime.cuda.driver import Gpu
from camshaft.runtime.cuda.machine import CudaMachine
from camshaft.runtime.cuda.resident import plans_for
from camshaft.runtime.cuda.runner import CudaRunner

_DOMAIN = "camshaft"


def gpu_findings(
    contents: Contents, context: Context, gpu: Gpu, inputs: Mapping[str, Array], budget: Budget
) -> Findings:
    profile, sizes = bind(contents, inputs)
    end_to_end = end_to_end_latency(context, inputs, budget)
    on_device = device_latency(contents, gpu, inputs, budget)
    microseconds = time_kernels(contents, gpu, inputs, budget)
    run_in_ranges(contents, gpu, inputs)
    return dataclasses.replace(
        plan_findings(contents, plans_for(contents, gpu)[profile], sizes, microseconds),
        device=gpu.name,
        ceilings=Ceilings.of(gpu),
        latency_ms=(on_device or end_to_end).median,
        end_to_end_ms=end_to_end.median,
    )


def run_in_ranges(contents: Contents, gpu: Gpu, inputs: Mapping[str, Array]) -> None:
    """One run for Nsight to watch: with no CUDA graph, so that each launch lies in an NVTX range."""
    profile, sizes = bind(contents, inputs)
    with (
        contextlib.closing(CudaRunner.for_engine(contents, gpu)) as runner,
        runner.loaded(inputs, profile, sizes) as machine,
        nvtx.annotate("run", domain=_DOMAIN),
    ):
        machine.sized.run(_RangedMachine(machine), machine.workspace.resident.hosts[profile], inputs)


class _RangedMachine:
    def __init__(self, machine: CudaMachine) -> None:
        self.read, self.write = machine.read, machine.write
        self._machine = machine

    def launch(self, segment: int) -> None:
        sized = self._machine.sized
        for call in sized.segments[segment]:
            launch = sized.plan.launches[call.launch]
            with nvtx.annotate(first_few(launch.nodes) or launch.kind, domain=_DOMAIN):
                self._machine.start(call)
