"""Iterators that work ahead of their reader, but never far."""

import collections
import functools
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from camshaft.core.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 16  # Beyond this they only wait for the interpreter's lock.
_QUICK_SECONDS = 5e-4
_LONGEST_COUNTED = 0.01  # One long pause, such as the garbage collector's, proves nothing.
_TIMED_TOGETHER = 128
_DISTRUSTED_FOR = 4096


def thread_count() -> int:
    return min(usable_cores(), _MOST_THREADS)


def in_parallel(
    work: Callable[[T], R], items: Iterable[T], ahead: int, is_quick: Callable[[T], bool] = lambda _: False
) -> Generator[Callable[[], R]]:
    """For each item in order, a call that gives its result, with up to `ahead` later ones under way.

    That call does the work itself for an item that `is_quick`. Threads that each need the interpreter's
    lock every few microseconds spend most of their time handing it over.
    """
    queue: collections.deque[Callable[[], R]] = collections.deque()
    pool = ThreadPoolExecutor(thread_count(), "camshaft-work")
    try:
        for item in items:
            queue.append(functools.partial(work, item) if is_quick(item) else pool.submit(work, item).result)
            if len(queue) > ahead:
                yield queue.popleft()
        while queue:
            yield queue.popleft()
    finally:
        pool.shutdown(cancel_futures=True)


class Pace:
    """Whether work that should be quick has been, as reading is until the files are on a slow disk."""

    def __init__(self) -> None:
        self._seconds, self._timed, self._distrusted = 0.0, 0, 0

    def is_quick(self) -> bool:
        self._distrusted -= self._distrusted > 0
        return not self._distrusted

    def timed(self, work: Callable[[], R]) -> R:
        started = time.perf_counter()
        result = work()
        self._seconds += min(time.perf_counter() - started, _LONGEST_COUNTED)
        self._timed += 1
        if self._seconds > _TIMED_TOGETHER * _QUICK_SECONDS:
            self._seconds, self._timed, self._distrusted = 0, 0, self._distrusted or _DISTRUSTED_FOR
        elif self._timed == _TIMED_TOGETHER:
            self._seconds, self._timed = 0, 0
        return result


def prefetched(items: Iterator[T]) -> Generator[T]:
    """`items`, none of which is None, with the next one made in another thread."""
    with ThreadPoolExecutor(1, "camshaft-read") as pool:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item
