"""TAO's Visual ChangeNet, which maps the change between two images or finds defective components."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Adapter
from camshaft.vision.task import Task
from camshaft.vision.tasks.change import ChangeDetection, ChangeDetector, Pairs, declared_classes
from camshaft.workflow.names import Action
from camshaft.workflow.networks.components import RANDOM_AUGMENTATIONS, RECIPE, ComponentsDataset
from camshaft.workflow.section import Count, Location, Section
from camshaft.workflow.spec import BatchSize, GenTrtEngine, Spec, TensorRT, stated

_Level = Annotated[int, Field(ge=0, le=255)]


class Head(Section):
    shared_with_training = True
    unused = (
        "difference_module diff_module learnable_difference_modules train_margin_euclid embedding_vectors "
        "embed_dec"
    )

    eval_margin: FiniteFloat = 2.0


class Model(Section):
    shared_with_training = True
    unused = "backbone decode_head precise_msda"

    classify: Head


class Augmentation(Section):
    shared_with_training = True
    unused = RANDOM_AUGMENTATIONS

    mean: recipe.Mean | None = None
    std: recipe.Std | None = None


class PairsDataset(Section):
    shared_with_training = True
    unused = (
        "dataset data_name workers shuffle multi_scale_train multi_scale_infer train_split validation_split "
        "quant_calibration_dataset"
    )

    root_dir: Location
    image_folder_name: str = "A"
    change_image_folder_name: str = "B"
    annotation_folder_name: str = "label"
    list_folder_name: str = "list"
    test_split: str = "test"
    predict_split: str = "test"
    label_suffix: str = ".png"
    label_transform: Annotated[Literal["norm", "none"], recipe.AnyCase] = "norm"
    num_classes: Count | None = None
    img_size: Count | None = None
    batch_size: BatchSize | None = None
    color_map: dict[NonNegativeInt, tuple[_Level, _Level, _Level]] | None = None
    augmentation: Augmentation

    def detection(self, split: str) -> ChangeDetection:
        root = self.root_dir
        pairs = Pairs(
            before=root / self.image_folder_name,
            after=root / self.change_image_folder_name,
            labels=root / self.annotation_folder_name,
            listing=root / self.list_folder_name / f"{split}.txt",
            label_suffix="." + self.label_suffix.removeprefix("."),
        )
        return ChangeDetection(pairs, self.num_classes, self.label_transform == "norm", self.color_map or {})


class Dataset(Section):
    shared_with_training = True

    segment: PairsDataset
    classify: ComponentsDataset


class ChangeNetTensorRT(TensorRT):
    max_batch_size: Count = 8


class Build(GenTrtEngine):
    tensorrt: ChangeNetTensorRT


class VisualChangeNet(Spec):
    default_recipe: ClassVar[dict[str, Any]] = RECIPE
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {
        Action.EVALUATE: ("dataset.segment.root_dir", "dataset.classify.test_dataset"),
        Action.INFERENCE: ("dataset.segment.root_dir", "dataset.classify.infer_dataset"),
    }

    mode: Annotated[Literal["segment", "classify"], recipe.AnyCase] | None = Field(None, alias="task")
    model: Model
    dataset: Dataset
    gen_trt_engine: Build

    def adapter(self, action: Action) -> Adapter:
        if self._classifies:
            return self.dataset.classify.inspector(self.model.classify.eval_margin)
        return ChangeDetector()

    def task(self, action: Action) -> Task:
        evaluating, segment, classify = action is Action.EVALUATE, self.dataset.segment, self.dataset.classify
        if self._classifies:
            table = classify.test_dataset if evaluating else classify.infer_dataset
            return classify.inspection(table, self.model.classify.eval_margin)
        return segment.detection(segment.test_split if evaluating else segment.predict_split)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> None:
        if not self._classifies:
            declared_classes(outputs, self.dataset.segment.if_given("num_classes"))

    def batch_size(self, action: Action) -> int | None:
        dataset = self.dataset.classify if self._classifies else self.dataset.segment
        return super().batch_size(action) or dataset.batch_size

    def training_size(self) -> int | tuple[int, int] | None:
        return self.dataset.classify.input_size() if self._classifies else self.dataset.segment.img_size

    def usual_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        return RECIPE if self._classifies else RECIPE | {"mean": 0.5, "std": 0.5}

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        dataset = self.dataset
        own = (
            dataset.classify.stated_recipe(image)
            if self._classifies
            else stated(dataset.segment.augmentation)
        )
        return own | super().stated_recipe(image)

    def idle_sections(self) -> tuple[str, ...]:
        return ("dataset.segment",) if self._classifies else ("dataset.classify", "model.classify")

    @property
    def _classifies(self) -> bool:
        """Several of TAO's own specs for components leave `task` out."""
        if mode := self.if_given("mode"):
            return bool(mode == "classify")
        segment, classify = self.dataset.segment, self.dataset.classify
        if segment.if_given("root_dir") or segment.if_given("num_classes"):
            return False
        tables = (table.if_given("csv_path") for table in (classify.test_dataset, classify.infer_dataset))
        return any((*tables, *map(classify.if_given, ("num_classes", "input_map"))))
