"""What a back end finds out about its kernels, before it is put together as a report."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.kernels import Operand
from camshaft.analysis.profiling.report import Kernel

HOST = "host"
"""The kind of a step that a GPU's plan leaves to ONNX Runtime."""

_PRECISIONS = {
    "float64": "fp64",
    "float32": "fp32",
    "tf32": "tf32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8",
    "int8": "int8",
    "uint8": "int8",
}


@dataclass(frozen=True)
class Findings:
    device: str
    kernels: Sequence[Kernel]
    microseconds: Sequence[float | None]
    """For each kernel."""
    weight_bytes: int
    arena_bytes: int | None = None
    ceilings: Ceilings | None = None
    latency_ms: float | None = None
    end_to_end_ms: float | None = None
    notes: tuple[str, ...] = ()


def precision_of(arithmetic: str | None, tensors: Sequence[Operand]) -> str | None:
    """The products' type, else that of the first tensor of real numbers, else that of the first."""
    dtypes = [*filter(None, [arithmetic]), *(tensor.dtype for tensor in tensors)]
    return next(
        (_PRECISIONS[dtype] for dtype in dtypes if dtype in _PRECISIONS), dtypes[0] if dtypes else None
    )


class Dataflow:
    """Links each kernel to those before it, by what it reads and writes. The engine's ports go by name."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.kernels: list[Kernel] = []
        self._inputs, self._outputs = inputs, outputs
        self._writers: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, kernel: Kernel, reads: Sequence[Hashable], writes: Sequence[Hashable]) -> None:
        linked = replace(
            kernel,
            sources=tuple(sorted({writer for place in reads for writer in self._writers[place]})),
            engine_inputs=tuple(name for name in self._inputs if name in reads),
            engine_outputs=tuple(name for name in self._outputs if name in writes),
        )
        for place in writes:
            self._writers[place].append(len(self.kernels))
        self.kernels.append(linked)
