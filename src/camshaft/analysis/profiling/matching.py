"""Matches the kernels of two profiles by the ONNX nodes that they cover."""

from collections import defaultdict
from dataclasses import dataclass

from camshaft.analysis.profiling.report import Report
from camshaft.core.errors import OptionError

_Member = tuple[int, int]
"""Which of the two profiles, and the number of a kernel in it."""


@dataclass(frozen=True)
class Side:
    kernels: tuple[int, ...]
    precisions: tuple[str, ...]
    microseconds: float | None


@dataclass(frozen=True)
class Match:
    """The fewest kernels on each side that cover the same nodes. Each kernel is in one match."""

    layer: str
    baseline: Side
    current: Side
    change: float | None
    """In microseconds."""


def match_profiles(baseline: Report, current: Report) -> list[Match]:
    """In the order of `current`, followed by what only `baseline` runs."""
    if {node.name for node in baseline.nodes}.isdisjoint(node.name for node in current.nodes):
        raise OptionError(
            f"{baseline.name} and {current.name} have no node in common.",
            "Compare two profiles of the same model.",
        )
    groups: dict[_Member, list[_Member]] = {
        (side, number): [(side, number)]
        for side, report in ((1, current), (0, baseline))
        for number in range(len(report.kernels))
    }
    sharing = defaultdict(list)
    for side, report in enumerate((baseline, current)):
        homes = _homes(report)
        # A kernel that is no node's home, such as a copy for another, goes with the layer that it serves.
        helpers = set(range(len(report.kernels))).difference(homes.values())
        for name, number in (*homes.items(), *((report.kernels[n].layer, n) for n in helpers)):
            sharing[name].append((side, number))
    for first, *others in sharing.values():
        for other in others:
            if groups[other] is not groups[first]:
                groups[first] += groups[other]
                groups.update(dict.fromkeys(groups[other], groups[first]))
    return [_match(baseline, current, group) for group in {id(g): g for g in groups.values()}.values()]


def _homes(report: Report) -> dict[str, int]:
    """One kernel for each node. A node in several, such as a view, would chain unrelated layers together."""
    kernels = report.kernels
    return {
        node.name: max(
            node.kernels, key=lambda n: kernels[n].operations + 1 if kernels[n].layer == node.name else 0
        )
        for node in report.nodes
        if node.kernels
    }


def _match(baseline: Report, current: Report, group: list[_Member]) -> Match:
    before, after = (
        _side(report, sorted(number for side, number in group if side == which))
        for which, report in enumerate((baseline, current))
    )
    report, side = (current, after) if after.kernels else (baseline, before)
    leader = max((report.kernels[number] for number in side.kernels), key=lambda kernel: kernel.operations)
    start, end = before.microseconds, after.microseconds
    return Match(leader.layer, before, after, None if start is None or end is None else end - start)


def _side(report: Report, numbers: list[int]) -> Side:
    kernels = [report.kernels[number] for number in numbers]
    times = [kernel.timing.microseconds for kernel in kernels if kernel.timing]
    is_timed = len(times) == len(kernels) and report.summary.kernel_ms is not None
    precisions = dict.fromkeys(kernel.precision for kernel in kernels if kernel.precision)
    return Side(tuple(numbers), tuple(precisions), sum(times) if is_timed else None)
