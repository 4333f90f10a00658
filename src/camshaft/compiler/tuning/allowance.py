"""The time that a build may spend on tuning."""

import contextlib
import math
import time
from collections.abc import Iterator


class Allowance:
    """Shared by everything that one build compiles."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds_left = math.inf if seconds is None else seconds

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds_left -= time.monotonic() - started
