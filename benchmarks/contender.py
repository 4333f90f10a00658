"""The one way in which every contender is checked and timed."""

import abc
from collections.abc import Callable

from benchmarks.rows import Row
from benchmarks.workspace import Workspace
from camshaft.analysis.timing import Budget, replay_latency
from camshaft.core.dtypes import Array
from camshaft.runtime.cuda.driver import Stream

_ROUND = Budget(seconds=0.2, warm_up_seconds=0.1, least_runs=10)


class Contender(abc.ABC):
    def __init__(self, row: Row, workspace: Workspace, stream: Stream, replay: Callable[[], None]) -> None:
        """`replay` puts the contender's CUDA graph on `stream`."""
        self._row = row
        self._workspace = workspace
        self._stream = stream
        self.replay = replay

    @abc.abstractmethod
    def outputs(self) -> list[Array]:
        """For the row's example inputs, in the zoo's order."""

    @abc.abstractmethod
    def peak_bytes(self) -> int: ...

    def error(self) -> float:
        return self._workspace.distance_from_reference(self._row, self.outputs())

    def time_round(self) -> float:
        """The median milliseconds of a replay."""
        return replay_latency(self._stream, self.replay, _ROUND).median
