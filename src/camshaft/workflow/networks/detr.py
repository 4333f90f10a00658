"""TAO's DINO, Deformable DETR and RT-DETR, and Hugging Face's exports of DETR."""

from typing import Annotated, Any, ClassVar, Literal

from camshaft.vision import recipe
from camshaft.vision.tasks.detection.class_maps import FirstLine
from camshaft.vision.tasks.detection.detr import Detr
from camshaft.vision.tasks.detection.numbering import Numbering
from camshaft.workflow.names import Action
from camshaft.workflow.networks.detection import Augmentation, Dataset, DetectorSpec
from camshaft.workflow.section import Count, Section
from camshaft.workflow.spec import GenTrtEngine, TensorRT, stated

STRETCHED = {"resize": "stretch", "interpolation": "cv_linear_float"}
_MOST_DETECTIONS = 100


class Model(Section):
    shared_with_training = True
    unused = (
        "aux_loss backbone backbone_names bbox_loss_coef clip_max_norm cls_loss_coef dec_layers "
        "dec_n_points decoder_sa_type dilation dim_feedforward distillation_loss_coef dld_model_dir_path "
        "dn_box_noise_scale dn_label_noise_ratio dn_number dropout_ratio embed_init_tgt enc_layers "
        "enc_n_points fix_refpoints_hw focal_alpha giou_loss_coef hidden_dim interm_loss_coef "
        "linear_proj_names loss_types nheads no_interm_box_loss num_feature_levels num_queries "
        "pe_temperatureH pe_temperatureW pre_norm pretrained_backbone_path return_interm_indices "
        "train_backbone two_stage_type use_dn with_box_refine"
    )

    num_select: Count = 300


class Transformer(DetectorSpec):
    """Any of TAO's detectors that selects the best of its queries."""

    default_recipe: ClassVar[dict[str, Any]] = STRETCHED | recipe.IMAGENET
    scores_all_selected: ClassVar[bool] = False

    model: Model

    def limits(self, action: Action) -> dict[str, Any]:
        """The detector's threshold and number of detections, by default TAO's."""
        selected = self.model.num_select
        if action is Action.EVALUATE:
            most = selected if self.scores_all_selected else min(selected, _MOST_DETECTIONS)
            return {"threshold": 0, "max_detections": self.evaluate.max_detections or most}
        most = self.inference.max_detections or self.inference_limit()
        return {"threshold": self.inference.conf_threshold, "max_detections": most}

    def inference_limit(self) -> int:
        return _MOST_DETECTIONS


class Dino(Transformer):
    first_line: ClassVar[FirstLine] = FirstLine.ONE

    def adapter(self, action: Action) -> Detr:
        return Detr(**self.limits(action))


class FourAtMost(TensorRT):
    max_batch_size: Count = 4


class BuildForFour(GenTrtEngine):
    tensorrt: FourAtMost


class RtDetrModel(Model):
    unused = (
        "feat_channels feat_strides use_encoder_idx num_encoder_layers nhead dropout enc_act act expansion "
        "depth_mult eval_idx num_levels pe_temperature class_cost bbox_cost giou_cost vfl_loss_coef alpha "
        "gamma frozen_fm load_teacher_enc_dec"
    )


class RtDetrAugmentation(Augmentation):
    unused = "multi_scales train_spatial_size distortion_prob iou_crop_prob"

    eval_spatial_size: recipe.Extent | None = None
    preserve_aspect_ratio: bool | None = None


class RemappedDataset(Dataset):
    remap_mscoco_category: bool = False

    def numbering(self) -> Numbering:
        return Numbering.COCO_80 if self.remap_mscoco_category else Numbering.ID


class RtDetrDataset(RemappedDataset):
    augmentation: RtDetrAugmentation


class RtDetr(Dino):
    default_recipe: ClassVar[dict[str, Any]] = STRETCHED | recipe.RAW_PIXELS | {"scale": 1 / 255}
    first_line: ClassVar[FirstLine] = FirstLine.BY_COUNT
    scores_all_selected: ClassVar[bool] = True

    model: RtDetrModel
    dataset: RtDetrDataset
    gen_trt_engine: BuildForFour

    def numbering(self) -> Numbering:
        return self.dataset.numbering()

    def training_size(self) -> tuple[int, int] | None:
        return self.dataset.augmentation.eval_spatial_size

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        """Training never reads `input_mean` or `input_std`."""
        kept = self.dataset.augmentation.preserve_aspect_ratio
        resize = {} if kept is None else {"resize": "letterbox" if kept else "stretch"}
        return resize | stated(self.preprocess)


class HuggingFaceModel(Model):
    scoring: Annotated[Literal["softmax", "sigmoid"], recipe.AnyCase] = "softmax"


class HuggingFaceDetr(Transformer):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "bounded",
        "size": 800,
        "max_size": 1333,
        "interpolation": "bilinear",
        **recipe.IMAGENET,
    }

    model: HuggingFaceModel
    dataset: RemappedDataset

    def adapter(self, action: Action) -> Detr:
        return Detr(softmax=self.model.scoring == "softmax", **self.limits(action))

    def numbering(self) -> Numbering:
        return self.dataset.numbering()
