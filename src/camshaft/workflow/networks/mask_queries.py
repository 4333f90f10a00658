"""What the specs of Mask2Former and OneFormer share."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Labels
from camshaft.vision.scores import Fraction
from camshaft.vision.tasks.segmentation.adapters import QuerySegmenter
from camshaft.vision.tasks.segmentation.classes import LabelMap
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Section
from camshaft.workflow.spec import BatchSize, Spec


class Thresholds(Section):
    shared_with_training = True

    object_mask_threshold: Fraction = 0.4
    overlap_threshold: Fraction = 0.5


class Head(Section):
    shared_with_training = True
    unused = (
        "name ignore_value loss_weight in_features common_stride transformer_enc_layers convs_dim mask_dim "
        "pixel_decoder_name deformable_transformer_encoder_in_features norm"
    )

    num_classes: Count | None = None


class HasHead(Section):
    shared_with_training = True
    unused = "export backbone"

    sem_seg_head: Head


class Split(Section):
    shared_with_training = True
    unused = "num_workers"

    batch_size: BatchSize | None = None


class QueryDataset(Section):
    shared_with_training = True
    unused = "train workers pin_memory augmentation quant_calibration_dataset"

    label_map: Location | None = None
    contiguous_id: bool = False
    pixel_mean: recipe.Mean | None = None
    pixel_std: recipe.Std | None = None
    val: Split
    test: Split


class QuerySpec(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "bicubic",
        **recipe.IMAGENET,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {
        Action.EVALUATE: ("dataset.val",),
        Action.INFERENCE: ("dataset.test", "dataset.label_map"),
    }
    first_id: ClassVar[int]
    """The category id of the first output, where `contiguous_id` is false."""

    model: HasHead
    dataset: QueryDataset

    @abc.abstractmethod
    def adapter(self, action: Action) -> QuerySegmenter: ...

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        action = Action.GEN_TRT_ENGINE
        count, label_map = self.adapter(action).class_count(outputs), self.label_map(action)
        return label_map.classes(count, None, ()).names if label_map.path else None

    def batch_size(self, action: Action) -> int | None:
        split = self.dataset.val if action is Action.EVALUATE else self.dataset.test
        return super().batch_size(action) or split.batch_size

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        both = {"mean": self.dataset.pixel_mean, "std": self.dataset.pixel_std}
        given = {name: values for name, values in both.items() if values}
        # Mask2Former's specs give them as fractions, and OneFormer's out of 255.
        unit = 255 if any(max(values) > 1 for values in given.values()) else 1
        fractions = {name: [round(value / unit, 12) for value in values] for name, values in given.items()}
        return fractions | super().stated_recipe(image)

    def label_map(self, action: Action) -> LabelMap:
        """As in TAO, only `inference` minds if the file is not there."""
        dataset = self.dataset
        path: Path | None = dataset.label_map if action is Action.INFERENCE else dataset.if_given("label_map")
        if path and action is not Action.INFERENCE and not path.is_file():
            path = None
        return LabelMap(path, self.first_id, dataset.contiguous_id, self.model.sem_seg_head.num_classes)

    def adapter_options(self, action: Action, thresholds: Thresholds) -> dict[str, Any]:
        return {
            "threshold": thresholds.object_mask_threshold,
            "overlap_threshold": thresholds.overlap_threshold,
            "stuff": [index for index, item in self.label_map(action).listed().items() if not item.isthing],
        }
