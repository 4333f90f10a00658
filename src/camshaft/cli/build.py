"""`camshaft build`."""

import time
from typing import Annotated

import typer

from camshaft import api
from camshaft.cli import options
from camshaft.core.errors import OptionError
from camshaft.core.files import check_destination
from camshaft.core.npz import read_arrays


def build(
    model: Annotated[str, typer.Argument(metavar="MODEL.onnx", help="The model.", show_default=False)],
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="ENGINE", help="Where to write the engine.")
    ],
    precision: Annotated[str, typer.Option(metavar="P", help="fp32, tf32 or fp16.")] = "fp32",
    shapes: options.ShapesFlag = None,
    min_shapes: options.MinShapesFlag = None,
    opt_shapes: options.OptShapesFlag = None,
    max_shapes: options.MaxShapesFlag = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="sm_90", help="A GPU architecture; may be repeated. Default: those present."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            "--device", metavar="DEVICE", help="Where to tune and check. Default: the best present."
        ),
    ] = None,
    check_inputs: Annotated[
        str | None, typer.Option(metavar="IN.npz", help="Check with these arrays, not generated ones.")
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Skip the check against the reference.")
    ] = False,
    timing_cache: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Remember the fastest tactics here, not in the user's cache."),
    ] = None,
    workspace: Annotated[
        int, typer.Option(metavar="MiB", min=0, help="The most scratch memory for one kernel.")
    ] = 1024,
    strict: Annotated[bool, typer.Option("--strict", help="Refuse to leave any node to the CPU.")] = False,
) -> None:
    """Compile an ONNX model to an engine, and check it."""
    ranges = options.parse_ranges(shapes, min_shapes, opt_shapes, max_shapes)
    if no_check and check_inputs is not None:
        raise OptionError("--check-inputs has no effect with --no-check.", "Leave out one of them.")
    check_destination(output, model, check_inputs, timing_cache)
    start = time.monotonic()
    engine = api.build(
        model,
        precision=precision,
        shapes=ranges,
        targets=[name.strip() for names in target for name in names.split(",")] if target else None,
        device=device,
        check=not no_check,
        check_inputs=None if check_inputs is None else read_arrays(check_inputs),
        workspace_bytes=workspace << 20,
        timing_cache=timing_cache,
        strict=strict,
    )
    engine.save(output)
    print(f"Built {output} ({engine.precision}) in {time.monotonic() - start:.1f} s.")
