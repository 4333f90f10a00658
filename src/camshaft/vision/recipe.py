"""How an image becomes a network's input: the one recipe that an engine stores and every action uses."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from camshaft.core.errors import OptionError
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

Resize = Annotated[
    Literal["shorter_side", "stretch", "tao", "letterbox", "letterbox_centred", "bounded"], AnyCase
]
_PillowFilter = Literal["nearest", "bilinear", "bicubic", "lanczos", "box"]
_OpenCvFilter = Literal["cv_nearest", "cv_linear", "cv_linear_float", "cv_cubic", "cv_area"]
Interpolation = Annotated[Literal[_PillowFilter, _OpenCvFilter], AnyCase]
Colour = Annotated[tuple[Annotated[float, Field(ge=0, le=255)], ...], Field(min_length=1), OneOrMore]
Extent = Annotated[tuple[_Pixels, _Pixels], BeforeValidator(_square)]
"""Height and width; one number stands for both."""
Scale = Annotated[_Positive, BeforeValidator(_fraction)]
Mean = Annotated[tuple[_Finite, ...], Field(min_length=1), OneOrMore]
Std = Annotated[tuple[_Positive, ...], Field(min_length=1), OneOrMore]
ChannelOrder = Annotated[Literal["rgb", "bgr", "grey"], AnyCase]
Layout = Annotated[Literal["nchw", "nhwc"], AnyCase]
ShapeRange = Sequence[Sequence[int]]
"""The smallest, usual and largest shape of an input."""

IMAGENET = {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
RAW_PIXELS = {"scale": 1, "mean": 0, "std": 1}
_PADDING = ("letterbox", "letterbox_centred", "bounded")


class ImageShape(NamedTuple):
    channels: int
    height: int
    width: int

    @classmethod
    def of(cls, shape: Sequence[int], layout: str | None = None) -> Self:
        """From the shape of a batch."""
        return cls(*shape[1:]) if (layout or guess_layout(shape)) == "nchw" else cls(shape[3], *shape[1:3])


class Recipe(BaseModel):
    """Resize, crop or pad, order the channels, then (pixel x scale - mean) / std."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resize: Resize
    size: Extent | None = None
    """What to resize to before cropping. None leaves nothing to spare."""
    max_size: _Pixels | None = None
    """For `bounded`, the limit on the longer side."""
    interpolation: Interpolation
    crop: Extent | None = None
    """The height and width in the tensor. Only `bounded` may leave them to each image."""
    pad: Colour | None = None
    """The padding's pixel, in `channel_order`. None puts zeros in the tensor."""
    scale: Scale
    mean: Mean
    std: Std
    channel_order: ChannelOrder
    layout: Layout

    @property
    def channels(self) -> int:
        return 1 if self.channel_order == "grey" else 3

    @property
    def mode(self) -> Literal["RGB", "L"]:
        """What Pillow decodes to."""
        return "L" if self.channels == 1 else "RGB"

    def shape_at(self, height: int, width: int) -> tuple[int, int, int]:
        """Of one image in the input tensor."""
        return (self.channels, height, width) if self.layout == "nchw" else (height, width, self.channels)

    @property
    def changes_values(self) -> bool:
        return self.scale != 1 or any(self.mean) or set(self.std) != {1}

    def __str__(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.model_dump(exclude_none=True).items())

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name, values in (("mean", self.mean), ("std", self.std), ("pad", self.pad or (0,))):
            if len(values) not in (1, self.channels):
                raise ValueError(f"{name} has {len(values)} values, for {self.channel_order} images")
        if max(self.mean) > 255 * self.scale:
            raise ValueError(
                f"mean {max(self.mean):g} lies beyond the scaled pixels, 0 to {255 * self.scale:g}; "
                "for a mean in 0 to 255, scale must be 1"
            )
        return self

    @model_validator(mode="after")
    def _sizes_suit_the_resize(self) -> Self:
        bounded = self.resize == "bounded"
        for name, applies in (
            ("size", self.resize in ("shorter_side", "stretch", "bounded")),
            ("max_size", bounded),
            ("pad", self.resize in _PADDING),
        ):
            if getattr(self, name) is not None and not applies:
                raise ValueError(f"{name} has no meaning for resize {self.resize}")
        if self.size and self.resize != "stretch" and self.size[0] != self.size[1]:
            raise ValueError(f"size must be one number for resize {self.resize}")
        if bounded:
            if self.size is None or self.max_size is None or self.max_size < self.size[0]:
                raise ValueError("resize bounded needs a size, and a max_size that is no smaller")
        elif self.crop is None:
            raise ValueError(f"resize {self.resize} needs a crop")
        elif self.size and (self.size[0] < self.crop[0] or self.size[1] < self.crop[1]):
            raise ValueError(f"size {format_shape(self.size)} is below the crop, {format_shape(self.crop)}")
        return self


def guess_layout(shape: Sequence[int | str]) -> Layout:
    return "nhwc" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "nchw"


def lies_within(shape: Sequence[int], shapes: ShapeRange) -> bool:
    """Whether an input takes samples of `shape`, which has no batch axis."""
    lows, highs = shapes[0][1:], shapes[-1][1:]
    return len(shape) == len(lows) and all(a <= n <= b for a, n, b in zip(lows, shape, highs, strict=True))


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Parts of a recipe, later ones winning."""
    settings: dict[str, Any] = {}
    for layer in layers:
        if layer.get("resize", settings.get("resize")) != settings.get("resize"):
            for key in ("size", "max_size", "pad"):  # They belonged to the other way of resizing.
                settings.pop(key, None)
        settings |= layer
    return settings


def fit_recipe(settings: Mapping[str, Any], tensor: TensorInfo, shapes: ShapeRange) -> Recipe:
    """`settings` completed from the input's usual shape, and held to the range of shapes that it takes."""
    smallest, usual, largest = shapes
    layout = settings.get("layout") or guess_layout(usual)
    channels, height, width = ImageShape.of(usual, layout)
    implied: dict[str, Any] = {"layout": layout, "channel_order": "grey" if channels == 1 else "rgb"}
    if settings.get("resize") != "bounded" or smallest[1:] == largest[1:]:
        implied["crop"] = (height, width)
    remedy = "State the model's own recipe in the spec's `preprocess` block."
    try:
        recipe = Recipe.model_validate(implied | {k: v for k, v in settings.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join([*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")])
        raise OptionError(f"The preprocessing recipe is wrong: {reason}.", remedy) from None
    shape = recipe.shape_at(*recipe.crop or (height, width))
    if not lies_within(shape, shapes):
        raise OptionError(
            f"The recipe's crop, channel_order and layout give images of {format_shape(shape)}, "
            f"but the input {tensor.name} takes {format_shape(usual[1:])}.",
            remedy,
        )
    if not tensor.dtype.is_float and (recipe.changes_values or tensor.dtype in ("int8", "bool")):
        raise OptionError(
            f"The input {tensor.name} is {tensor.dtype}, which cannot hold the recipe's values.",
            "For a model that takes raw pixels, set preprocess.scale=1 preprocess.mean=0 preprocess.std=1.",
        )
    return recipe
