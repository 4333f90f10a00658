"""Times `evaluate` of ResNet-50 on JPEG files beside a PyTorch loop: `python -m benchmarks.data_path DIR`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.workers import crew
from camshaft.runtime.cuda.driver import gpus
from camshaft.vision.images import find_images, read_image
from zoo.catalogue import find

_SPEC = Path(__file__).parents[1] / "examples" / "resnet18.yaml"
_MODEL, _CLASSES, _BATCH = "resnet50", 1000, 128
_SIZE, _QUALITY = (500, 375), 92
_COUNTS = (10_000, 100_000)


def main(
    photographs: Annotated[Path, typer.Argument(help="A folder of them, to make the JPEG files from.")],
    model: Annotated[
        Path | None, typer.Option(help="ResNet-50's ONNX file, if it is exported already.")
    ] = None,
) -> None:
    """Each action runs in a process of its own, whose peak memory is then the action's."""
    with tempfile.TemporaryDirectory(prefix="camshaft-benchmark-") as scratch:
        folder = Path(scratch)
        files = _jpegs(photographs, folder)
        datasets = {count: _dataset(files, count, folder / str(count)) for count in _COUNTS}
        if model is None:
            from zoo.export import export
            from zoo.networks import seeded_network

            export(find(_MODEL), seeded_network(find(_MODEL)), model := folder / "model.onnx")
        sizes = (f"gen_trt_engine.tensorrt.{end}_batch_size={_BATCH}" for end in ("min", "opt", "max"))
        _act("gen_trt_engine", folder, f"gen_trt_engine.onnx_file={model}", *sizes)

        kilobytes = sum(file.stat().st_size for file in files) / len(files) / 1000
        print(f"{gpus()[0].name}, {len(os.sched_getaffinity(0))} cores, files of {kilobytes:.0f} kB")
        for dataset in datasets.values():
            seconds, host_bytes, gpu_bytes = _act("evaluate", folder, f"dataset.root_dir={dataset}")
            results = json.loads((folder / "trt_evaluate/results.json").read_text())
            print(
                f"evaluate, {results['images']} images: {results['images_per_second']:.0f} images/s, "
                f"{seconds:.1f} s in all, at most {host_bytes >> 20} MiB and {gpu_bytes >> 20} on the GPU"
            )
        with crew() as start:
            peer = start("benchmarks.loader:LoaderLoop", _MODEL, datasets[_COUNTS[-1]] / "val", _BATCH)
            print(f"PyTorch's DataLoader: {peer.call('images_per_second'):.0f} images/s")


def _jpegs(photographs: Path, folder: Path) -> list[Path]:
    files = []
    for number, path in enumerate(find_images(photographs)[:_CLASSES]):
        files.append(folder / f"{number}.jpg")
        read_image(path, "RGB").resize(_SIZE).save(files[-1], quality=_QUALITY)
    return files


def _dataset(files: list[Path], count: int, root: Path) -> Path:
    """Class folders of links to `files`."""
    folders = [root / "val" / f"{number:04}" for number in range(_CLASSES)]
    for folder in folders:
        folder.mkdir(parents=True)
    for number in range(count):
        (folders[number * _CLASSES // count] / f"{number}.jpg").hardlink_to(files[number % len(files)])
    return root


def _act(action: str, folder: Path, *overrides: str) -> tuple[float, int, int]:
    """The seconds that it takes, and the most bytes that it holds on the host and on the GPU."""
    command = [
        sys.executable,
        "-m",
        "camshaft",
        action,
        "-e",
        str(_SPEC),
        f"results_dir={folder}",
        *overrides,
    ]
    least_free = free = gpus()[0].free_bytes()
    started, resident = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            peaks = [line.split()[1] for line in status.read_text().splitlines() if line.startswith("VmHWM")]
            resident = int(peaks[0]) << 10 if peaks else resident
            least_free = min(least_free, gpus()[0].free_bytes())
            time.sleep(0.05)
    if process.returncode:
        raise typer.Exit(process.returncode)
    return time.perf_counter() - started, resident, free - least_free


if __name__ == "__main__":
    typer.run(main)
