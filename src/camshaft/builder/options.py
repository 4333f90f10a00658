"""What a build can be asked for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from camshaft.builder.profiles import ShapeChoices
from camshaft.core.dtypes import Array
from camshaft.core.errors import OptionError
from camshaft.core.files import PathLike
from camshaft.precision.modes import find_precision

CheckInputs = Mapping[str, Array] | Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class BuildOptions:
    """The keyword arguments of `camshaft.build`."""

    precision: str = "fp32"
    shapes: ShapeChoices | None = None
    targets: Sequence[str] | None = None
    device: str | None = None
    check: bool = True
    check_inputs: CheckInputs | None = None
    workspace_bytes: int = 1 << 30
    timing_cache: PathLike | None = None
    strict: bool = False
    recipe: dict[str, Any] | None = None
    labels: Sequence[str] | None = None
    network: str | None = None

    def __post_init__(self) -> None:
        find_precision(self.precision)
        if not isinstance(self.workspace_bytes, int) or self.workspace_bytes < 0:
            raise OptionError(
                f"The workspace cannot be {self.workspace_bytes!r} bytes.", "Give a whole number, 0 or more."
            )
        if self.check_inputs is not None and not self.check:
            raise OptionError(
                "Check inputs were given, and the check is off.", "Drop one of the two options."
            )
        if isinstance(self.labels, str) or not all(isinstance(label, str) for label in self.labels or ()):
            raise OptionError("The labels are not a list of strings.", "Give one name for each class.")
        try:
            json.dumps(self.recipe, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"The recipe cannot be stored as JSON: {error}.",
                "Use plain numbers, strings, lists and dicts.",
            ) from None
