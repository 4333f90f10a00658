"""TAO's metric-learning recognition, and any other model that embeds an image as one vector."""

from collections.abc import Sequence
from typing import Any, ClassVar

from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.tasks.retrieval.embeddings import Embedder, require_vectors
from camshaft.vision.tasks.retrieval.recognition import Recognition
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import Running, Spec

_ENLARGEMENT = 1.14


class Model(Section):
    shared_with_training = True
    unused = (
        "backbone pretrained_model_path pretrained_trunk_path pretrained_embedder_path "
        "input_channels feat_dim"
    )

    input_width: Count = 224
    input_height: Count = 224


class Validation(Section):
    reference: Location
    query: Locations


class Dataset(Section):
    shared_with_training = True
    unused = (
        "train_dataset workers prob re_prob gaussian_blur color_augmentation random_rotation num_instance"
    )

    val_dataset: Validation
    class_map: Location | None = None
    pixel_mean: recipe.Mean | None = None
    pixel_std: recipe.Std | None = None


class Evaluate(Running):
    unused = "report_accuracy_per_class"

    topk: Count = 1


class Inference(Running):
    unused = "inference_input_type"

    input_path: Locations
    topk: Count = 1


class MlRecog(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "bilinear",
        **recipe.IMAGENET,
        "std": 0.226,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {
        Action.EVALUATE: ("dataset.val_dataset", "dataset.class_map"),
        Action.INFERENCE: ("dataset.val_dataset.reference", "dataset.class_map"),
    }

    model: Model
    dataset: Dataset
    evaluate: Evaluate
    inference: Inference

    def adapter(self, action: Action) -> Embedder:
        return Embedder()

    def task(self, action: Action) -> Recognition:
        data = self.dataset.val_dataset
        if action is Action.EVALUATE:
            return Recognition(data.reference, data.query, self.evaluate.topk, self.dataset.class_map)
        section = self.inference
        return Recognition(data.reference, section.input_path, section.topk, self.dataset.class_map)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> None:
        require_vectors(outputs[0].name, outputs[0].shape)

    def training_size(self) -> tuple[int, int]:
        return self.model.input_height, self.model.input_width

    def usual_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        size = int(image.height * _ENLARGEMENT), int(image.width * _ENLARGEMENT)
        return self.default_recipe | {"size": size}

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        given = {"mean": self.dataset.pixel_mean, "std": self.dataset.pixel_std}
        return {key: value for key, value in given.items() if value} | super().stated_recipe(image)
