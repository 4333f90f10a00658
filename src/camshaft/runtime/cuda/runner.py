"""Runs an engine's plans on one GPU, with a stream and an arena of its own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from camshaft.core.dtypes import Array, DType
from camshaft.core.errors import UnsupportedError
from camshaft.core.index import Var
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.engine.plan import Plan
from camshaft.runtime.cuda.dlpack import DeviceTensor, OutputTensor
from camshaft.runtime.cuda.driver import Gpu
from camshaft.runtime.cuda.machine import Addresses, CudaMachine, Workspace
from camshaft.runtime.cuda.pool import Pool
from camshaft.runtime.cuda.resident import Resident
from camshaft.runtime.cuda.transfers import PortBuffer, capacity_for
from camshaft.runtime.execution import SizedPlan
from camshaft.runtime.sharing import shared

Inputs = Mapping[str, Array | DeviceTensor]

_MOST_SCHEDULES = 256


def _evaluate(plans: Mapping[int, Plan], profile: int, sizes: frozenset[tuple[Var, int]]) -> SizedPlan:
    return SizedPlan(plans[profile], dict(sizes))


class CudaRunner:
    def __init__(self, resident: Resident, gpu: Gpu) -> None:
        self._resident = resident
        self._workspace = Workspace(resident, gpu)
        self.stream = self._workspace.stream
        # What is left to the host may differ between profiles, and with it their ports.
        plans = resident.plans.values()
        self._inputs = {port.name: PortBuffer(self.stream) for plan in plans for port in plan.inputs}
        self._outputs = {port.name: PortBuffer(self.stream) for plan in plans for port in plan.outputs}
        self._pool = Pool(self.stream)
        self._sized = functools.lru_cache(_MOST_SCHEDULES)(functools.partial(_evaluate, resident.plans))

    @classmethod
    def for_engine(cls, contents: Contents, gpu: Gpu) -> CudaRunner:
        """A runner that shares the engine's weights and kernels with its others on `gpu`."""
        return cls(shared(contents, f"cuda:{gpu.index}", lambda: Resident(contents, gpu)), gpu)

    def run(self, inputs: Inputs, profile: int, sizes: Sizes) -> dict[str, Any]:
        """The finished outputs: on the GPU if any input is, else NumPy arrays."""
        sized = self._sized(profile, frozenset(sizes.items()))
        on_gpu = any(isinstance(tensor, DeviceTensor) for tensor in inputs.values())
        with self.stream.gpu, self._drained():
            outputs = self._run_to_gpu(sized, inputs) if on_gpu else self._run_to_host(sized, inputs)
        return {name: outputs[name] for name in self._resident.outputs}

    @contextlib.contextmanager
    def replaying(self, inputs: Inputs, profile: int, sizes: Sizes) -> Iterator[Callable[[], None]]:
        """Put `inputs` on the GPU, and yield a function that enqueues the kernels alone, as a graph."""
        sized = self._sized(profile, frozenset(sizes.items()))
        if sized.plan.host_steps:
            raise UnsupportedError(
                "An engine that leaves nodes to the CPU is not one CUDA graph.", "Time it from end to end."
            )
        with (
            self.loaded(inputs, profile, sizes) as machine,
            self.stream.capture(functools.partial(machine.enqueue, 0)) as graph,
        ):
            yield functools.partial(self.stream.replay, graph)

    @contextlib.contextmanager
    def loaded(self, inputs: Inputs, profile: int, sizes: Sizes) -> Iterator[CudaMachine]:
        """Put `inputs` on the GPU, and yield the machine, for a caller that makes the launches itself."""
        sized = self._sized(profile, frozenset(sizes.items()))
        with self._drained():
            yield self._machine(sized, inputs, self._reserve(sized))

    def close(self) -> None:
        self._pool.close()
        for buffer in (*self._inputs.values(), *self._outputs.values()):
            buffer.close()
        self._workspace.close()

    @contextlib.contextmanager
    def _drained(self) -> Iterator[None]:
        """Even after Ctrl-C, no kernel may outlive the tensors that it was given."""
        try:
            yield
        finally:
            self.stream.synchronize()

    def _run_to_host(self, sized: SizedPlan, inputs: Inputs) -> dict[str, Any]:
        machine = self._machine(sized, inputs, self._reserve(sized))
        shapes, outputs = sized.run(machine, self._resident.hosts[sized.plan.profile], inputs)
        for port, shape in zip(sized.plan.outputs, shapes, strict=True):
            outputs[port.name] = self._outputs[port.name].fetch(port, shape)
        return outputs

    def _run_to_gpu(self, sized: SizedPlan, inputs: Inputs) -> dict[str, Any]:
        ports = sized.plan.outputs
        leases = [
            self._pool.lease(port.name, capacity_for(port, nbytes))
            for port, nbytes in zip(ports, sized.output_bytes, strict=True)
        ]
        machine = self._machine(sized, inputs, tuple(lease.block.memory.address for lease in leases))
        shapes, from_host = sized.run(machine, self._resident.hosts[sized.plan.profile], inputs)
        outputs = {name: self._moved_to_gpu(name, array) for name, array in from_host.items()}
        for port, lease, shape in zip(ports, leases, shapes, strict=True):
            outputs[port.name] = OutputTensor(lease, shape, port.dtype)
        return outputs

    def _moved_to_gpu(self, name: str, array: Array) -> Array | OutputTensor:
        return array if array.dtype == DType.STRING.numpy else OutputTensor.holding(array, name, self._pool)

    def _machine(self, sized: SizedPlan, inputs: Inputs, outputs: Addresses) -> CudaMachine:
        sources = tuple(self._inputs[port.name].send(port, inputs[port.name]) for port in sized.plan.inputs)
        return CudaMachine(self._workspace, sized, sources, outputs)

    def _reserve(self, sized: SizedPlan) -> Addresses:
        needs = zip(sized.plan.outputs, sized.output_bytes, strict=True)
        return tuple(self._outputs[port.name].reserve(port, nbytes) for port, nbytes in needs)
