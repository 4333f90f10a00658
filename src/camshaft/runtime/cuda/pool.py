"""Memory for outputs that stay on the GPU. Reusing it keeps addresses, and so graphs, the same."""

from collections import defaultdict
from dataclasses import dataclass, field

from camshaft.runtime.cuda.driver import LEGACY_STREAM, Memory, Stream

_SPARES_PER_SIZE = 4


def rounded_up(nbytes: int) -> int:
    """One of a few sizes, so that changing shapes seldom allocate."""
    return 1 << (nbytes - 1).bit_length()


@dataclass(eq=False)
class Block:
    memory: Memory
    readers: set[int] = field(default_factory=set)
    """The streams that it was handed to, on which work may still be reading it."""


class Lease:
    """The use of a block, which returns to its pool when nothing refers to this."""

    def __init__(self, block: Block, spares: list[Block]) -> None:
        self.block = block
        self._spares = spares

    def __del__(self) -> None:
        # This runs on any thread, at any moment, so it takes no lock and only appends.
        if len(self._spares) < _SPARES_PER_SIZE:
            self._spares.append(self.block)


class Pool:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._spares: dict[tuple[str, int], list[Block]] = defaultdict(list)

    def lease(self, name: str, capacity: int) -> Lease:
        """A block that the pool's stream may write output `name` to."""
        spares = self._spares[name, capacity]
        if not spares:
            return Lease(Block(self.stream.gpu.allocate(capacity)), spares)
        block = spares.pop()
        if block.readers == {LEGACY_STREAM}:
            self.stream.wait_for_default_stream()
        elif block.readers:
            # Another library's stream may have been destroyed since, so its handle is not safe to use.
            self.stream.gpu.synchronize()
        block.readers.clear()
        return Lease(block, spares)

    def close(self) -> None:
        """Free the spare blocks. Those on lease are freed when their tensors are dropped."""
        for spares in self._spares.values():
            spares.clear()
        self._spares.clear()
