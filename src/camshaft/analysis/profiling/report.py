"""A profile, as data. Its JSON form is these classes, field for field."""

from dataclasses import dataclass
from typing import Literal

from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.kernels import Operand

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Timing:
    microseconds: float
    share: float
    """Of all the kernels' time."""
    operations_per_second: float | None
    bytes_per_second: float | None
    of_peak_operations: float | None
    of_peak_bytes: float | None


@dataclass(frozen=True)
class Kernel:
    """One launch on a GPU, one step on the host, or one of ONNX Runtime's kernels on the CPU."""

    name: str
    kind: str
    nodes: tuple[str, ...]
    precision: str | None = None
    """Of the operands that it multiplies. Without a product, of the tensors that it stores."""
    inputs: tuple[Operand, ...] = ()
    weights: tuple[Operand, ...] = ()
    outputs: tuple[Operand, ...] = ()
    operations: int = 0
    nbytes: int = 0
    arithmetic: str | None = None
    """Which of the ceilings bounds its operations."""
    tactic: str | None = None
    blocks: int | None = None
    reasons: tuple[str, ...] = ()
    """Why its result goes to memory, and so why what follows is not fused into it."""
    layer: str = ""
    """The node that it is best known by."""
    sources: tuple[int, ...] = ()
    """The kernels whose results it reads."""
    engine_inputs: tuple[str, ...] = ()
    engine_outputs: tuple[str, ...] = ()
    timing: Timing | None = None


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    fate: Literal["kernel", "host", "folded"]
    kernels: tuple[int, ...] = ()
    precision: str | None = None
    reason: str | None = None
    """Why it is folded, or else why it has more bits than the build asked for."""


@dataclass(frozen=True)
class Utilisation:
    busy: float | None
    """The share of a call from NumPy arrays to NumPy arrays in which the GPU runs kernels."""
    arithmetic: float
    bandwidth: float


@dataclass(frozen=True)
class Summary:
    latency_ms: float | None
    """The median of `bench`: the device's own time where it has one."""
    end_to_end_ms: float | None
    images_per_second: float | None
    kernel_ms: float | None
    utilisation: Utilisation | None
    weight_bytes: int
    arena_bytes: int | None


@dataclass(frozen=True)
class Report:
    format_version: int
    name: str
    device: str
    """A GPU's name, `CPU`, or the target of a plan that was listed and not run."""
    precision: str
    shapes: dict[str, tuple[int, ...]]
    batch: int
    summary: Summary
    ceilings: Ceilings | None
    notes: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    """In the order that they run."""
    nodes: tuple[Node, ...]
