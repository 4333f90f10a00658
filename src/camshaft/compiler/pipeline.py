"""The compiler's stages, in order: lower, fuse and lay out, choose tactics, compile, assemble."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from camshaft.compiler.assembly import assemble
from camshaft.compiler.codegen.cubins import Compiler
from camshaft.compiler.codegen.programs import NOT_COMPILED
from camshaft.compiler.fusion.extraction import Partition, partition
from camshaft.compiler.lowering.model import Blocker, Lowered, lower_model
from camshaft.compiler.targets import Target, find_target
from camshaft.compiler.tuning.cache import TimingCache
from camshaft.compiler.tuning.tuner import Contest, contests_for, settle
from camshaft.core.errors import UnsupportedError
from camshaft.engine.plan import Plan
from camshaft.engine.profile import Profile
from camshaft.runtime.cuda.driver import Gpu

__all__ = ["Blocker", "CompileOptions", "compile_for_emulator", "compile_model", "find_blockers"]


@dataclass(frozen=True)
class CompileOptions:
    allow_tf32: bool = False
    workspace_bytes: int = 1 << 30
    timing_cache: Path | None = None
    """None for the one in the user's cache folder."""
    strict: bool = False


def compile_model(
    model: ir.Model,
    profile: Profile,
    *,
    profile_index: int,
    target: str,
    options: CompileOptions,
    gpu: Gpu | None,
) -> Plan:
    """Tactics are timed on `gpu`. Without one, the timing cache and heuristics choose."""
    architecture = find_target(target)
    lowered, kernels, contests = _prepare(model, profile, architecture, options)
    every_contest = [contest for ranges in contests.values() for contest in ranges]
    with Compiler(architecture) as compiler:
        settle(every_contest, architecture, compiler, TimingCache(options.timing_cache), gpu)
        plan = assemble(lowered, kernels, contests, compiler.binary, target, profile_index)
        compiler.keep(contest.source() for contest in every_contest)
    return plan


def compile_for_emulator(
    model: ir.Model, profile: Profile, profile_index: int, options: CompileOptions
) -> Plan:
    """The plan that a cross-build would make, without its cubins."""
    target = find_target("sm_90")
    return assemble(
        *_prepare(model, profile, target, options), lambda _: NOT_COMPILED, target.name, profile_index
    )


def find_blockers(model: ir.Model, profile: Profile) -> list[Blocker]:
    return list(lower_model(model, profile).blockers)


def _prepare(
    model: ir.Model, profile: Profile, target: Target, options: CompileOptions
) -> tuple[Lowered, Partition, dict[str, list[Contest]]]:
    lowered = lower_model(model, profile, options.allow_tf32)
    if lowered.blockers:
        raise _refusal(lowered.blockers)
    kernels = partition(list(lowered.outputs.values()), profile)
    distinct = {bound.kernel.digest: bound.kernel for bound in kernels.kernels}
    contests = {
        digest: contests_for(kernel, profile.points, target, options.workspace_bytes)
        for digest, kernel in distinct.items()
    }
    return lowered, kernels, contests


def _refusal(blockers: tuple[Blocker, ...]) -> UnsupportedError:
    counts = Counter((blocker.op, blocker.reason) for blocker in blockers)
    examples = {(blocker.op, blocker.reason): blocker.node for blocker in reversed(blockers)}
    lines = [
        f"  {op} ({examples[op, reason]!r}{f' and {count - 1} more' if count > 1 else ''}): {reason}"
        for (op, reason), count in counts.items()
    ]
    return UnsupportedError(
        "\n".join(["These nodes cannot run on the GPU:", *lines]),
        "Export the model without them, or build for the CPU alone with --device cpu and no --target.",
    )
