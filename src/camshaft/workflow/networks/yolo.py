"""Exports of YOLOX, and of YOLOv8 and those that share its head."""

from typing import Any, ClassVar

from camshaft.vision import recipe
from camshaft.vision.scores import Fraction
from camshaft.vision.tasks.detection import yolo
from camshaft.vision.tasks.detection.numbering import Numbering
from camshaft.workflow.names import Action
from camshaft.workflow.networks.detection import DetectorSpec, Evaluate, Inference
from camshaft.workflow.section import Section

_PADDED = {"interpolation": "cv_linear", "pad": 114, **recipe.RAW_PIXELS}
_USUAL_SIDE = 640
_MOST_DETECTIONS = 300


class YoloEvaluate(Evaluate):
    conf_threshold: Fraction | None = None
    nms_threshold: Fraction | None = None


class YoloInference(Inference):
    nms_threshold: Fraction | None = None


class _Yolo(DetectorSpec):
    scored_from: ClassVar[float]

    evaluate: YoloEvaluate
    inference: YoloInference

    def numbering(self) -> Numbering:
        return Numbering.ORDER

    def training_size(self) -> int:
        return _USUAL_SIDE

    def options(self, action: Action) -> dict[str, Any]:
        section = self.evaluate if action is Action.EVALUATE else self.inference
        options = {
            "threshold": self.scored_from if section.conf_threshold is None else section.conf_threshold,
            "max_detections": section.max_detections or _MOST_DETECTIONS,
        }
        return options if section.nms_threshold is None else options | {"overlap": section.nms_threshold}


class YoloxModel(Section):
    decode_in_inference: bool = False


class Yolox(_Yolo):
    default_recipe: ClassVar[dict[str, Any]] = _PADDED | {"resize": "letterbox", "channel_order": "bgr"}
    scored_from: ClassVar[float] = 0.01

    model: YoloxModel

    def adapter(self, action: Action) -> yolo.Yolox:
        return yolo.Yolox(decoded=self.model.decode_in_inference, **self.options(action))


class YoloV8(_Yolo):
    default_recipe: ClassVar[dict[str, Any]] = _PADDED | {"resize": "letterbox_centred", "scale": 1 / 255}
    scored_from: ClassVar[float] = 0.001

    def adapter(self, action: Action) -> yolo.YoloV8:
        return yolo.YoloV8(**self.options(action))
