"""What one line of the table measures."""

import re
from dataclasses import dataclass

from camshaft.core.errors import OptionError
from zoo.catalogue import find


@dataclass(frozen=True, order=True)
class Row:
    model: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}:{self.batch}"


def parse_row(text: str) -> Row:
    parts = re.fullmatch(r"([^:]+):([1-9][0-9]{0,8})", text)
    if parts is None:
        raise OptionError(f"{text!r} is not a row.", "Write MODEL:BATCH, such as resnet50:128.")
    find(parts[1])
    return Row(parts[1], int(parts[2]))
