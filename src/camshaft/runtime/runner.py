"""What every back end offers."""

from collections.abc import Mapping
from typing import Protocol

from camshaft.core.dtypes import Array
from camshaft.core.shapes import Sizes


class Runner(Protocol):
    """Runs one engine on one device, for one thread at a time."""

    def run(self, inputs: Mapping[str, Array], profile: int, sizes: Sizes) -> dict[str, Array]:
        """The outputs by name. `profile` and `sizes` are what `binding.bind` gave for `inputs`."""

    def close(self) -> None:
        """Release what the runner holds."""
