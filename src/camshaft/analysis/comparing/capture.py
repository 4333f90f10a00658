"""Runs an engine's real plan one launch at a time, and copies out each value that it stores.

Making those values outputs instead would change the fusion, and with it the kernels under suspicion.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from camshaft.builder.check.cases import Case
from camshaft.compiler.emulator import EmulatedRunner
from camshaft.core.dtypes import Array
from camshaft.core.errors import DeviceError
from camshaft.core.index import evaluate, variables
from camshaft.core.phrases import first_few
from camshaft.core.progress import stage
from camshaft.core.shapes import Sizes, concrete
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Plan, Space, StoredValue
from camshaft.runtime.cpu import CpuRunner
from camshaft.runtime.cuda.runner import CudaRunner
from camshaft.runtime.devices import CPU, find_gpu
from camshaft.runtime.execution import Machine, SizedPlan
from camshaft.runtime.host import HostSessions
from camshaft.runtime.schedule import Call

AnyRunner = CudaRunner | EmulatedRunner | CpuRunner


@dataclass(frozen=True)
class Capture:
    outputs: dict[str, Array]
    stored: dict[str, Array]
    """In launch order, with the outputs that kernels write."""
    launches: dict[str, int]
    """For each of those, the launch that completed it."""
    plan: Plan | None
    """None on the CPU, which has no kernels and shows only outputs."""


class SteppedMachine(Machine, Protocol):
    @property
    def sized(self) -> SizedPlan: ...

    def start(self, call: Call) -> None: ...


def open_runner(contents: Contents, device: str) -> AnyRunner:
    if gpu := find_gpu(device):
        return CudaRunner.for_engine(contents, gpu)
    return CpuRunner(contents) if device == CPU else EmulatedRunner(contents)


def capture(contents: Contents, runner: AnyRunner, case: Case) -> Capture:
    if isinstance(runner, CpuRunner):
        return Capture(runner.run(case.inputs, case.profile, case.sizes), {}, {}, None)
    with runner.loaded(case.inputs, case.profile, case.sizes) as machine:
        return record(machine, case.inputs, [info.name for info in contents.outputs])


def record(machine: SteppedMachine, inputs: Mapping[str, Array], output_names: list[str]) -> Capture:
    sized, plan = machine.sized, machine.sized.plan
    with stage("Running the kernels one by one", sum(map(len, sized.segments))) as advance:
        recorder = _Recorder(machine, advance)
        shapes, outputs = sized.run(recorder, HostSessions(plan, output_names), inputs)
    stored, launches = recorder.stored, {value.port.name: value.launch for value in plan.values}
    for number, buffer in enumerate(plan.buffers):
        if buffer.space is not Space.OUTPUT:
            continue
        port, shape = plan.outputs[buffer.place], shapes[buffer.place]
        outputs[port.name] = _read(machine, number, math.prod(shape), port.dtype.numpy).reshape(shape)
        users = [at for at, launch in enumerate(plan.launches) if number in launch.buffers]
        if users and port.name not in stored:  # Its size depends on the data.
            stored[port.name], launches[port.name] = outputs[port.name], users[-1]
    in_order = {name: stored[name] for name in sorted(stored, key=launches.__getitem__)}
    return Capture({name: outputs[name] for name in output_names}, in_order, launches, plan)


class _Recorder:
    """A `Machine` that reads each value before the next launch can reuse its memory."""

    def __init__(self, machine: SteppedMachine, advance: Callable[[int], None]) -> None:
        self._machine, self._advance = machine, advance
        self.read, self.write = machine.read, machine.write
        self.stored: dict[str, Array] = {}
        self._waiting = deque(sorted(machine.sized.plan.values, key=lambda value: value.launch))

    def launch(self, segment: int) -> None:
        plan = self._machine.sized.plan
        for call in self._machine.sized.segments[segment]:
            self._collect(before=call.launch)  # What launches with no blocks have completed.
            try:
                self._machine.start(call)
                self._collect(before=call.launch + 1)
            except DeviceError as error:
                nodes = first_few(map(repr, plan.launches[call.launch].nodes))
                raise DeviceError(
                    f"The run stopped at kernel {call.launch}, for {nodes}. {error.cause}", error.remedy
                ) from error
            self._advance(1)
        self._collect(before=[*(step.before for step in plan.host_steps), len(plan.launches)][segment])

    def _collect(self, before: int) -> None:
        while self._waiting and self._waiting[0].launch < before:
            value = self._waiting.popleft()
            places = _places(value, self._machine.sized.sizes)
            count = int(places.max(initial=-1)) + 1
            memory = _read(self._machine, value.buffer, count, value.port.dtype.numpy)
            self.stored[value.port.name] = np.asarray(memory[places], order="C")


def _places(value: StoredValue, sizes: Sizes) -> Array:
    """Where each element lies in the value's buffer."""
    shape = concrete(value.port.shape, sizes)
    axes = {f"i{axis}": grid for axis, grid in enumerate(np.indices(shape, sparse=True))}
    coordinates = {name: axes[name.name] for name in variables(value.element) if name not in sizes}
    return np.broadcast_to(evaluate(value.element, {**sizes, **coordinates}), shape)


def _read(machine: Machine, buffer: int, count: int, dtype: np.dtype[np.generic]) -> Array:
    return machine.read(buffer, count * dtype.itemsize).view(dtype) if count else np.empty(0, dtype)
