"""TAO's DepthNet: Depth Anything for single images, and FoundationStereo for pairs."""

import logging
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from camshaft.core.errors import OptionError
from camshaft.vision import recipe
from camshaft.vision.tasks.depth.estimator import DepthEstimator
from camshaft.vision.tasks.depth.files import DataFile
from camshaft.vision.tasks.depth.scores import MonoScoring, StereoScoring
from camshaft.vision.tasks.depth.task import Depth
from camshaft.workflow.document import MissingValueError
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Section
from camshaft.workflow.spec import BatchSize, Running, Spec

log = logging.getLogger(__name__)

_Positive = Annotated[float, Field(gt=0)]
_SPLITS = {Action.EVALUATE: "test_dataset", Action.INFERENCE: "infer_dataset"}
_NYU_LIKE = ("nyudv2", "mono", "relativemono")
_KITTI_SCALE = 256
_NEAREST = 0.001


class Model(Section):
    shared_with_training = True
    unused = (
        "mono_backbone stereo_backbone hidden_dims corr_radius cv_group train_iters valid_iters volume_dim "
        "low_memory mixed_precision n_gru_layers corr_levels n_downsample encoder max_disparity"
    )

    model_type: str = ""


class DataSource(Section):
    model_config = Section.model_config | {"extra": "forbid"}

    dataset_name: str = ""
    data_file: Location | None = None
    truth_scale: _Positive | None = None

    @field_validator("data_file", mode="before")
    @classmethod
    def _empty_is_missing(cls, value: Any) -> Any:
        return value or None


class Augmentation(Section):
    shared_with_training = True
    unused = (
        "min_scale max_scale do_flip yjitter_prob gamma color_aug_prob color_aug_brightness "
        "color_aug_contrast color_aug_saturation color_aug_hue_range eraser_aug_prob spatial_aug_prob "
        "stretch_prob max_stretch h_flip_prob v_flip_prob hshift_prob crop_min_valid_disp_ratio"
    )

    crop_size: recipe.Extent | None = None
    input_mean: recipe.Mean | None = None
    input_std: recipe.Std | None = None


class Split(Section):
    shared_with_training = True
    unused = "workers pin_memory"

    data_sources: Annotated[list[DataSource], Field(min_length=1)]
    batch_size: BatchSize | None = None
    augmentation: Augmentation


class Dataset(Section):
    shared_with_training = True
    unused = (
        "dataset_name normalize_depth baseline focal_x train_dataset val_dataset quant_calibration_dataset"
    )

    min_depth: Annotated[float, Field(ge=0)] = _NEAREST
    max_depth: _Positive = 10
    max_disparity: _Positive = 416
    test_dataset: Split
    infer_dataset: Split

    @model_validator(mode="after")
    def _depths_ascend(self) -> Self:
        if (
            self.is_readable("min_depth")
            and self.is_readable("max_depth")
            and self.min_depth >= self.max_depth
        ):
            raise ValueError("min_depth must be below max_depth")
        return self


class Sized(Running):
    input_height: Count | None = None
    input_width: Count | None = None


class Evaluate(Sized):
    score_at: Annotated[Literal["engine", "image"], recipe.AnyCase] = "engine"
    native_padded: bool = False


class Inference(Sized):
    unused = "conf_threshold"

    save_raw_npy: bool = False
    save_raw_pfm: bool = False


class DepthNet(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "cv_linear_float",
        **recipe.IMAGENET,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {
        action: (f"dataset.{split}",) for action, split in _SPLITS.items()
    }

    model: Model
    dataset: Dataset
    evaluate: Evaluate
    inference: Inference

    def adapter(self, action: Action) -> DepthEstimator:
        return DepthEstimator(size=None if action is Action.GEN_TRT_ENGINE else self._size(action))

    def task(self, action: Action) -> Depth:
        dataset, sources = self.dataset, self._split(action).data_sources
        if action is Action.EVALUATE and self.evaluate.native_padded:
            log.warning("evaluate.native_padded has no effect: images are resized to the engine's input.")
        names = (self.model.model_type, *(source.dataset_name for source in sources))
        relative = any("relative" in name.lower() for name in names)
        return Depth(
            [
                _data_file(source, f"dataset.{_SPLITS[action]}.data_sources.{n}")
                for n, source in enumerate(sources)
            ],
            MonoScoring(relative, dataset.min_depth or _NEAREST, dataset.max_depth),
            StereoScoring(dataset.max_disparity, self.evaluate.if_given("score_at") == "image"),
            save_npy=bool(self.inference.if_given("save_raw_npy")),
            save_pfm=bool(self.inference.if_given("save_raw_pfm")),
        )

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self._split(action).batch_size

    def training_size(self) -> tuple[int, int] | None:
        return self._size(Action.EVALUATE) or self._size(Action.INFERENCE)

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name in ("mean", "std"):
            given = {self._split(action).augmentation.if_given(f"input_{name}") for action in _SPLITS} - {
                None
            }
            if len(given) > 1:
                raise OptionError(
                    f"test_dataset and infer_dataset differ in augmentation.input_{name}.",
                    "Give both the values that the model was trained with.",
                )
            settings |= {name: given.pop()} if given else {}
        return settings | super().stated_recipe(image)

    def _split(self, action: Action) -> Split:
        return self.dataset.test_dataset if action is Action.EVALUATE else self.dataset.infer_dataset

    def _size(self, action: Action) -> tuple[int, int] | None:
        height, width = (self.running(action).if_given(f"input_{side}") for side in ("height", "width"))
        crop: tuple[int, int] | None = self._split(action).augmentation.if_given("crop_size")
        return crop or ((height, width) if height and width else None)


def _data_file(source: DataSource, key: str) -> DataFile:
    if source.data_file is None:
        raise MissingValueError(f"{key}.data_file")
    name = source.dataset_name.lower()
    scale = source.truth_scale or (_KITTI_SCALE if name.startswith("kitti") else None)
    return DataFile(source.data_file, scale, name.startswith(_NYU_LIKE))
