"""The accuracy budget: lifts the layers that cost most accuracy for least speed until it is met."""

import bisect
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from camshaft.core.errors import CheckError
from camshaft.core.progress import stage
from camshaft.engine.accuracy import Step
from camshaft.precision.scheme import Scheme

log = logging.getLogger(__name__)

_REASON = "the accuracy budget needs it"
_LEAST_COST = 0.01
"""As a share of the mean. Otherwise layers that save nothing would be lifted, however harmless."""
_MOST_RETURNS = 4
_SLACK = 1e-9
"""So that 1 image in 100 is inside a budget of 1 point."""


@dataclass(frozen=True)
class Unit:
    """Nodes that are lifted together."""

    nodes: tuple[str, ...]
    cost: float
    """The time that lifting them loses, in any unit."""


@dataclass(frozen=True)
class Judges:
    harm: Callable[[str], float]
    """The error that a unit alone causes."""
    trial: Callable[[Scheme], tuple[float, float]]
    """A scheme's drop in points, and its latency in milliseconds."""


def meet_budget(
    scheme: Scheme, units: Mapping[str, Unit], budget: float, judges: Judges, remedy: str
) -> tuple[Scheme, tuple[Step, ...]]:
    """The scheme that was settled on, and every step tried. Raises `CheckError` if nothing is inside."""
    steps: dict[frozenset[str], Step] = {}

    def lifting(names: Sequence[str]) -> Scheme:
        return scheme.lifted([node for name in names for node in units[name].nodes], _REASON)

    def suffices(names: Sequence[str]) -> bool:
        if frozenset(names) not in steps:
            drop, latency = judges.trial(lifting(names))
            steps[frozenset(names)] = Step(tuple(names), drop, latency)
            log.info("With %s lifted: %.2f points lost, %.3f ms.", _counted(names), drop, latency)
        return steps[frozenset(names)].drop <= budget + _SLACK

    chosen: list[str] = []
    if not suffices(chosen):
        ranked, failed, count = _ranked(units, judges.harm), 0, min(1, len(units))
        while not suffices(ranked[:count]):
            if count == len(ranked):
                best = min(step.drop for step in steps.values())
                raise CheckError(
                    f"No engine was within {budget:g} points of FP32: the best lost {best:.2f}.", remedy
                )
            failed, count = count, min(2 * count, len(ranked))
        fewest = bisect.bisect_left(range(count), True, failed + 1, key=lambda n: suffices(ranked[:n]))
        chosen = ranked[:fewest]
        # The last one settled it, and may have made an earlier one needless.
        for name in sorted(chosen[:-1], key=lambda name: -units[name].cost)[:_MOST_RETURNS]:
            if suffices(others := [other for other in chosen if other != name]):
                chosen = others
    final = steps.pop(frozenset(chosen))
    log.info("The budget of %g points is met with %s lifted.", budget, _counted(chosen))
    return lifting(chosen), (*steps.values(), final)


def _ranked(units: Mapping[str, Unit], harm: Callable[[str], float]) -> list[str]:
    """Independent errors add as squares, so that is what each unit's cost buys."""
    least = _LEAST_COST * math.fsum(max(unit.cost, 0) for unit in units.values()) / max(len(units), 1) or 1
    worth = {}
    with stage("Ranking layers", len(units)) as advance:
        for name, unit in units.items():
            worth[name] = harm(name) ** 2 / max(unit.cost, least)
            advance(1)
    return sorted(units, key=lambda name: -worth[name])


def _counted(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{len(names)} layers"
    return ", ".join(map(repr, names)) or "no layer"
