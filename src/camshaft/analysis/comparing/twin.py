"""Shows what an engine picked, so that the reference can follow it past a close call."""

import contextlib
from collections.abc import Mapping

import onnx_ir as ir

from camshaft.analysis.comparing.capture import open_runner
from camshaft.builder.options import BuildOptions
from camshaft.builder.workshop import Workshop
from camshaft.compiler.tuning.allowance import Allowance
from camshaft.core.dtypes import Array
from camshaft.core.shapes import Sizes
from camshaft.engine.contents import Contents
from camshaft.runtime.devices import find_gpu


class Twin:
    """A `Runner` of the engine's graph with its picks as outputs. It is built unless they were stored."""

    def __init__(self, model: ir.Model, engine: Contents, device: str, known: Mapping[str, Array]) -> None:
        self._model, self._engine, self._device, self._known = model, engine, device, known

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        wanted = [str(value.name) for value in self._model.graph.outputs]
        if all(name in self._known for name in wanted):
            return {name: self._known[name] for name in wanted}
        gpu = find_gpu(self._device)
        targets = {gpu.target: gpu} if gpu else {}
        workshop = Workshop(self._engine, targets, BuildOptions(self._engine.precision), Allowance(0))
        with contextlib.closing(open_runner(workshop.make(self._model, targets), self._device)) as runner:
            return runner.run(inputs, profile, sizes)

    def close(self) -> None:
        """Each run releases what it took."""
