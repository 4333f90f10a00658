"""TAO's text recogniser, and other CTC networks that state their `preprocess` block."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from camshaft import api
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import TASK_KEY, Labels
from camshaft.vision.tasks.text_recognition import Head, TextReader, TextRecognition, read_characters
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import Running, Spec

log = logging.getLogger(__name__)


class Model(Section):
    shared_with_training = True
    unused = (
        "TPS num_fiducial backbone feature_channel sequence hidden_size quantize input_channel "
        "pruned_graph_path quantize_model_path"
    )

    prediction: Head | None = None
    input_width: Count = 100
    input_height: Count = 32


class Augmentation(Section):
    shared_with_training = True
    unused = "aug_prob reverse_color_prob rotate_prob max_rotation_degree blur_prob gaussian_radius_list"

    keep_aspect_ratio: bool = False


class Dataset(Section):
    shared_with_training = True
    unused = (
        "train_dataset_dir train_gt_file val_dataset_dir val_gt_file max_label_length batch_size workers "
        "input_width input_height input_channel quant_calibration_dataset"
    )

    character_list_file: Location | None = None
    augmentation: Augmentation


class Evaluate(Running):
    test_dataset_dir: Location
    test_dataset_gt_file: Location


class Inference(Running):
    inference_dataset_dir: Locations


class OcrNet(Spec):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "bicubic",
        "scale": 1 / 255,
        "mean": 0.5,
        "std": 0.5,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = dict.fromkeys(
        (Action.EVALUATE, Action.INFERENCE), ("dataset",)
    )

    model: Model
    dataset: Dataset
    evaluate: Evaluate
    inference: Inference

    def adapter(self, action: Action) -> TextReader:
        head = self.model.prediction
        if head is None and action is not Action.GEN_TRT_ENGINE:
            stored = api.load(self.running(action).trt_engine).recipe or {}
            head = stored.get(TASK_KEY, {}).get("prediction")
        return TextReader(prediction=head or "ctc")

    def task(self, action: Action) -> TextRecognition:
        if self.dataset.augmentation.keep_aspect_ratio and self.preprocess.resize is None:
            log.warning("As in TAO Deploy, images are stretched although training kept their aspect ratio.")
        reader, characters = self.adapter(action), self.dataset.character_list_file
        if action is Action.INFERENCE:
            return TextRecognition(reader, self.inference.inference_dataset_dir, characters)
        section = self.evaluate
        return TextRecognition(reader, [section.test_dataset_dir], characters, section.test_dataset_gt_file)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        path = self.dataset.if_given("character_list_file")
        if path is not None and not path.exists():  # An engine is often built far from the data.
            log.warning("There is no %s, so the engine will hold no characters.", path)
            return None
        return None if path is None else read_characters(path)

    def training_size(self) -> tuple[int, int]:
        return self.model.input_height, self.model.input_width
