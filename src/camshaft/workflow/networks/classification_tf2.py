"""TAO's TensorFlow 2 classifiers."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Labels
from camshaft.vision.tasks.classification import Classification, Classifier
from camshaft.workflow.names import Action
from camshaft.workflow.networks.tf2 import Tf2Build
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import Running, Spec

_MODES: dict[tuple[str, int], dict[str, Any]] = {  # By name and number of channels.
    ("caffe", 3): {"channel_order": "bgr", "scale": 1, "mean": (103.939, 116.779, 123.68), "std": 1},
    ("caffe", 1): {"scale": 1, "mean": 117.3786, "std": 1},
    ("torch", 3): {"channel_order": "rgb", **recipe.IMAGENET, "std": 0.224},
    ("torch", 1): {"scale": 1 / 255, "mean": 0.449, "std": 0.224},
    ("tf", 3): {"channel_order": "rgb", "scale": 1 / 127.5, "mean": 1, "std": 1},
    ("tf", 1): {"scale": 1 / 127.5, "mean": 1, "std": 1},
}


class Model(Section):
    shared_with_training = True
    unused = (
        "backbone input_width input_height input_channels input_image_depth use_batch_norm use_bias "
        "use_pooling all_projections freeze_bn freeze_blocks retain_head dropout activation_type byom_model"
    )

    resize_interpolation_method: recipe.Interpolation | None = None


class Augmentation(Section):
    shared_with_training = True
    unused = "enable_random_crop enable_color_augmentation disable_horizontal_flip mixup_alpha"

    enable_center_crop: bool | None = None


class Dataset(Section):
    shared_with_training = True
    unused = "train_dataset_path val_dataset_path num_classes"

    preprocess_mode: Annotated[Literal["caffe", "torch", "tf"], recipe.AnyCase] | None = None
    image_mean: Annotated[list[float], recipe.OneOrMore] = Field(default_factory=list)
    augmentation: Augmentation


class Evaluate(Running):
    unused = "model_path n_workers"

    dataset_path: Locations
    classmap: Location | None = None
    top_k: Count = 3


class Inference(Running):
    unused = "model_path"

    image_dir: Locations
    classmap: Location | None = None


class ClassificationTf2(Spec):
    unused = "verbose"
    default_recipe: ClassVar[dict[str, Any]] = {"resize": "tao", "interpolation": "bilinear"}

    data_format: Literal["channels_first", "channels_last"] | None = None
    model: Model
    dataset: Dataset
    gen_trt_engine: Tf2Build
    evaluate: Evaluate
    inference: Inference

    def adapter(self, action: Action) -> Classifier:
        return Classifier(top_k=self.evaluate.top_k)

    def task(self, action: Action) -> Classification:
        if action is Action.EVALUATE:
            return Classification(self.adapter(action), self.evaluate.dataset_path, self.evaluate.classmap)
        return Classification(self.adapter(action), self.inference.image_dir, self.inference.classmap)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        maps = (section.if_given("classmap") for section in (self.inference, self.evaluate))
        present = next((path for path in maps if path and path.is_file()), None)
        return self.adapter(Action.GEN_TRT_ENGINE).labels_to_store(present, outputs)

    def batch_size(self, action: Action) -> int | None:
        return super().batch_size(action) or self.evaluate.batch_size

    def usual_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        return self.default_recipe | _MODES.get(("caffe", image.channels), {})

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        dataset = self.dataset
        mode, cropping = dataset.preprocess_mode, dataset.augmentation.enable_center_crop
        given = _MODES.get((mode or "", image.channels), {}) | {
            "resize": None if cropping is None else "tao" if cropping else "stretch",
            "interpolation": self.model.resize_interpolation_method,
            "layout": {"channels_first": "nchw", "channels_last": "nhwc"}.get(self.data_format or ""),
        }
        if dataset.image_mean and mode in (None, "caffe"):
            given["mean"] = dataset.image_mean
        return {key: value for key, value in given.items() if value is not None} | super().stated_recipe(
            image
        )
