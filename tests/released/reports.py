"""The keys that commands print with `--json`, found by running them on the stored files."""

import contextlib
import io
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from camshaft.cli.main import main

STORED = Path(__file__).with_name("format_1")
BRIEFLY = "--device cpu --duration 0 --warm-up 0"
LINES = {
    "inspect ENGINE": "inspect int8-stripped.engine",
    "inspect MODEL": "inspect classifier.onnx",
    "bench": f"bench fp16.engine {BRIEFLY}",
    "profile": f"profile fp16.engine {BRIEFLY}",
    "compare": "compare fp16.engine classifier.onnx --device cpu",
    "jobs list": "jobs list",
    "doctor": "doctor",
}
KEYED_BY_DATA = {"operators", "opsets", "packages", "profiles", "shapes", "targets", "unchecked", "versions"}
FILLED_BY_THE_MACHINE = {"gpus", "problems"}


def reports():
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(STORED, Path(scratch, "stored"))
        with contextlib.chdir(folder), mock.patch.dict(os.environ, CAMSHAFT_JOBS_DIR=str(folder / "jobs")):
            printed = {name: _printed_by(line) for name, line in LINES.items()}
    for name, report in printed.items():
        yield f"json {name}", sorted(set(_dotted_keys(report)))


def _printed_by(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*line.split(), "--json"])
    return json.loads(printed.getvalue())


def _dotted_keys(value, path=()):
    parent = path[-1] if path else None
    if isinstance(value, list) and parent not in FILLED_BY_THE_MACHINE:
        for item in value:
            yield from _dotted_keys(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = (*path, "*" if parent in KEYED_BY_DATA else key)
            yield ".".join(inner)
            yield from _dotted_keys(item, inner)
