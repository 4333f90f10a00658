"""SegFormer, and any other model that gives a map of scores for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Labels
from camshaft.vision.tasks.segmentation.adapters import Segmenter
from camshaft.vision.tasks.segmentation.datasets import MaskFolders
from camshaft.vision.tasks.segmentation.palette import Entries, Palette
from camshaft.vision.tasks.segmentation.task import Segmentation
from camshaft.workflow.document import MissingValueError
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import BatchSize, Running, Spec, stated


class Model(Section):
    shared_with_training = True
    unused = "backbone decode_head input_height input_width activation_checkpoint"


class Statistics(Section):
    shared_with_training = True
    unused = (
        "random_flip random_rotate random_color with_scale_random_crop with_random_crop with_random_blur "
        "to_rgb"
    )

    mean: recipe.Mean | None = None
    std: recipe.Std | None = None


class Segment(Section):
    shared_with_training = True
    unused = "dataset num_classes workers shuffle train_split test_split quant_calibration_dataset"

    root_dir: Location
    validation_split: str = "val"
    predict_split: str = "test"
    img_size: Count | None = None
    batch_size: BatchSize | None = None
    label_transform: Annotated[Literal["norm", "none", "None"], recipe.AnyCase] = "norm"
    palette: Entries = Field(default_factory=list)
    augmentation: Statistics


class Resize(Section):
    shared_with_training = True
    unused = "img_scale ratio_range"

    keep_ratio: bool | None = None


class Augmentation(Section):
    shared_with_training = True
    unused = "random_crop random_flip color_aug"

    resize: Resize


class Pipeline(Section):
    shared_with_training = True
    unused = "img_norm_cfg multi_scale Pad CollectKeys"

    augmentation_config: Augmentation


class TestDataset(Section):
    img_dir: Location | None = None
    ann_dir: Location | None = None
    pipeline: Pipeline


class Dataset(Section):
    """Beside `segment` are the keys that TAO 5 had in its place."""

    shared_with_training = True
    unused = "data_root train_dataset val_dataset workers_per_gpu repeat_data_times seg_map_suffix img_suffix"

    segment: Segment
    test_dataset: TestDataset
    img_norm_cfg: Statistics
    palette: Entries = Field(default_factory=list)
    input_type: Annotated[Literal["rgb", "grayscale"], recipe.AnyCase] = "rgb"
    batch_size: BatchSize | None = None


class Inference(Running):
    images: Locations | None = None


class Segformer(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "bilinear",
        "scale": 1 / 255,
        "mean": 0.5,
        "std": 0.5,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {
        Action.EVALUATE: ("dataset.segment.root_dir", "dataset.test_dataset"),
        Action.INFERENCE: ("dataset.segment.root_dir", "dataset.test_dataset.img_dir"),
    }

    model: Model
    dataset: Dataset
    inference: Inference

    def adapter(self, action: Action) -> Segmenter:
        return Segmenter()

    def task(self, action: Action) -> Segmentation:
        return Segmentation(Segmenter(), self._palette(), self._read_dataset, self._images, "vis_overlay")

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        count = Segmenter().class_count(outputs)
        if not (self.dataset.segment.if_given("palette") or self.dataset.if_given("palette")):
            return None
        return self._palette().classes(count, None, ()).names

    def idle_sections(self) -> tuple[str, ...]:
        folders = self.dataset.test_dataset
        return ("dataset.segment",) if not folders.is_readable("img_dir") or folders.img_dir else ()

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self.dataset.segment.batch_size or self.dataset.batch_size

    def training_size(self) -> int | None:
        return self.dataset.segment.img_size

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        dataset = self.dataset
        older: dict[str, Any] = {
            k: [n / 255 for n in values] for k, values in stated(dataset.img_norm_cfg).items()
        }
        if dataset.test_dataset.pipeline.augmentation_config.resize.keep_ratio:
            older["resize"] = "letterbox"
        return older | stated(dataset.segment.augmentation) | super().stated_recipe(image)

    def _palette(self) -> Palette:
        dataset = self.dataset
        if dataset.palette and not dataset.segment.palette:
            return Palette(dataset.palette, binary=dataset.input_type == "grayscale")
        return Palette(dataset.segment.palette, binary=dataset.segment.label_transform == "norm")

    def _read_dataset(self) -> MaskFolders:
        segment, folders = self.dataset.segment, self.dataset.test_dataset
        if folders.img_dir is None:
            images, masks = (
                segment.root_dir / kind / segment.validation_split for kind in ("images", "masks")
            )
            return MaskFolders(images, masks, self._palette())
        if folders.ann_dir is None:
            raise MissingValueError("dataset.test_dataset.ann_dir")
        return MaskFolders(folders.img_dir, folders.ann_dir, self._palette())

    def _images(self) -> Sequence[Path]:
        segment = self.dataset.segment
        return self.inference.images or [
            self.dataset.test_dataset.img_dir or segment.root_dir / "images" / segment.predict_split
        ]
