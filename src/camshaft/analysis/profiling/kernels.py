"""What each of a plan's kernels does at given sizes, and how long it takes on a GPU."""

import contextlib
import functools
import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from camshaft.analysis.timing import Budget
from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.ir.primitives import Load
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.kernel import Access
from camshaft.compiler.work import Work, work_of
from camshaft.core.dtypes import Array
from camshaft.core.index import at_capacity
from camshaft.core.shapes import Sizes, concrete
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Plan
from camshaft.runtime.binding import bind
from camshaft.runtime.cuda.driver import Event, Gpu
from camshaft.runtime.cuda.machine import CudaMachine
from camshaft.runtime.cuda.runner import CudaRunner
from camshaft.runtime.schedule import Call, schedule

_RUNS_IN_A_ROUND = 4
"""The last is read. The others keep the GPU as busy, and so as hot, as it is in use."""


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class KernelFacts:
    launch: int
    name: str
    kind: str
    nodes: tuple[str, ...]
    tactic: str
    blocks: int
    inputs: tuple[Operand, ...]
    weights: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    work: Work
    reasons: tuple[str, ...]
    """Why what follows it is not fused into it."""


def describe_kernels(plan: Plan, sizes: Sizes) -> list[KernelFacts]:
    """In launch order. A size that depends on data is taken at its capacity."""
    return [_describe(plan, call, sizes) for call in schedule(plan, sizes)]


def _describe(plan: Plan, call: Call, sizes: Sizes) -> KernelFacts:
    launch, program = plan.launches[call.launch], plan.programs[call.program]
    kernel = definition_of(program).kernel

    def operand(tensor: Tensor) -> Operand:
        return Operand(str(tensor.dtype), concrete(map(at_capacity, tensor.shape), sizes))

    loads = [(kernel.slots[t.op.slot].access, operand(t)) for t in kernel.tensors if isinstance(t.op, Load)]
    return KernelFacts(
        launch=call.launch,
        name=program.name,
        kind=launch.kind,
        nodes=launch.nodes,
        tactic=launch.variant_at(sizes).tactic,
        blocks=call.blocks,
        inputs=tuple(loaded for access, loaded in loads if access is not Access.WEIGHT),
        weights=tuple(loaded for access, loaded in loads if access is Access.WEIGHT),
        outputs=tuple(operand(kernel.tensors[store.step]) for store in kernel.stores),
        work=work_of(kernel, sizes),
        reasons=launch.reasons,
    )


def time_kernels(
    contents: Contents, gpu: Gpu, inputs: Mapping[str, Array], budget: Budget
) -> dict[int, float]:
    """The median microseconds of each launch, by its number, in whole runs of the plan.

    Each kernel so meets the caches and clocks that it meets in use. Events between the kernels take time
    of their own, which is measured between two with nothing in between, and taken off.
    """
    profile, sizes = bind(contents, inputs)
    with (
        contextlib.closing(CudaRunner.for_engine(contents, gpu)) as runner,
        runner.loaded(inputs, profile, sizes) as machine,
        contextlib.ExitStack() as resources,
    ):
        timed = _TimedMachine(machine, resources)
        run = functools.partial(machine.sized.run, timed, machine.workspace.resident.hosts[profile], inputs)
        for seconds, least_runs in ((budget.warm_up_seconds, 1), (budget.seconds, budget.least_runs)):
            rounds: list[list[float]] = []
            deadline = time.perf_counter() + seconds
            while len(rounds) < least_runs or time.perf_counter() < deadline:
                for _ in range(_RUNS_IN_A_ROUND):
                    run()
                runner.stream.synchronize()
                rounds.append(timed.microseconds())
    launches = (call.launch for calls in machine.sized.segments for call in calls)
    return dict(zip(launches, np.median(rounds, axis=0).tolist(), strict=True))


class _TimedMachine:
    """Runs each segment as a graph with an event after every kernel, and two before the first."""

    def __init__(self, machine: CudaMachine, resources: contextlib.ExitStack) -> None:
        stream, segments = machine.workspace.stream, machine.sized.segments
        self.read, self.write = machine.read, machine.write
        self._stream = stream
        self._events = [
            [resources.enter_context(Event(stream.gpu)) for _ in range(len(calls) + 2)] for calls in segments
        ]

        def enqueue(calls: list[Call], events: list[Event]) -> None:
            for call, event in zip([None, None, *calls], events, strict=True):
                if call is not None:
                    machine.start(call)
                stream.mark(event)

        self._graphs = [
            resources.enter_context(stream.capture(functools.partial(enqueue, calls, events)))
            for calls, events in zip(segments, self._events, strict=True)
        ]

    def launch(self, segment: int) -> None:
        self._stream.replay(self._graphs[segment])

    def microseconds(self) -> list[float]:
        times = []
        for events in self._events:
            idle, *busy = (1e3 * end.milliseconds_since(start) for start, end in itertools.pairwise(events))
            times += [max(interval - idle, 0) for interval in busy]
        return times
