"""What an engine records of its precision, and of what that cost."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerInfo:
    name: str
    op: str
    precision: str
    """The type of the operands that it is computed from."""
    multiply_adds: int | None = None
    """At the first profile's optimal shape. They are counted in engines that have 8-bit tensors."""
    reason: str | None = None
    """Why it has more bits than the build asked for."""


def quantised_share(layers: Sequence[LayerInfo]) -> float:
    """Of the multiply-adds."""
    narrow = sum(layer.multiply_adds or 0 for layer in layers if layer.precision in ("int8", "fp8"))
    return narrow / (sum(layer.multiply_adds or 0 for layer in layers) or 1)


@dataclass(frozen=True)
class Calibration:
    source: str
    """`data`, `cache`, `foreign cache`, or `noise` for an engine that is only for measuring speed."""
    method: str | None
    samples: int | None


@dataclass(frozen=True)
class Step:
    lifted: tuple[str, ...]
    drop: float
    """In points, from the FP32 model."""
    latency_ms: float


@dataclass(frozen=True)
class Budget:
    max_drop: float
    measure: str
    device: str
    """Where the latencies were measured."""
    steps: tuple[Step, ...]
    """The last is the engine's."""


@dataclass(frozen=True)
class Accuracy:
    calibration: Calibration | None = None
    distance_from_fp32: float | None = None
    """The portable graph's relative error, on held-out samples."""
    budget: Budget | None = None

    @property
    def is_speed_only(self) -> bool:
        return self.calibration is not None and self.calibration.source == "noise"
