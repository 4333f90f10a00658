"""A bounded cache of CUDA graphs."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from camshaft.runtime.cuda.driver import Graph, Stream

MOST_GRAPHS = 64
"""For each segment of a plan."""
_MOST_SIGHTINGS = 1024


class GraphCache:
    """Runs work directly the first time, since a capture costs more than it saves once."""

    def __init__(self, stream: Stream, segments: int) -> None:
        self._stream = stream
        self._segments = segments
        self._graphs: OrderedDict[Hashable, Graph] = OrderedDict()
        # Kept apart, so that keys which never repeat evict no graph.
        self._seen_once: OrderedDict[Hashable, None] = OrderedDict()

    def run(self, key: Hashable, enqueue: Callable[[], None]) -> None:
        """Put on the stream what `enqueue` would. `key` must name everything that it depends on."""
        if key in self._seen_once:
            del self._seen_once[key]
            self._graphs[key] = self._stream.capture(enqueue)
            if len(self._graphs) > MOST_GRAPHS * self._segments:
                self._graphs.popitem(last=False)[1].close()
        if key in self._graphs:
            self._graphs.move_to_end(key)
            self._stream.replay(self._graphs[key])
            return
        enqueue()
        self._seen_once[key] = None
        if len(self._seen_once) > _MOST_SIGHTINGS:
            self._seen_once.popitem(last=False)

    def close(self) -> None:
        while self._graphs:
            self._graphs.popitem()[1].close()
