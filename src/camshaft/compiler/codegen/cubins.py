"""Compiles generated source to cubins, in parallel, and remembers those that engines use."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib.metadata
import json
import logging
import os
import queue
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from camshaft.compiler.codegen.source import Source
from camshaft.compiler.targets import Target
from camshaft.core import codec, progress
from camshaft.core.dtypes import DType
from camshaft.core.errors import CompileError, FileError
from camshaft.core.files import cache_folder, write_atomically
from camshaft.core.machine import usable_cores
from camshaft.core.temporaries import MORE_SCRATCH_SPACE, scratch_folder
from camshaft.engine.plan import POINTER_ALIGNMENT

log = logging.getLogger(__name__)

_REVISION = 1
"""Part of the cache's key. Raise it when the worker comes to answer a request differently."""
_KERNELS_WORTH_A_WORKER = 3
"""Starting one takes about as long as compiling this many."""
_SCRATCH_BYTES = 1 << 24
"""With less than this free, a failure to compile is put down to the disk."""


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    threads: int
    shared_bytes: int
    hidden_pointers: int
    starts_early: bool = False


class Compiler(contextlib.AbstractContextManager["Compiler"]):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._triton = _triton_version()
        self._replies: dict[str, dict[str, Any]] = {}
        self._idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
        self._workers: list[subprocess.Popen[str]] = []
        self._held = contextlib.ExitStack()
        self._scratch: Path | None = None

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()
            with contextlib.suppress(OSError, ValueError):
                worker.communicate()
        self._held.close()

    def compile(self, sources: Iterable[Source]) -> None:
        """Makes `binary` ready for each of `sources`."""
        requests = [r for r in dict.fromkeys(map(self._request, sources)) if not self._recall(r)]
        requests.sort(key=len, reverse=True)  # Else a long one may be left to finish alone.
        if requests and self._scratch is None:
            self._scratch = self._held.enter_context(scratch_folder())
        pool = ThreadPoolExecutor(min(usable_cores(), len(requests) // _KERNELS_WORTH_A_WORKER + 1))
        try:
            with progress.stage(f"Compiling kernels for {self._target.name}", len(requests)) as advance:
                pending = {pool.submit(self._ask_worker, request): request for request in requests}
                for future in as_completed(pending):
                    if "error" in (reply := future.result()):
                        self._require_scratch_space()
                    self._replies[pending[future]] = reply
                    advance(1)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def binary(self, source: Source) -> Binary:
        reply = self._replies[self._request(source)]
        problem = reply.get("error")
        if problem is None and reply["shared_bytes"] > self._target.shared_bytes:
            problem = f"it needs {reply['shared_bytes']} bytes of shared memory"
        if problem is not None and source.custom_op:
            raise CompileError(
                f"The kernel of {source.custom_op} does not compile for {self._target.name}: {problem}",
                "Mend the kernel, or its launch rule.",
            )
        if problem is not None:
            raise CompileError(
                f"Triton {self._triton} cannot compile {source.name} for {self._target.name}: {problem}",
                "This is a fault in camshaft or Triton. Please report it with the model.",
            )
        return _binary_in(reply)

    def keep(self, sources: Iterable[Source]) -> None:
        """Saves binaries for later builds. Tactics that lost are not worth the disk."""
        try:
            for request in map(self._request, sources):
                if self._read(request) is None:
                    reply = json.dumps(self._replies[request])
                    write_atomically(self._path(request), f"{_digest(reply)}\n{reply}")
        except FileError as error:
            log.warning("Compiled kernels are not cached. %s", error.cause)

    def _require_scratch_space(self) -> None:
        """Else a full disk would pass for a tactic that does not compile, and a slower one would win."""
        if self._scratch is not None and shutil.disk_usage(self._scratch).free < _SCRATCH_BYTES:
            raise FileError(
                f"Kernels cannot be compiled, as {self._scratch.parent} is full.", MORE_SCRATCH_SPACE
            )

    def _request(self, source: Source) -> str:
        signature = {name: f"*{_signature_type(dtype)}" for name, dtype in source.pointers.items()}
        return json.dumps(
            {
                "name": source.name,
                "text": source.text,
                "signature": signature | dict.fromkeys(source.sizes, "i32"),
                "alignment": POINTER_ALIGNMENT,
                "warps": source.warps,
                "stages": source.stages,
                "capability": self._target.capability,
                "triton": self._triton,
                "revision": _REVISION,
            }
            | ({"scratch_bytes": source.descriptor_bytes} if source.descriptor_bytes else {})
        )

    def _path(self, request: str) -> Path:
        return cache_folder() / "kernels" / _digest(request)

    def _read(self, request: str) -> dict[str, Any] | None:
        """None for an entry that is missing or damaged."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            checksum, text = self._path(request).read_text().split("\n")
            if checksum != _digest(text):
                return None
            binary = _binary_in(reply := json.loads(text))
            if binary.cubin and binary.shared_bytes <= self._target.shared_bytes:
                return dict(reply)
        return None

    def _recall(self, request: str) -> bool:
        if request not in self._replies and (reply := self._read(request)) is not None:
            self._replies[request] = reply
        return request in self._replies

    def _ask_worker(self, request: str) -> dict[str, Any]:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._start_worker()
        assert worker.stdin is not None and worker.stdout is not None
        with contextlib.suppress(OSError, ValueError):
            print(request, file=worker.stdin, flush=True)
            reply: dict[str, Any] = json.loads(worker.stdout.readline())
            self._idle.put(worker)
            return reply
        return {"error": f"the compiler's process ended with status {worker.wait()}"}

    def _start_worker(self) -> subprocess.Popen[str]:
        environment = {name: value for name, value in os.environ.items() if not _alters_kernels(name)} | {
            "PYTHONPATH": os.pathsep.join(path for path in sys.path if path),
            "TMPDIR": str(self._scratch),
            "TRITON_CACHE_DIR": str(self._scratch),
            "TRITON_DISABLE_LINE_INFO": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "camshaft.compiler.codegen.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            text=True,
        )
        self._workers.append(worker)
        return worker


def _alters_kernels(variable: str) -> bool:
    """Triton's switches can add code that needs its own launcher, and the cache's key has none of them."""
    is_switch = variable.startswith("TRITON_") and not variable.endswith("_PATH")
    return is_switch or variable in ("DISABLE_PTXAS_OPT", "PTXAS_OPTIONS")


def _binary_in(reply: dict[str, Any]) -> Binary:
    return codec.decode(Binary, reply, lambda _, text: base64.b64decode(text, validate=True))


def _triton_version() -> str:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise CompileError(
            "Building for a GPU needs Triton, which is not installed.",
            "Run `pip install triton` (Linux only).",
        ) from None


def _signature_type(dtype: DType) -> str:
    if dtype is DType.FLOAT8:
        return "fp8e4nv"
    for long, short in (("bfloat", "bf"), ("float", "fp"), ("uint", "u"), ("int", "i")):
        if dtype.startswith(long):
            return dtype.replace(long, short)
    raise ValueError(f"{dtype} is never in memory")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
