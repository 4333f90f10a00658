"""A run of bytes in an engine: weights, a cubin or a graph."""

from collections.abc import Callable


class Blob:
    """Bytes that may still be in a mapped file, where they are verified when first read."""

    def __init__(
        self, content: bytes | memoryview, verify: Callable[[memoryview], None] | None = None
    ) -> None:
        self._content = memoryview(content).cast("B") if len(content) else memoryview(b"")
        self._verify = verify

    @property
    def size(self) -> int:
        return self._content.nbytes

    def read(self) -> memoryview:
        if self._verify is not None:
            self._verify(self._content)
            self._verify = None
        return self._content
