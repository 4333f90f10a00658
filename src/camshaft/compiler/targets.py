"""The GPU architectures that plans can be built for."""

from dataclasses import dataclass

from camshaft.core.errors import OptionError, UnsupportedError


@dataclass(frozen=True)
class Target:
    capability: int
    shared_bytes: int
    """The most shared memory that one block may ask for."""
    multiprocessors: int
    """Of a typical card. It only ranks tactics before they are timed."""

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_fp8(self) -> bool:
        return self.capability >= 89

    @property
    def has_copy_engine(self) -> bool:
        return self.capability >= 90

    def require_fp8(self) -> None:
        if not self.has_fp8:
            able = ", ".join(name for name, target in TARGETS.items() if target.has_fp8)
            raise UnsupportedError(
                f"{self.name} GPUs have no FP8.", f"Use int8, or build for one of: {able}."
            )


TARGETS = {
    target.name: target
    for target in (
        Target(80, 163 * 1024, 108),
        Target(86, 99 * 1024, 82),
        Target(87, 163 * 1024, 16),
        Target(89, 99 * 1024, 128),
        Target(90, 227 * 1024, 132),
        Target(100, 227 * 1024, 148),
        Target(120, 99 * 1024, 170),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise OptionError(
            f"camshaft cannot build for the target {name!r}.", f"Use one of: {', '.join(TARGETS)}."
        )
    return TARGETS[name]
