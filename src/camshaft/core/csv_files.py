"""CSV files, written so that a spreadsheet runs nothing in them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from camshaft.core.files import PathLike, atomic_writer

_FORMULA = re.compile(r"(?![+-]?[\d.]+(e[+-]?\d+)?\Z)(\s*[=+@-]|[\t\r])")


def write_csv(path: PathLike, rows: Iterable[Iterable[object]], header: Sequence[str] | None = None) -> None:
    """`rows` are written as they come. Text that looks like a formula gets an apostrophe before it."""
    with atomic_writer(path) as stream:
        for row in itertools.chain([header] if header else [], rows):
            line = io.StringIO()
            csv.writer(line).writerow(map(_as_text, row))
            stream.write(line.getvalue().removesuffix("\r\n").encode(errors="surrogateescape") + b"\n")


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str | Path) and _FORMULA.match(str(cell)) else cell
