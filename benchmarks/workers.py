"""Objects that live in processes of their own, so that none disturbs another's caches or CUDA state."""

import contextlib
import multiprocessing
import os
import pkgutil
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any

from camshaft.core.errors import Error

_SECONDS_TO_EXIT = 10
_LONGEST_REASON = 300


class WorkerError(Error):
    """A worker raised an exception, whose traceback it has printed, or died."""


class Worker:
    def __init__(self, factory: str, *arguments: object, environment: Mapping[str, str] = {}) -> None:
        """Start making `factory(*arguments)`, named as `module:name` for the worker alone to import."""
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, factory, arguments, environment))
        self._process.start()
        far_end.close()
        self._busy = True
        self._failure: str | None = None

    def wait(self) -> None:
        """Until it is idle. A failure is kept for the next `call`."""
        with contextlib.suppress(WorkerError):
            self._last_answer()

    def call(self, method: str, *arguments: object) -> Any:
        self._last_answer()
        with contextlib.suppress(OSError):  # If it has died, waiting for the answer says so.
            self._connection.send((method, arguments))
        self._busy = True
        return self._last_answer()

    def dismiss(self) -> None:
        self._connection.close()
        if self._busy:
            self._process.kill()

    def join(self) -> None:
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join()

    def _last_answer(self) -> Any:
        answer = None
        if self._busy:
            try:
                answer, self._failure = self._connection.recv()
            except (EOFError, OSError):
                self.join()
                self._failure = f"Its process ended with status {self._process.exitcode}."
            self._busy = False
        if self._failure is not None:
            raise WorkerError(self._failure)
        return answer


@contextlib.contextmanager
def crew() -> Iterator[Callable[..., Worker]]:
    """Yields a way to start workers, all of which have ended when the block does."""
    workers: list[Worker] = []

    def start(*arguments: Any, **options: Any) -> Worker:
        workers.append(Worker(*arguments, **options))
        return workers[-1]

    try:
        yield start
    finally:
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.join()


def _serve(
    connection: Connection, factory: str, arguments: tuple[object, ...], environment: Mapping[str, str]
) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for the table.
    try:
        held = pkgutil.resolve_name(factory)(*arguments)
        connection.send((None, None))
        while request := _next_request(connection):
            method, arguments = request
            connection.send((getattr(held, method)(*arguments), None))
    except Exception as error:
        traceback.print_exc()
        reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        connection.send((None, reason[:_LONGEST_REASON]))


def _next_request(connection: Connection) -> tuple[str, tuple[object, ...]] | None:
    try:
        method, arguments = connection.recv()
    except (EOFError, KeyboardInterrupt):
        return None
    return method, arguments
