"""A component's images tiled beside its goldens', and one score from the model's outputs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from camshaft.core.dtypes import Array
from camshaft.core.errors import ModelError, OptionError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter, Labels, Prediction, may_take_images, wrong_inputs
from camshaft.vision.recipe import guess_layout
from camshaft.vision.samples import Result
from camshaft.vision.scores import sigmoid


@dataclass(frozen=True)
class InspectionPrediction(Prediction):
    score: float
    """A distance from the golden, or the probability of a defect."""
    defect: bool


class Inspector(Adapter):
    """A sample's images are the component under each light, then each golden under each light."""

    kind: ClassVar[str] = "inspection"
    tiles_images: ClassVar[bool] = True

    margin: FiniteFloat = 2.0
    """A score above it is a defect."""
    grid: tuple[PositiveInt, PositiveInt] = (1, 1)
    """The rows and columns in which an input holds the lights."""

    @property
    def lights(self) -> int:
        return math.prod(self.grid)

    @property
    def images_per_sample(self) -> int:
        return 2 * self.lights

    def images_taken(self, inputs: Sequence[TensorInfo]) -> int:
        return self.lights * (1 + (golden_count(inputs) or 1))

    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        if len(inputs) != 2 or not may_take_images(inputs[0]) or len(inputs[1].shape or "NCHW") not in (4, 5):
            raise wrong_inputs(inputs, "an input of components, with four axes, then one of their goldens")
        return inputs

    def image_shape(self, shape: Sequence[int]) -> Sequence[int]:
        down = _height_axis(shape)
        sides = shape[down : down + 2]
        if any(side % count for side, count in zip(sides, self.grid, strict=True)):
            raise OptionError(
                f"The model's height and width, {format_shape(sides)}, do not divide into "
                f"{format_shape(self.grid)} lights.",
                "Give input_map, concat_type and grid_map as they were in training.",
            )
        return *shape[:down], sides[0] // self.grid[0], sides[1] // self.grid[1], *shape[down + 2 :]

    def arrange(self, images: Sequence[Array], inputs: Sequence[TensorInfo]) -> dict[str, Array]:
        down = _height_axis(inputs[0].shape or ()) - 1
        rows = _joined(list(images), self.grid[1], down + 1)
        component, *goldens = _joined(rows, self.grid[0], down)
        count = golden_count(inputs)
        golden = np.stack(list(itertools.islice(itertools.cycle(goldens), count))) if count else goldens[0]
        return {inputs[0].name: component, inputs[1].name: golden}

    def decode(self, result: Result, labels: Labels | None) -> InspectionPrediction:
        score = score_of(result)
        if self.margin >= 1 and gives_probabilities(_shapes(result)):
            raise OptionError(
                f"This model's scores are probabilities, so none can exceed the margin, {self.margin:g}.",
                "Pass a margin below 1, such as margin=0.5.",
            )
        return InspectionPrediction(str(result.sample), score, score > self.margin)


def golden_count(inputs: Sequence[TensorInfo]) -> int | None:
    """None if the second input has no axis of goldens."""
    shape = inputs[1].shape or ()
    return int(shape[1]) if len(shape) == 5 else None


def gives_probabilities(shapes: Sequence[Sequence[int | str]]) -> bool:
    """For the shapes of a model's outputs, less the batch."""
    return [[extent for extent in shape if extent != 1] for shape in shapes] == [[2]]


def score_of(result: Result) -> float:
    """From two embeddings, two logits, or a distance."""
    first, *others = (result.outputs[name].astype(np.float64).ravel() for name in result.outputs.names)
    shapes = _shapes(result)
    if len(others) == 1 and shapes[0] == shapes[1]:
        score = float(np.linalg.norm(first - others[0]))
    elif gives_probabilities(shapes):
        score = float(sigmoid(first[1] - first[0]))
    elif not others and first.size == 1:
        score = float(first[0])
    else:
        found = ", ".join(format_shape(("N", *shape)) for shape in shapes)
        raise ModelError(
            f"An inspection network gives two embeddings, two logits or a distance; the model gives {found}.",
            "Check the model and the network's name. For maps of change, use visual_changenet task=segment.",
        )
    result.require_finite(score)
    return score


def _shapes(result: Result) -> list[tuple[int, ...]]:
    return [result.outputs[name].shape for name in result.outputs.names]


def _height_axis(shape: Sequence[int | str]) -> int:
    return 2 if guess_layout(shape) == "nchw" else 1


def _joined(tiles: Sequence[Array], count: int, axis: int) -> list[Array]:
    return [np.concatenate(tiles[start : start + count], axis) for start in range(0, len(tiles), count)]
