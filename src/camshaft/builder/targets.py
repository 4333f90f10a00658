"""Which GPU architectures a build is for, and which cards can tune and check them."""

import logging
from collections.abc import Mapping, Sequence

from camshaft.compiler.targets import TARGETS, find_target
from camshaft.core.errors import OptionError
from camshaft.runtime.cuda import driver
from camshaft.runtime.devices import EMULATOR, canonical, find_gpu

log = logging.getLogger(__name__)

Targets = Mapping[str, driver.Gpu | None]
"""Each target, with a GPU of that architecture if the build may use one."""


def choose_targets(targets: Sequence[str] | None, device: str | None) -> Targets:
    gpus = _usable_gpus(device)
    if targets:
        names = [find_target(name).name for name in ([targets] if isinstance(targets, str) else targets)]
    elif device is not None:
        names = [find_target(gpu.target).name for gpu in gpus]
    else:
        names = [gpu.target for gpu in gpus if gpu.target in TARGETS]
        if not names:
            reason = (
                f"camshaft cannot build for {gpus[0].name} ({gpus[0].target})" if gpus else "No GPU was found"
            )
            log.warning(
                "%s, so the engine will run on the CPU only; add --target to build for a GPU.", reason
            )
    return {name: next((gpu for gpu in gpus if gpu.target == name), None) for name in names}


def _usable_gpus(device: str | None) -> list[driver.Gpu]:
    if device is None:
        return driver.gpus()
    if canonical(device) == EMULATOR:
        raise OptionError(
            "A build cannot be tuned or checked on the emulator.",
            "Build on cuda or cpu, then run the engine on the emulator.",
        )
    gpu = find_gpu(device)
    return [] if gpu is None else [gpu]
