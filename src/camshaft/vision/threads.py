"""Iterators that work ahead of their reader, but never far."""

import collections
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from camshaft.core.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 16  # Beyond this they only wait for the interpreter's lock.


def thread_count() -> int:
    return min(usable_cores(), _MOST_THREADS)


def in_parallel(work: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[Future[R]]:
    """A future for each item, in order, with up to `ahead` later ones under way."""
    queue: collections.deque[Future[R]] = collections.deque()
    pool = ThreadPoolExecutor(thread_count(), "camshaft-work")
    try:
        for item in items:
            queue.append(pool.submit(work, item))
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
