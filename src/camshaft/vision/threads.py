"""Iterators that work ahead of their reader, but never far."""

import collections
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from camshaft.core.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 16  # Beyond this they only wait for the interpreter's lock.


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


def prefetched(items: Iterator[T]) -> Generator[T]:
    """`items`, none of which is None, with the next one made in another thread."""
    with ThreadPoolExecutor(1, "camshaft-read") as pool:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item
