"""What a command says, and exits with, when it fails."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader
from types import FrameType

from camshaft.core.errors import Error, OptionError
from camshaft.core.redaction import without_credentials

VERBOSE = "--verbose"
INTERRUPTED = 130
FAILED, _WRONG_USAGE = 1, 2
_NATIVE_LOADING = (ExtensionFileLoader.create_module.__code__, ExtensionFileLoader.exec_module.__code__)
_SECONDS_TO_DEFER = 0.02


def exit_status(error: Exception) -> int:
    return _WRONG_USAGE if isinstance(error, OptionError) else FAILED


def explain(error: Exception) -> str:
    return without_credentials(_explanation(error))


def _explanation(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, MemoryError):
        return "The host ran out of memory.\nUse smaller shapes, or a machine with more memory."
    if isinstance(error, OSError):
        return f"{error}\nRun again with {VERBOSE} to see where."
    return (
        f"{type(error).__name__}: {error}\n"
        f"This is a fault in camshaft. Run again with {VERBOSE}, and report the traceback."
    )


@contextlib.contextmanager
def unwinding_when_terminated() -> Iterator[None]:
    """A scheduler's SIGTERM would otherwise end the process with no FAILURE record and a partial file."""
    with unwinding_when_interrupted(), _unwinding_at(signal.SIGTERM):
        yield


def unwinding_when_interrupted() -> contextlib.AbstractContextManager[None]:
    """Python's own answer to Ctrl-C, where that is in force, but safe at any moment."""
    heeds_ctrl_c = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return _unwinding_at(signal.SIGINT) if heeds_ctrl_c else contextlib.nullcontext()


@contextlib.contextmanager
def _unwinding_at(number: signal.Signals) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(number, _stop)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _stop(number: int, frame: FrameType | None) -> None:
    # An exception in the midst of a native module's start, such as onnx's, crashes the process.
    if frame is not None and any(each.f_code in _NATIVE_LOADING for each, _ in traceback.walk_stack(frame)):
        again = (threading.get_ident(), number)
        threading.Timer(_SECONDS_TO_DEFER, signal.pthread_kill, again).start()
        return
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
