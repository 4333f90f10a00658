"""Networks for which an engine is built, but neither evaluated nor run on a dataset."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

from camshaft.core.errors import UnsupportedError
from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.adapter import Adapter, may_take_images
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Section
from camshaft.workflow.spec import GenTrtEngine, Running, Spec, TensorRT, stated


class AnyInputs(Adapter):
    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return list(filter(may_take_images, inputs))


class Unread(Running):
    shared_with_training = True
    unused = (
        "opencv eval_num_symmetry visualization_threshold principle_point_x principle_point_y focal_length_x "
        "focal_length_y skew axis_size use_pnp save_json save_visualization text_file"
    )


class EngineOnly(Spec):
    unused = "model dataset"
    actions = (Action.GEN_TRT_ENGINE,)

    evaluate: Unread
    inference: Unread

    def adapter(self, action: Action) -> Adapter:
        return AnyInputs()

    def task(self, action: Action) -> NoReturn:
        raise UnsupportedError(f"The action {action} is not covered for this network.", "Only a build is.")


class VideoTensorRT(TensorRT):
    unused = "strongly_typed"

    max_batch_size: Count = 16


class VideoBuild(GenTrtEngine):
    tensorrt: VideoTensorRT


class VideoClip(EngineOnly):
    gen_trt_engine: VideoBuild


class PoseTensorRT(TensorRT):
    opt_batch_size: Count = 4
    max_batch_size: Count = 8


class PoseBuild(GenTrtEngine):
    tensorrt: PoseTensorRT


class PoseDataset(Section):
    shared_with_training = True
    unused = (
        "train_data test_data val_data inference_data batch_size workers pin_memory num_classes num_joints "
        "max_objs _eig_val _eig_vec category num_symmetry mse_loss center_3D obj_scale use_absolute_scale "
        "obj_scale_uncertainty dense_hp hps_uncertainty reg_bbox reg_offset hm_hp reg_hp_offset flip_idx "
        "no_color_aug not_rand_crop aug_rot flip input_res output_res"
    )

    mean: recipe.Mean | None = None
    std: recipe.Std | None = None


class CenterPose(EngineOnly):
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "letterbox_centred",
        "interpolation": "cv_linear",
        "pad": 0,
        "channel_order": "bgr",
        "scale": 1 / 255,
        "mean": (0.40789654, 0.44719302, 0.47026115),
        "std": (0.28863828, 0.27408164, 0.27809835),
    }

    gen_trt_engine: PoseBuild
    dataset: PoseDataset

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        return stated(self.dataset) | super().stated_recipe(image)
