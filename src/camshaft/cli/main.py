"""The entry point: the commands, logging, progress and exit codes."""

import contextlib
import gc
import logging
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from camshaft.cli import (
    actions,
    bench,
    build,
    compare,
    doctor,
    export,
    inspect,
    jobs,
    mcp,
    profile,
    refit,
    retarget,
    run,
    serve,
    skills,
    strip,
    surgery,
    view,
)
from camshaft.cli.failures import INTERRUPTED, VERBOSE, exit_status, explain, unwinding_when_interrupted
from camshaft.cli.groups import Group
from camshaft.cli.terminal import reporting_to_stderr
from camshaft.cli.trtexec import command as trtexec
from camshaft.core.redaction import redacted, without_credentials
from camshaft.core.version import __version__
from camshaft.workflow.networks.table import NETWORKS

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's own setting, every batch of images sets off the collector."""


class _Root(Group):
    """Gives networks their actions, and keeps secrets out of complaints that quote the command line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        actions.share_with_networks(self.commands)

    def make_context(self, *arguments: Any, **options: Any) -> Any:
        with _complaints_redacted():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: Any) -> Any:
        with _complaints_redacted():
            return super().invoke(ctx)

    def shell_complete(self, ctx: Any, incomplete: str) -> Any:
        """Networks are hidden from `--help`, where they would bury the commands."""
        for network in NETWORKS:
            self.commands[network].hidden = False
        return super().shell_complete(ctx, incomplete)


@contextlib.contextmanager
def _complaints_redacted() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Their base class is Click's or Typer's own, by version.
        complaint: Any = error
        if hasattr(complaint, "format_message"):
            message = redacted(complaint.format_message())
            complaint.format_message = lambda: message
        raise


app = typer.Typer(
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=actions.EPILOG,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"camshaft {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    verbose: Annotated[
        bool, typer.Option(VERBOSE, help="Log details, and tracebacks of errors. Goes anywhere on the line.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn an ONNX model into a fast, checked, portable GPU engine."""


for _command in (
    build.build,
    run.run,
    inspect.inspect,
    bench.bench,
    profile.profile,
    view.view,
    compare.compare,
    serve.serve,
    retarget.retarget,
    strip.strip,
    refit.refit,
    doctor.doctor,
    mcp.mcp,
):
    app.command()(_command)
app.add_typer(surgery.app, name="surgery")
app.add_typer(export.app, name="export")
app.add_typer(jobs.app, name="jobs")
app.add_typer(skills.app, name="skills")
trtexec.register(app)
actions.register(app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default this process's, and exit."""
    if arguments is None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    given = list(sys.argv[1:] if arguments is None else arguments)
    # Taken out here, so that every command accepts it without declaring it.
    end = given.index("--") if "--" in given else len(given)
    rest = [argument for argument in given[:end] if argument != VERBOSE] + given[end:]
    verbose = len(rest) < len(given)
    try:
        with unwinding_when_interrupted(), reporting_to_stderr(logging.DEBUG if verbose else logging.INFO):
            app(jobs.rerouted(rest), prog_name="camshaft")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        if verbose:
            print(without_credentials(traceback.format_exc()), end="", file=sys.stderr)
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(exit_status(error))
