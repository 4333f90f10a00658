"""Walks a plan as the CUDA runtime does, with host memory for the GPU's."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.codegen.source import generate
from camshaft.compiler.emulator.interpreter import interpret
from camshaft.compiler.pipeline import CompileOptions, compile_for_emulator
from camshaft.core.dtypes import Array
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Buffer, Plan, Space
from camshaft.graph.packing import unpack
from camshaft.runtime.execution import SizedPlan
from camshaft.runtime.host import HostSessions
from camshaft.runtime.schedule import Call

_POISON = 0xFF
"""NaN in every float type, so that a read of dead or unwritten memory shows in the result."""


class EmulatedRunner:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._names = [info.name for info in contents.outputs]
        self._prepared: dict[int, tuple[Plan, HostSessions]] = {}

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        plan, host = self._prepare(profile)
        outputs = emulate(plan, inputs, sizes, host)
        return {name: outputs[name] for name in self._names}

    @contextlib.contextmanager
    def loaded(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> Iterator["EmulatedMachine"]:
        """Yield the machine, for a caller that makes the launches itself."""
        yield EmulatedMachine(SizedPlan(self._prepare(profile)[0], sizes), inputs)

    def close(self) -> None:
        self._prepared.clear()

    def _prepare(self, profile: int) -> tuple[Plan, HostSessions]:
        if profile not in self._prepared:
            plan = self._plan_for(profile)
            self._prepared[profile] = plan, HostSessions(plan, self._names)
        return self._prepared[profile]

    def _plan_for(self, profile: int) -> Plan:
        contents = self._contents
        if plan := next((plan for plan in contents.plans if plan.profile == profile), None):
            return plan
        model = unpack(contents.portable, contents.portable_weights)
        options = CompileOptions(allow_tf32=contents.precision == "tf32")
        return compile_for_emulator(model, contents.profiles[profile], profile, options)


def emulate(
    plan: Plan, inputs: Mapping[str, Array], sizes: Sizes, host: HostSessions | None = None
) -> dict[str, Array]:
    """The outputs that kernels write, and those that `host` was asked for."""
    sized = SizedPlan(plan, sizes)
    machine = EmulatedMachine(sized, inputs)
    shapes, from_host = sized.run(machine, host or HostSessions(plan, ()), inputs)
    return {
        port.name: memory[: math.prod(shape) * port.dtype.itemsize].view(port.dtype.numpy).reshape(shape)
        for port, shape, memory in zip(plan.outputs, shapes, machine.outputs, strict=True)
    } | from_host


class EmulatedMachine:
    """Poisons each buffer in the arena after its last use, before anything else is written."""

    def __init__(self, sized: SizedPlan, inputs: Mapping[str, Array]) -> None:
        plan = self._plan = sized.plan
        self.sized = sized
        self.outputs = [np.full(nbytes, _POISON, np.uint8) for nbytes in sized.output_bytes]
        self._arena = np.full(plan.arena_bytes, _POISON, np.uint8)
        self._counters = np.zeros(plan.counter_bytes, np.uint8)
        self._memory = [self._memory_of(buffer, inputs) for buffer in plan.buffers]
        self._uses_left = Counter(
            number for calls in sized.segments for call in calls for number in call.buffers
        )
        self._uses_left.update(t.buffer for step in plan.host_steps for t in step.downloads + step.uploads)
        self._tallies = {tally.buffer for tally in plan.tallies}
        self._dead: list[int] = []

    def launch(self, segment: int) -> None:
        for call in self.sized.segments[segment]:
            self.start(call)
        for step in self._plan.host_steps[segment : segment + 1]:
            for transfer in step.downloads:
                self._used(transfer.buffer)

    def start(self, call: Call) -> None:
        self._poison_dead()
        source = generate(definition_of(self._plan.programs[call.program]))
        interpret(source, call.blocks, [self._memory[number] for number in call.buffers], call.symbols)
        for number in call.buffers:
            self._used(number)

    def read(self, buffer: int, nbytes: int) -> Array:
        return self._memory[buffer][:nbytes].copy()

    def write(self, buffer: int, array: Array) -> None:
        self._poison_dead()
        self._memory[buffer][: array.nbytes] = _bytes_of(array)
        self._used(buffer)

    def _used(self, buffer: int) -> None:
        self._uses_left[buffer] -= 1
        is_dead = self._uses_left[buffer] == 0 and buffer not in self._tallies
        if is_dead and self._plan.buffers[buffer].space is Space.ARENA:
            self._dead.append(buffer)

    def _poison_dead(self) -> None:
        while self._dead:
            self._memory[self._dead.pop()].fill(_POISON)

    def _memory_of(self, buffer: Buffer, inputs: Mapping[str, Array]) -> Array:
        match buffer.space:
            case Space.INPUT:
                port = self._plan.inputs[buffer.place]
                return _bytes_of(np.asarray(inputs[port.name], port.dtype.numpy))
            case Space.OUTPUT:
                return self.outputs[buffer.place]
            case Space.WEIGHT:
                return np.frombuffer(self._plan.weights[buffer.place].read(), np.uint8)
        space = self._arena if buffer.space is Space.ARENA else self._counters
        return space[buffer.place : buffer.place + buffer.nbytes]


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
