"""TAO's PyTorch classifiers, and any other classifier that states its `preprocess` block."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Labels
from camshaft.vision.classes import CLASSES_FILE
from camshaft.vision.tasks.classification import Classification, Classifier
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Locations, Section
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
    images_dir: Locations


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
        **recipe.IMAGENET,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = dict.fromkeys(
        (Action.EVALUATE, Action.INFERENCE), ("dataset.test_dataset",)
    )

    model: Model
    dataset: Dataset

    def adapter(self, action: Action) -> Classifier:
        return Classifier(top_k=self.model.head.topk[0], binary=self.model.head.binary)

    def task(self, action: Action) -> Classification:
        images = self.dataset.test_dataset.images_dir
        return Classification(self.adapter(action), images, self._classes_file(action))

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        action = Action.GEN_TRT_ENGINE
        return self.adapter(action).labels_to_store(self._classes_file(action), outputs)

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self.dataset.batch_size

    def training_size(self) -> int | None:
        return self.dataset.img_size

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        return stated(self.dataset.augmentation) | super().stated_recipe(image)

    def _classes_file(self, action: Action) -> Path | None:
        # An engine is often built far from the data, and needs no labels.
        building = action is Action.GEN_TRT_ENGINE
        listed, root = (
            self.dataset.if_given(name) if building else getattr(self.dataset, name)
            for name in ("classes_file", "root_dir")
        )
        path: Path | None = listed or (root and root / CLASSES_FILE)
        if path is None or path.exists() or (listed and not building):
            return path
        log.warning("There is no %s, so it gives no class names.", path)
        return None
