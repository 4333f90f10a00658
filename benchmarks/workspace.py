"""The files through which one run's processes work together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from benchmarks.rows import Row
from camshaft.core.dtypes import Array
from zoo.catalogue import find


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    models: Path

    def onnx(self, model: str) -> Path:
        return self.models / f"{model}.onnx"

    def folder(self, row: Row) -> Path:
        return self.scratch / f"{row.model}-{row.batch}"

    def gpu_lock(self) -> FileLock:
        """Held to run a model while others prepare. cuDNN and Inductor choose kernels by timing them."""
        return FileLock(self.scratch / "gpu.lock")

    def save_reference(self, row: Row, outputs: list[Array]) -> None:
        self.folder(row).mkdir(exist_ok=True)
        np.savez(self.folder(row) / "reference.npz", *outputs)

    def distance_from_reference(self, row: Row, outputs: list[Array]) -> float:
        with np.load(self.folder(row) / "reference.npz") as reference:
            return find(row.model).distance(outputs, list(reference.values()))
