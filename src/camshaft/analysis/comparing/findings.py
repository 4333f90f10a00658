"""What a comparison finds. `--json` prints these records as they are."""

import enum
from dataclasses import dataclass

from camshaft.builder.check.comparison import Verdict


class Status(enum.StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Judgement:
    status: Status
    error: float | None
    tolerance: float
    reason: str | None = None
    """The rest of a sentence that begins with the tensor's name."""

    @classmethod
    def of(cls, verdict: Verdict, distance: float | None, tolerance: float) -> "Judgement":
        """A verdict has an error only if it is favourable, and `distance` stands in otherwise."""
        if verdict.fault:
            return cls(Status.WRONG, distance, tolerance, verdict.fault)
        if verdict.doubt:
            return cls(Status.UNDECIDED, distance, tolerance, verdict.doubt)
        return cls(Status.RIGHT, verdict.error, tolerance)


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    kernel: int | None
    error: float | None
    """Against the reference's, with all that has built up since the inputs. None if it has no such tensor."""
    own: Judgement | None
    """Against what its kernel should have made of the operands that it really had."""
    nans: int
    infinities: int
    is_invalid: bool
    """Whether it has NaN or infinity where the reference has none."""


@dataclass(frozen=True)
class Kernel:
    index: int
    name: str
    kind: str
    tactic: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Blame:
    kernel: int
    tensor: str
    reason: str
    or_kernels: tuple[int, ...]
    """Earlier ones that it cannot be told from, because what they pass it is no value of the model."""


@dataclass(frozen=True)
class Overlap:
    """The engine's boxes, paired one to one with the reference's."""

    source: str
    """An output's name, or `detections` for what the engine's task decodes from images."""
    matched: int
    missing: int
    extra: int
    mean_iou: float | None
    least_iou: float | None


@dataclass(frozen=True)
class Findings:
    passed: bool
    device: str
    precision: str
    inputs: str
    """`given` or `generated`."""
    shapes: dict[str, tuple[int, ...]]
    outputs: dict[str, Judgement]
    boxes: tuple[Overlap, ...]
    first_wrong_kernel: Blame | None
    first_invalid_tensor: str | None
    first_drifted_tensor: str | None
    """The first whose `error` passes the outputs' tolerance. That alone is no fault."""
    kernels: tuple[Kernel, ...]
    tensors: tuple[Tensor, ...]
    batch: int = 0
    """Which batch all this is about: the worst. The boxes are those of every batch."""
    batches: int = 1
