"""What the zoo knows about one model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from camshaft.core.dtypes import Array
from zoo.distance import elementwise
from zoo.inputs import Input


@dataclass(frozen=True)
class Entry:
    architecture: str
    """A class in `transformers`, or one of `zoo.networks.CUSTOM`."""
    config: Mapping[str, Any]
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    distance: Callable[[Sequence[Array], Sequence[Array]], float] = elementwise
    """How far outputs are from the reference's, both in the order of `outputs`."""

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @property
    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        """For each input, the names of the axes that an export leaves dynamic."""
        return {each.name: {0: "batch", **dict(each.free_axes)} for each in self.inputs}

    def shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        return {each.name: (batch, *each.sample_shape) for each in self.inputs}

    def example_inputs(self, batch: int, seed: int = 0) -> dict[str, Array]:
        """Distinct samples. A smaller batch is the start of a larger one."""
        examples = {}
        for position, each in enumerate(self.inputs):
            random = np.random.default_rng([seed, position])
            examples[each.name] = np.stack([each.draw(random, each.sample_shape) for _ in range(batch)])
        return examples
