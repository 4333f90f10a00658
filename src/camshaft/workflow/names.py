"""The names of actions and networks. The command line reads them at start-up, so this imports little."""

import enum


class Action(enum.StrEnum):
    GEN_TRT_ENGINE = "gen_trt_engine"
    EVALUATE = "evaluate"
    INFERENCE = "inference"

    @property
    def word(self) -> str:
        """Its name in results folders and status records."""
        return self.value if self is Action.GEN_TRT_ENGINE else f"trt_{self.value}"


ANY_NETWORK = "model_agnostic"
"""TAO's word for leaving the network to the spec."""

TF1_NETWORKS = (
    *("classification_tf1", "multitask_classification", "efficientdet_tf1", "detectnet_v2", "faster_rcnn"),
    *("retinanet", "ssd", "dssd", "yolo_v3", "yolo_v4", "yolo_v4_tiny", "unet", "mask_rcnn", "lprnet"),
)
"""They take flags and protobuf text, not YAML."""

TAO_NETWORKS = (
    *("classification_pyt", "classification_tf2", "dino", "deformable_detr", "rtdetr", "efficientdet_tf2"),
    *("grounding_dino", "mask_grounding_dino", "segformer", "mask2former", "oneformer"),
    *("visual_changenet", "optical_inspection", "ocdnet", "ocrnet"),
    *("ml_recog", "clip", "video_clip", "mae", "nvdinov2", "depth_net", "centerpose", "pointpillars"),
    *TF1_NETWORKS,
)
