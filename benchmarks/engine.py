"""camshaft as a contender. Its processes never import PyTorch."""

import contextlib
import time

import camshaft
from benchmarks.contender import Contender
from benchmarks.rows import Row
from benchmarks.workspace import Workspace
from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.kernels import describe_kernels
from camshaft.core.dtypes import Array
from camshaft.engine.file import read_engine
from camshaft.runtime.binding import bind
from camshaft.runtime.cuda.driver import gpus
from camshaft.runtime.cuda.runner import CudaRunner
from camshaft.runtime.schedule import schedule
from zoo.catalogue import find


class TimedBuild:
    def __init__(self, row: Row, workspace: Workspace) -> None:
        shapes = find(row.model).shapes(row.batch)
        start = time.perf_counter()
        engine = camshaft.build(workspace.onnx(row.model), precision="fp16", shapes=shapes, device="cuda:0")
        engine.save(workspace.folder(row) / "model.engine")
        self._seconds = time.perf_counter() - start

    def seconds(self) -> float:
        return self._seconds


class BuiltEngine(Contender):
    def __init__(self, row: Row, workspace: Workspace) -> None:
        gpu = gpus()[0]
        self._entry = find(row.model)
        contents = read_engine(workspace.folder(row) / "model.engine")
        self._plan = next(plan for plan in contents.plans if plan.target == gpu.target)
        self._inputs = self._entry.example_inputs(row.batch)
        self._profile, self._sizes = bind(contents, self._inputs)
        self._runner = CudaRunner.for_engine(contents, gpu)
        self._outputs = self._runner.run(self._inputs, self._profile, self._sizes)
        self._graph = contextlib.ExitStack()
        replay = self._graph.enter_context(self._runner.replaying(self._inputs, self._profile, self._sizes))
        super().__init__(row, workspace, self._runner.stream, replay)

    def outputs(self) -> list[Array]:
        return [self._outputs[name] for name in self._entry.outputs]

    def launches(self) -> int:
        return len(schedule(self._plan, self._sizes))

    def arena_bytes(self) -> int:
        return self._plan.arena_bytes

    def peak_bytes(self) -> int:
        return self._fixed_bytes() + self._plan.arena_bytes + self._plan.counter_bytes

    def floor_milliseconds(self) -> float:
        ceilings, kernels = Ceilings.of(gpus()[0]), describe_kernels(self._plan, self._sizes)
        multiplying = sum(k.work.operations / ceilings.rate(k.work.arithmetic) for k in kernels)
        return 1e3 * max(multiplying, self._fixed_bytes() / ceilings.bytes_per_second)

    def _fixed_bytes(self) -> int:
        ports = sum(array.nbytes for array in (*self._inputs.values(), *self._outputs.values()))
        return int(ports) + sum(blob.size for blob in set(self._plan.weights))
