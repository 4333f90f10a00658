"""TAO's TensorFlow 2 EfficientDet."""

from collections.abc import Sequence
from typing import Any, ClassVar

from camshaft.core.errors import OptionError
from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Labels
from camshaft.vision.scores import Fraction
from camshaft.vision.tasks.detection.class_maps import FirstLine, read_class_map
from camshaft.vision.tasks.detection.efficientdet import EfficientDet
from camshaft.vision.tasks.detection.numbering import Numbering
from camshaft.vision.tasks.detection.task import ObjectDetection, Truth
from camshaft.workflow.names import Action
from camshaft.workflow.networks.detection import Drawing, category_names, existing, one_truth, protect_labels
from camshaft.workflow.networks.tf2 import Tf2Build
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import Running, Spec


class Dataset(Section):
    shared_with_training = True
    unused = (
        "loader augmentation train_tfrecords train_dirs val_tfrecords testdev_dir num_classes "
        "max_instances_per_image skip_crowd_during_training use_fake_data"
    )

    val_dirs: Locations
    val_json_file: Location | None = None
    val_label_dir: Location | None = None


class Evaluate(Running):
    unused = "model_path min_score_thresh iou_thresh sigma max_nms_inputs start_eval_epoch eval_epoch_cycle"

    num_samples: Count | None = None
    max_detections_per_image: Count = 100
    label_map: Location | None = None


class Inference(Drawing):
    unused = "model_path output_dir dump_label"

    image_dir: Locations
    label_map: Location | None = None
    min_score_thresh: Fraction = 0.3
    max_boxes_to_draw: Count = 100


class EfficientDetTf2(Spec):
    unused = "model data_format verbose num_gpus gpu_ids"
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "letterbox",
        "interpolation": "bilinear",
        "pad": (124, 116, 104),
        **recipe.RAW_PIXELS,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {Action.EVALUATE: ("dataset",)}

    dataset: Dataset
    gen_trt_engine: Tf2Build
    evaluate: Evaluate
    inference: Inference

    def adapter(self, action: Action) -> EfficientDet:
        if action is Action.EVALUATE:
            return EfficientDet(threshold=0, max_detections=self.evaluate.max_detections_per_image)
        return EfficientDet(
            threshold=self.inference.min_score_thresh, max_detections=self.inference.max_boxes_to_draw
        )

    def task(self, action: Action) -> ObjectDetection:
        detector, dataset, inference = self.adapter(action), self.dataset, self.inference
        if action is Action.INFERENCE:
            protect_labels(self, dataset.if_given("val_label_dir"))
            return ObjectDetection(
                detector,
                inference.image_dir,
                None,
                inference.label_map,
                FirstLine.ONE,
                reporter=inference.reporter(),
            )
        if len(dataset.val_dirs) > 1:
            raise OptionError(
                "dataset.val_dirs lists several folders.", "Give the one that the ground truth is for."
            )
        labels = dataset.val_label_dir
        json_file = dataset.if_given("val_json_file") if labels else dataset.val_json_file
        path = one_truth(json_file, labels, ("dataset.val_json_file", "dataset.val_label_dir"))
        truth = Truth(path, bool(labels), most_images=self.evaluate.num_samples)
        class_map = self.evaluate.label_map or existing(inference.if_given("label_map"))
        return ObjectDetection(detector, dataset.val_dirs, truth, class_map, FirstLine.ONE)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> Labels | None:
        count = self.adapter(Action.GEN_TRT_ENGINE).label_count(outputs)
        for section in (self.inference, self.evaluate):
            if class_map := existing(section.if_given("label_map")):
                return read_class_map(class_map, FirstLine.ONE, count)
        return category_names(self.dataset.if_given("val_json_file"), Numbering.ID, count)
