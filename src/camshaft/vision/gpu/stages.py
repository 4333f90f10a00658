"""Graphs that run before and after a network, each built into its engine as a small engine of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from camshaft.core.dtypes import Array
from camshaft.engine.contents import Contents
from camshaft.runtime.cuda.driver import Gpu
from camshaft.vision.gpu.graphs import Graph

Run = Callable[[Mapping[str, Any]], Mapping[str, Any]]
SizeRange = tuple[int, int, int]
"""The least, the usual and the most."""


class Blueprint(NamedTuple):
    """All that a stage is built from."""

    graph: Graph
    sizes: Mapping[str, SizeRange]
    """For each named axis of its inputs."""
    example: dict[str, Array]
    """Inputs to check it on."""

    @property
    def shapes(self) -> dict[str, list[list[int]]]:
        return {
            name: [[n if isinstance(n, int) else self.sizes[n][point] for n in axes] for point in range(3)]
            for name, (_, axes) in self.graph.inputs.items()
        }


@dataclass(frozen=True)
class Stage:
    contents: Contents
    run: Run

    def most(self, axis: str) -> int:
        """The largest size that it was built to take."""
        ranges = self.contents.profiles[0].ranges
        return next(
            ranges[info.name][-1][info.shape.index(axis)]
            for info in self.contents.inputs
            if info.shape and axis in info.shape
        )


@dataclass(frozen=True)
class Stages:
    """Those that one engine holds, on one device."""

    by_name: Mapping[str, Stage]
    gpu: Gpu | None = None

    def find(self, graph: Graph) -> Stage | None:
        return self.by_name.get(graph.name)


NO_STAGES = Stages({})
