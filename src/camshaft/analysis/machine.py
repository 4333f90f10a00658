"""The report of `camshaft doctor`: what this machine has, and what it lacks."""

import contextlib
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

from camshaft.core.errors import Error
from camshaft.core.files import cache_folder
from camshaft.core.version import __version__
from camshaft.runtime.cuda import driver, library
from camshaft.runtime.devices import why_no_gpu

_NEEDED_FOR = {
    "numpy": "everything",
    "cuda-bindings": "running on a GPU",
    "onnxruntime": "running on the CPU and checking builds",
    "onnx": "building",
    "onnx-ir": "building",
    "triton": "building for a GPU",
    "filelock": "building for a GPU",
    "ml_dtypes": "building",
    "pillow": "reading images",
    "nvidia-nvimgcodec-cu13": "decoding JPEG files on a GPU",
    "nvidia-nvjpeg": "decoding JPEG files on a GPU",
    "omegaconf": "reading specs",
    "pydantic": "reading specs",
}


def describe_machine() -> dict[str, Any]:
    gpus = driver.gpus()
    packages = {name: _installed_version(name) for name in _NEEDED_FOR}
    cache = cache_folder()
    problems = [
        Error(f"{name} is not installed. It is needed for {_NEEDED_FOR[name]}.", f"Run `pip install {name}`.")
        for name, version in packages.items()
        if version is None
    ]
    if not gpus:
        reason = why_no_gpu()
        problems.append(Error(f"{reason.cause} Engines will run on the CPU.", reason.remedy))
    if not _is_writable(cache):
        problems.append(
            Error(f"The cache folder {cache} cannot be written.", "Set CAMSHAFT_CACHE_DIR to one that can.")
        )
    return {
        "camshaft": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": packages,
        "driver_cuda_version": _driver_cuda_version() if gpus else None,
        "gpus": [
            {"device": f"cuda:{gpu.index}", "name": gpu.name, "target": gpu.target, "bytes": gpu.total_bytes}
            for gpu in gpus
        ],
        "cache": {"folder": str(cache), "bytes": _bytes_under(cache)},
        "problems": [{"cause": problem.cause, "remedy": problem.remedy} for problem in problems],
    }


def _installed_version(name: str) -> str | None:
    """Also under the names that the GPU build of ONNX Runtime and the Triton in PyTorch have."""
    for distribution in (name, f"{name}-gpu", f"pytorch-{name}"):
        try:
            return importlib.metadata.version(distribution)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def _driver_cuda_version() -> str:
    major, rest = divmod(library.call("cuDriverGetVersion"), 1000)
    return f"{major}.{rest // 10}"


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # A build may be replacing it.
                total += Path(parent, name).stat().st_size
    return total
