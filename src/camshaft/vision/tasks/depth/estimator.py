"""A depth network's inputs, and its map at the size of the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError, OptionError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter, Labels, Prediction, may_take_images, wrong_inputs
from camshaft.vision.geometry import Pair
from camshaft.vision.recipe import Extent, ImageShape, ShapeRange
from camshaft.vision.samples import Result


@dataclass(frozen=True)
class DepthPrediction(Prediction):
    depth: Array
    """FP32, at the image's size. For a stereo pair it is the disparity, in the left image's pixels."""


class DepthEstimator(Adapter):
    """The model's inputs tell mono from stereo. TAO's own specs do not do so reliably."""

    kind: ClassVar[str] = "depth"

    size: Extent | None = None
    """The height and width to run at, if the engine takes a range of them."""

    @property
    def images_per_sample(self) -> int:
        return 2

    def images_taken(self, inputs: Sequence[TensorInfo]) -> int:
        return len(inputs)

    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        if len(inputs) not in (1, 2) or not all(map(may_take_images, inputs)):
            raise wrong_inputs(inputs, "one input of images, or a left and a right one, with four axes")
        return sorted(inputs, key=lambda tensor: "right" in tensor.name.lower())

    def recipe_changes(self, shapes: ShapeRange) -> dict[str, Any]:
        smallest, largest = (ImageShape.of(shapes[end])[1:] for end in (0, -1))
        if self.size is None or smallest == largest:
            return {}
        if not all(low <= side <= high for low, side, high in zip(smallest, self.size, largest, strict=True)):
            raise OptionError(
                f"The engine takes images of {format_shape(smallest)} to {format_shape(largest)}, "
                f"not {format_shape(self.size)}.",
                "Change augmentation.crop_size, or build with other gen_trt_engine.min_height, max_height, "
                "min_width and max_width.",
            )
        return {"crop": self.size}

    def decode(self, result: Result, labels: Labels | None) -> DepthPrediction:
        return DepthPrediction(str(result.sample), map_at(result, result.geometry.original))


def raw_map(result: Result) -> Array:
    """The model's first output, as [h, w] of FP32."""
    output = result.outputs[0]
    if output.ndim < 2 or output.shape[:-2] not in ((), (1,)):
        raise ModelError(
            f"A depth network gives one map an image, but the model's first output, "
            f"{result.outputs.names[0]}, is {format_shape(('N', *output.shape))}.",
            "Check the model and the network's name.",
        )
    result.require_finite(output)
    return output.reshape(output.shape[-2:]).astype(np.float32)


def map_at(result: Result, size: Pair) -> Array:
    """The map for the whole image scaled to `size`, with NaN where the recipe cropped the image."""
    import cv2

    values, geometry = raw_map(result), result.geometry
    if geometry.resized != geometry.canvas:  # Padding goes first, or enlarging would blend it in.
        values = replace(geometry, original=geometry.resized).map_to_original(values, "linear", np.nan)
    values = cv2.resize(values, size[::-1], interpolation=cv2.INTER_CUBIC)
    if len(result.geometries) == 1:
        return values
    left, right = (image.original for image in result.geometries)
    if left != right:
        raise InputError(
            f"The left image {result.sample} is {format_shape(left[::-1])}, "
            f"but the right one is {format_shape(right[::-1])}.",
            "Give a rectified pair of one size.",
        )
    return values * (size[1] / geometry.resized[1])  # A disparity is a distance across.
