"""What calibration finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from camshaft.core.dtypes import Array


@dataclass(frozen=True)
class Ranges:
    """Everything is by the name of a tensor."""

    limits: Mapping[str, float] = field(default_factory=dict)
    """The magnitude that the largest 8-bit value stands for."""
    means: Mapping[str, Array] = field(default_factory=dict)
    """Of each channel."""
    smoothing: Mapping[str, Array] = field(default_factory=dict)
    """What each channel is divided by before it is rounded, and its weights multiplied by."""
    method: str = ""
    samples: int = 0

    def covers(self, name: str) -> bool:
        return self._key(name) in self.limits

    def limit(self, name: str) -> float:
        return self.limits[self._key(name)]

    def _key(self, name: str) -> str:
        return smoothed(name) if name in self.smoothing else name


def smoothed(name: str) -> str:
    """The name under which a tensor's range after smoothing is kept."""
    return f"{name}_smoothed"
