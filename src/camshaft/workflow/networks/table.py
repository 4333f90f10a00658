"""The networks that are covered. To add one, write its module and give it a row.

The command line reads the names at start-up, so a network's module is imported only when it is asked for.
"""

import importlib
from typing import TYPE_CHECKING

from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.workflow.names import TAO_NETWORKS

if TYPE_CHECKING:
    from camshaft.workflow.spec import Spec

NETWORKS = {
    "classification_pyt": "classification_pyt.ClassificationPyt",
    "classification_tf2": "classification_tf2.ClassificationTf2",
    "visual_changenet": "visual_changenet.VisualChangeNet",
    "optical_inspection": "optical_inspection.OpticalInspection",
    "depth_net": "depth_net.DepthNet",
    "segformer": "segformer.Segformer",
    "mask2former": "mask2former.Mask2Former",
    "oneformer": "oneformer.OneFormer",
    "dino": "detr.Dino",
    "deformable_detr": "detr.Dino",
    "rtdetr": "detr.RtDetr",
    "efficientdet_tf2": "efficientdet_tf2.EfficientDetTf2",
    "detr": "detr.HuggingFaceDetr",
    "yolox": "yolo.Yolox",
    "yolov8": "yolo.YoloV8",
    "grounding_dino": "grounding_dino.GroundingDino",
    "mask_grounding_dino": "grounding_dino.MaskGroundingDino",
    "ocdnet": "ocdnet.OcdNet",
    "ocrnet": "ocrnet.OcrNet",
    "ml_recog": "ml_recog.MlRecog",
    "clip": "clip.Clip",
    "centerpose": "engine_only.CenterPose",
    "mae": "engine_only.EngineOnly",
    "nvdinov2": "engine_only.EngineOnly",
    "video_clip": "engine_only.VideoClip",
}
"""For each name, its module in this package and its subclass of Spec."""
DEFAULT_NETWORK = "classification_pyt"
NAMES = tuple(dict.fromkeys((*TAO_NETWORKS, *NETWORKS)))


def find_network(name: str) -> type["Spec"]:
    from camshaft.workflow.section import similar

    if name in NETWORKS:
        module, _, spec = NETWORKS[name].rpartition(".")
        found: type[Spec] = getattr(importlib.import_module(f"{__package__}.{module}"), spec)
        return found
    covered = f"The actions cover {', '.join(sorted(NETWORKS))}."
    if name in TAO_NETWORKS:
        raise UnsupportedError(
            f"The network {name} is not covered.",
            f"{covered} For other ONNX models, use `camshaft build` and `camshaft run`.",
        )
    meant = similar(name, list(NAMES))
    raise OptionError(
        f"There is no network named {name!r}.",
        f"Did you mean {meant[0]}?" if meant else f"{covered} Name the network before the action.",
    )
