"""A place to run an engine: one device, and the working memory for one run at a time."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from camshaft.core.errors import DeviceError, InputError
from camshaft.engine.contents import Contents
from camshaft.runtime import devices
from camshaft.runtime.binding import bind, host_array
from camshaft.runtime.cpu import CpuRunner
from camshaft.runtime.cuda import dlpack
from camshaft.runtime.cuda.runner import CudaRunner
from camshaft.runtime.runner import Runner


class Context:
    """Runs one engine on one device. Threads that share a context take turns."""

    def __init__(self, contents: Contents, device: str, emulator: Callable[[Contents], Runner]) -> None:
        self._contents = contents
        self._device = devices.canonical(device)
        self._lock = threading.Lock()
        self._runner: Runner | None
        if gpu := devices.find_gpu(self._device):
            self._runner = CudaRunner.for_engine(contents, gpu)
        else:
            self._runner = CpuRunner(contents) if self._device == devices.CPU else emulator(contents)

    @property
    def device(self) -> str:
        """`cuda:N`, `cpu` or `emulator`."""
        return self._device

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name, which are finished and belong to the caller.

        They are NumPy arrays, unless an input is on the GPU: then they are DLPack tensors there.
        """
        if not isinstance(inputs, Mapping):
            example = ", ".join(f"{info.name!r}: array" for info in self._contents.inputs)
            raise InputError(
                f"The inputs must be a dict by name, not {type(inputs).__name__}.", f"Pass {{{example}}}."
            )
        with self._lock:
            if self._runner is None:
                raise DeviceError("This context is closed.", "Open another with `engine.context()`.")
            tensors = {name: self._accept(name, value) for name, value in inputs.items()}
            return self._runner.run(tensors, *bind(self._contents, tensors))

    def close(self) -> None:
        """Free the context's memory now. Outputs that it has given stay valid."""
        with self._lock:
            runner, self._runner = self._runner, None
            if runner is not None:
                runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self, name: str, value: object) -> Any:
        index = dlpack.gpu_holding(value)
        if index is None:
            return host_array(name, value)
        if not isinstance(self._runner, CudaRunner) or self._runner.stream.gpu.index != index:
            raise InputError(
                f"Input {name!r} is on cuda:{index}, but the engine is running on {self._device}.",
                f"Move the tensor, or run with device='cuda:{index}'.",
            )
        return dlpack.borrow(name, value, self._runner.stream)
