"""How an image becomes a network's input: the one recipe that an engine stores and every action uses."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from camshaft.core.errors import ModelError, OptionError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _square(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


def _fraction(value: Any) -> Any:
    """`1/255` as a number."""
    if not isinstance(value, str) or "/" not in value:
        return value
    try:
        above, below = map(Fraction, value.split("/"))
        return float(above / below)
    except (ValueError, ZeroDivisionError):
        return value


AnyCase = BeforeValidator(_lower)
OneOrMore = BeforeValidator(_listed)
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Positive = Annotated[_Finite, Field(gt=0)]
_Pixels = Annotated[int, Field(gt=0)]

Resize = Annotated[Literal["shorter_side", "stretch", "tao"], AnyCase]
Interpolation = Annotated[Literal["nearest", "bilinear", "bicubic", "lanczos", "box"], AnyCase]
Extent = Annotated[tuple[_Pixels, _Pixels], BeforeValidator(_square)]
"""Height and width; one number stands for both."""
Scale = Annotated[_Positive, BeforeValidator(_fraction)]
Mean = Annotated[tuple[_Finite, ...], Field(min_length=1), OneOrMore]
Std = Annotated[tuple[_Positive, ...], Field(min_length=1), OneOrMore]
ChannelOrder = Annotated[Literal["rgb", "bgr", "grey"], AnyCase]
Layout = Annotated[Literal["nchw", "nhwc"], AnyCase]


class Recipe(BaseModel):
    """Resize, crop the centre, order the channels, then (pixel x scale - mean) / std."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resize: Resize
    size: Extent | None = None
    """What to resize to before cropping. None leaves nothing to spare."""
    interpolation: Interpolation
    crop: Extent
    scale: Scale
    mean: Mean
    std: Std
    channel_order: ChannelOrder
    layout: Layout

    @property
    def channels(self) -> int:
        return 1 if self.channel_order == "grey" else 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image in the input tensor."""
        return (self.channels, *self.crop) if self.layout == "nchw" else (*self.crop, self.channels)

    @property
    def changes_values(self) -> bool:
        return self.scale != 1 or any(self.mean) or set(self.std) != {1}

    def __str__(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.model_dump(exclude_none=True).items())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise ValueError(f"{name} has {len(values)} values, for {self.channel_order} images")
        if max(self.mean) > 255 * self.scale:
            raise ValueError(
                f"mean {max(self.mean):g} lies beyond the scaled pixels, 0 to {255 * self.scale:g}; "
                "for a mean in 0 to 255, scale must be 1"
            )
        if self.size is None:
            return self
        if self.resize == "tao":
            raise ValueError("size has no meaning for resize tao; choose shorter_side or stretch")
        if self.resize == "shorter_side" and self.size[0] != self.size[1]:
            raise ValueError("size must be one number for resize shorter_side")
        if self.size[0] < self.crop[0] or self.size[1] < self.crop[1]:
            raise ValueError(f"size {format_shape(self.size)} is below the crop, {format_shape(self.crop)}")
        return self


def image_input(inputs: Sequence[TensorInfo]) -> TensorInfo:
    """The one input of a model that takes a batch of images."""
    if len(inputs) != 1 or (inputs[0].shape is not None and len(inputs[0].shape) != 4):
        found = ", ".join(f"{item.name} ({format_shape(item.shape or '?')})" for item in inputs)
        raise ModelError(
            f"This network takes one input of images, with four axes; the model takes {found or 'nothing'}.",
            "Check the model and the network's name. `camshaft build` and `camshaft run` take any model.",
        )
    return inputs[0]


def guess_layout(shape: Sequence[int | str]) -> Layout:
    return "nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw"


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Parts of a recipe, later ones winning."""
    settings: dict[str, Any] = {}
    for layer in layers:
        if layer.get("resize", settings.get("resize")) != settings.get("resize"):
            settings.pop("size", None)  # It belonged to the other way of resizing.
        settings |= layer
    return settings


def fit_recipe(settings: Mapping[str, Any], tensor: TensorInfo, shapes: Sequence[Sequence[int]]) -> Recipe:
    """`settings` completed from the input's usual shape, and held to the range of shapes that it takes."""
    smallest, usual, largest = shapes
    layout = settings.get("layout") or guess_layout(usual)
    channels, *crop = usual[1:] if layout == "nchw" else (usual[3], *usual[1:3])
    implied = {"layout": layout, "crop": crop, "channel_order": "grey" if channels == 1 else "rgb"}
    remedy = "State the model's own recipe in the spec's `preprocess` block."
    try:
        recipe = Recipe.model_validate(implied | dict(settings))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join([*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")])
        raise OptionError(f"The preprocessing recipe is wrong: {reason}.", remedy) from None
    if not all(
        low <= size <= high for low, size, high in zip(smallest[1:], recipe.shape, largest[1:], strict=True)
    ):
        raise OptionError(
            f"The recipe's crop, channel_order and layout give images of {format_shape(recipe.shape)}, "
            f"but the input {tensor.name} takes {format_shape(usual[1:])}.",
            remedy,
        )
    if not tensor.dtype.is_float and (recipe.changes_values or tensor.dtype in ("int8", "bool")):
        raise OptionError(
            f"The input {tensor.name} is {tensor.dtype}, which cannot hold the recipe's values.",
            "For a model that takes raw pixels, set preprocess.scale=1 preprocess.mean=0 preprocess.std=1.",
        )
    return recipe
