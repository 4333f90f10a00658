"""What all the contexts of one engine have in common, such as its weights on a GPU."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

from camshaft.engine.contents import Contents

T = TypeVar("T")

_by_engine: dict[int, tuple[threading.Lock, dict[str, Any]]] = {}


def shared(contents: Contents, device: str, make: Callable[[], T]) -> T:
    """What `make` gave the first time for this engine and device. It lives as long as `contents`.

    The value must not refer to `contents`, or neither would ever be freed.
    """
    fresh: tuple[threading.Lock, dict[str, Any]] = (threading.Lock(), {})
    lock, values = entry = _by_engine.setdefault(id(contents), fresh)
    if entry is fresh:
        weakref.finalize(contents, _by_engine.pop, id(contents)).atexit = False
    with lock:
        if device not in values:
            values[device] = make()
        return cast(T, values[device])
