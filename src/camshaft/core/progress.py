"""Progress of long stages. Library code reports it; whoever owns the terminal shows it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], contextlib.AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextlib.contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the progress of everything in this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def stage(title: str, total: int) -> contextlib.AbstractContextManager[Advance]:
    """A stage of `total` steps. Call what it yields with the number of steps just finished."""
    display = _display.get()
    if display is None or total == 0:
        return contextlib.nullcontext(lambda steps: None)
    return display(title, total)
