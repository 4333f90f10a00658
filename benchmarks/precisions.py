"""Times one zoo model in several precisions: `python -m benchmarks.precisions resnet50:128 fp16 int8`."""

import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import camshaft
from benchmarks.rows import parse_row
from camshaft.analysis.timing import Budget, device_latency
from camshaft.engine.file import read_engine
from camshaft.runtime.cuda.driver import gpus
from zoo.catalogue import find

_ROUNDS = 5
_CALIBRATION_SAMPLES = 16


def main(
    row: str,
    precisions: list[str],
    model: Annotated[
        Path | None, typer.Option(help="The row's ONNX file, if it is exported already.")
    ] = None,
) -> None:
    """Each engine is built with the default check. They take turns, so that all meet the same clocks."""
    chosen = parse_row(row)
    entry, engines = find(chosen.model), {}
    inputs = entry.example_inputs(chosen.batch)
    with tempfile.TemporaryDirectory() as folder:
        if model is None:
            from zoo.export import export
            from zoo.networks import seeded_network

            export(entry, seeded_network(entry), model := Path(folder, "model.onnx"))
        for precision in precisions:
            data = [entry.example_inputs(_CALIBRATION_SAMPLES)] if precision.endswith("8") else None
            shapes, path = entry.shapes(chosen.batch), Path(folder, precision)
            camshaft.build(model, precision=precision, shapes=shapes, device="cuda", calibration=data).save(
                path
            )
            engines[precision] = read_engine(path)
        rounds: dict[str, list[float]] = {precision: [] for precision in precisions}
        for _ in range(_ROUNDS):
            for precision, contents in engines.items():
                latency = device_latency(
                    contents, gpus()[0], inputs, Budget(seconds=0.3, warm_up_seconds=0.1)
                )
                assert latency is not None
                rounds[precision].append(latency.median)
    first = statistics.median(rounds[precisions[0]])
    for precision, times in rounds.items():
        median, error = statistics.median(times), max(c.error for c in engines[precision].provenance.checks)
        print(
            f"{row} {precision} on {gpus()[0].name}: {median:.3f} ms ({min(times):.3f} to {max(times):.3f}), "
            f"{first / median:.2f}x {precisions[0]}, check {error:.1e}"
        )


if __name__ == "__main__":
    typer.run(main)
