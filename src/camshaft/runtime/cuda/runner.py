"""Runs an engine's plans on one GPU, with a stream and an arena of its own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from camshaft.core.dtypes import Array
from camshaft.core.index import Var
from camshaft.core.shapes import Sizes, concrete
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Buffer, Plan, Port, Space
from camshaft.runtime.cuda.dlpack import DeviceTensor, OutputTensor
from camshaft.runtime.cuda.driver import Gpu
from camshaft.runtime.cuda.graphs import GraphCache
from camshaft.runtime.cuda.pool import Pool
from camshaft.runtime.cuda.resident import Resident
from camshaft.runtime.cuda.transfers import PortBuffer, capacity_for, nbytes_of
from camshaft.runtime.schedule import Call, schedule
from camshaft.runtime.sharing import shared

Inputs = Mapping[str, Array | DeviceTensor]
Addresses = tuple[int, ...]
SizesKey = frozenset[tuple[Var, int]]

_MOST_SCHEDULES = 256


@dataclass(frozen=True)
class _SizedPlan:
    """A plan with its expressions evaluated."""

    plan: Plan
    sizes: SizesKey
    calls: list[Call]
    outputs: list[tuple[Port, tuple[int, ...]]]


def _evaluate(plans: Mapping[int, Plan], profile: int, key: SizesKey) -> _SizedPlan:
    plan, sizes = plans[profile], dict(key)
    return _SizedPlan(plan, key, schedule(plan, sizes), [(p, concrete(p.shape, sizes)) for p in plan.outputs])


class CudaRunner:
    def __init__(self, resident: Resident, gpu: Gpu) -> None:
        self._resident = resident
        plans = resident.plans.values()
        self.stream = gpu.stream()
        self._arena = gpu.allocate(max(plan.arena_bytes for plan in plans))
        self._counters = gpu.allocate(max(plan.counter_bytes for plan in plans))
        self.stream.fill(self._counters.address, 0, self._counters.nbytes)
        self._inputs = {port.name: PortBuffer(self.stream) for port in resident.plans[0].inputs}
        self._outputs = {port.name: PortBuffer(self.stream) for port in resident.plans[0].outputs}
        self._pool = Pool(self.stream)
        self._graphs = GraphCache(self.stream)
        self._sized = functools.lru_cache(_MOST_SCHEDULES)(functools.partial(_evaluate, resident.plans))

    @classmethod
    def for_engine(cls, contents: Contents, gpu: Gpu) -> CudaRunner:
        """A runner that shares the engine's weights and kernels with its others on `gpu`."""
        return cls(shared(contents, f"cuda:{gpu.index}", lambda: Resident(contents, gpu)), gpu)

    def run(self, inputs: Inputs, profile: int, sizes: Sizes) -> dict[str, Any]:
        """The finished outputs: on the GPU if any input is, else NumPy arrays."""
        sized = self._sized(profile, frozenset(sizes.items()))
        with self._drained():
            sources = self._send(sized, inputs)
            if any(isinstance(tensor, DeviceTensor) for tensor in inputs.values()):
                tensors = [self._new_tensor(port, shape) for port, shape in sized.outputs]
                self._execute(sized, sources, tuple(tensor.address for tensor in tensors))
                return {port.name: tensor for port, tensor in zip(sized.plan.outputs, tensors, strict=True)}
            self._execute(sized, sources, self._reserve(sized))
            return {port.name: self._outputs[port.name].fetch(port, shape) for port, shape in sized.outputs}

    @contextlib.contextmanager
    def replaying(self, inputs: Inputs, profile: int, sizes: Sizes) -> Iterator[Callable[[], None]]:
        """Put `inputs` on the GPU, and yield a function that enqueues the kernels alone, as a graph."""
        sized = self._sized(profile, frozenset(sizes.items()))
        with self._drained():
            enqueue = functools.partial(self._enqueue, sized, self._send(sized, inputs), self._reserve(sized))
            with self.stream.capture(enqueue) as graph:
                yield functools.partial(self.stream.replay, graph)

    def close(self) -> None:
        self._graphs.close()
        self._pool.close()
        for buffer in (*self._inputs.values(), *self._outputs.values()):
            buffer.close()
        for resource in (self._arena, self._counters, self.stream):
            resource.close()

    @contextlib.contextmanager
    def _drained(self) -> Iterator[None]:
        """Even after Ctrl-C, no kernel may outlive the tensors that it was given."""
        try:
            yield
        finally:
            self.stream.synchronize()

    def _send(self, sized: _SizedPlan, inputs: Inputs) -> Addresses:
        return tuple(self._inputs[port.name].send(port, inputs[port.name]) for port in sized.plan.inputs)

    def _reserve(self, sized: _SizedPlan) -> Addresses:
        return tuple(self._outputs[p.name].reserve(p, nbytes_of(p, shape)) for p, shape in sized.outputs)

    def _new_tensor(self, port: Port, shape: tuple[int, ...]) -> OutputTensor:
        lease = self._pool.lease(port.name, capacity_for(port, nbytes_of(port, shape)))
        return OutputTensor(lease, shape, port.dtype)

    def _execute(self, sized: _SizedPlan, inputs: Addresses, outputs: Addresses) -> None:
        if sized.calls:
            key = (sized.plan.profile, sized.sizes, inputs, outputs)
            self._graphs.run(key, lambda: self._enqueue(sized, inputs, outputs))

    def _enqueue(self, sized: _SizedPlan, inputs: Addresses, outputs: Addresses) -> None:
        """The walk over a plan's launches."""
        plan = sized.plan
        functions = self._resident.functions[plan.profile]
        addresses = [self._address(plan, buffer, inputs, outputs) for buffer in plan.buffers]
        for call in sized.calls:
            pointers = [addresses[buffer] for buffer in call.buffers]
            self.stream.launch(functions[call.program], call.blocks, pointers, call.symbols)

    def _address(self, plan: Plan, buffer: Buffer, inputs: Addresses, outputs: Addresses) -> int:
        match buffer.space:
            case Space.INPUT:
                return inputs[buffer.place]
            case Space.OUTPUT:
                return outputs[buffer.place]
            case Space.WEIGHT:
                return self._resident.weights[plan.weights[buffer.place]]
            case Space.ARENA:
                return self._arena.address + buffer.place
            case Space.COUNTERS:
                return self._counters.address + buffer.place
