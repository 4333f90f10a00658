"""The zoo's command line."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated

import typer

from camshaft.core.errors import OptionError
from camshaft.core.shapes import format_shape
from zoo.catalogue import NAMES, find

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_models() -> None:
    """Print each model's name and the shapes of its inputs at batch 1."""
    for name in NAMES:
        shapes = (f"{each}:{format_shape(shape)}" for each, shape in find(name).shapes(1).items())
        typer.echo(f"{name:22}{' '.join(shapes)}")


@app.command("export")
def export_models(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Models, or `all`.")],
    folder: Annotated[Path, typer.Option("--output", "-o", file_okay=False, help="Where to write them.")],
    tiny: Annotated[bool, typer.Option("--tiny", help="Export the tiny versions.")] = False,
    dynamo: Annotated[bool, typer.Option("--dynamo", help="Use the dynamo exporter.")] = False,
    jobs: Annotated[int, typer.Option(min=1, help="How many to export at once.")] = os.cpu_count() or 1,
) -> None:
    """Write NAME.onnx (with --dynamo, NAME.dynamo.onnx) for each model, unless that file exists."""
    chosen = NAMES if names == ["all"] else names
    suffix = ".dynamo.onnx" if dynamo else ".onnx"
    try:
        for name in chosen:
            find(name)
    except OptionError as error:
        raise typer.BadParameter(str(error)) from None
    paths = {name: folder / f"{name}{suffix}" for name in chosen}
    missing = {name: path for name, path in paths.items() if not path.exists()}
    for name in paths.keys() - missing.keys():
        typer.echo(f"kept {paths[name]}")
    if not missing:
        return

    workers = min(jobs, len(missing))
    threads = max(jobs // workers, 1)
    failed = False
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        exports = {
            pool.submit(_export, name, path, tiny, dynamo, threads): path for name, path in missing.items()
        }
        for finished in as_completed(exports):
            if failure := finished.exception():
                typer.echo(f"Cannot export {exports[finished]}: {failure}", err=True)
                failed = True
            else:
                typer.echo(f"wrote {exports[finished]}")
    raise typer.Exit(int(failed))


def _export(name: str, path: Path, tiny: bool, dynamo: bool, threads: int) -> None:
    # Imported in the workers alone: it takes seconds.
    import torch

    from zoo.export import export
    from zoo.networks import seeded_network

    torch.set_num_threads(threads)
    entry = find(name, tiny=tiny)
    export(entry, seeded_network(entry), path, dynamo=dynamo)
