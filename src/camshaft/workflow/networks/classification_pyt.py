"""TAO's PyTorch classifiers, and any other classifier that states its `preprocess` block."""

import logging
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from camshaft.vision import recipe
from camshaft.vision.classes import CLASSES_FILE
from camshaft.vision.classification import Classification
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Section
from camshaft.workflow.spec import BatchSize, Spec, stated

log = logging.getLogger(__name__)


class Head(Section):
    shared_with_training = True
    unused = "type in_channels num_classes loss custom_args"

    topk: Annotated[list[Count], Field(min_length=1), recipe.OneOrMore] = Field(default_factory=lambda: [1])
    binary: bool = False


class Model(Section):
    shared_with_training = True
    unused = "backbone"

    head: Head


class Augmentation(Section):
    shared_with_training = True
    unused = (
        "random_flip random_rotate random_color random_erase random_aug with_scale_random_crop "
        "with_random_blur with_random_crop mixup_cutmix mixup_alpha"
    )

    mean: recipe.Mean | None = None
    std: recipe.Std | None = None


class Split(Section):
    images_dir: Location


class Dataset(Section):
    shared_with_training = True
    unused = (
        "dataset num_classes workers shuffle train_dataset train_nolabel val_dataset "
        "quant_calibration_dataset"
    )

    root_dir: Location | None = None
    classes_file: Location | None = None
    img_size: Count | None = None
    batch_size: BatchSize | None = None
    augmentation: Augmentation
    test_dataset: Split


class ClassificationPyt(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "tao",
        "interpolation": "bicubic",
        "scale": 1 / 255,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    }
    image_keys: ClassVar[dict[Action, str]] = dict.fromkeys(
        (Action.EVALUATE, Action.INFERENCE), "dataset.test_dataset.images_dir"
    )

    model: Model
    dataset: Dataset

    def task(self, action: Action) -> Classification:
        head = self.model.head
        return Classification(self._classes_file(action), head.topk[0], head.binary)

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self.dataset.batch_size

    def training_size(self) -> int | None:
        return self.dataset.img_size

    def stated_recipe(self) -> dict[str, Any]:
        return stated(self.dataset.augmentation) | super().stated_recipe()

    def _classes_file(self, action: Action) -> Path | None:
        # An engine is often built far from the data, and needs no labels.
        building = action is Action.GEN_TRT_ENGINE
        listed, root = (
            None if building and not self.dataset.is_readable(name) else getattr(self.dataset, name)
            for name in ("classes_file", "root_dir")
        )
        path: Path | None = listed or (root and root / CLASSES_FILE)
        if path is None or path.exists() or (listed and not building):
            return path
        log.warning("There is no %s, so it gives no class names.", path)
        return None
