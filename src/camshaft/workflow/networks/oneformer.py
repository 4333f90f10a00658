"""OneFormer, one export of which serves all three modes."""

from typing import ClassVar

from camshaft.engine.contents import TensorInfo
from camshaft.vision.tasks.segmentation.adapters import Mode, OneFormerSegmenter
from camshaft.vision.tasks.segmentation.datasets import CocoPanoptic
from camshaft.vision.tasks.segmentation.task import Segmentation
from camshaft.workflow.names import Action
from camshaft.workflow.networks.mask_queries import HasHead, QueryDataset, QuerySpec, Split, Thresholds
from camshaft.workflow.section import Count, Location, Locations, Section


class Decoding(Thresholds):
    unused = "semantic_on instance_on panoptic_on detection_on"

    test_topk_per_image: Count = 100


class Model(HasHead):
    unused = "one_former text_encoder"

    test: Decoding


class Export(Section):
    shared_with_training = True
    unused = (
        "results_dir gpu_id checkpoint onnx_file on_cpu input_channel input_width input_height opset_version "
        "batch_size verbose format serialize_nvdsinfer is_quantized"
    )

    task: Mode = "semantic"


class Val(Split):
    images: Location
    annotations: Location
    panoptic: Location


class Test(Split):
    unused = "annotations panoptic"

    images: Locations


class Dataset(QueryDataset):
    unused = "task_prob_train task_prob_val task_seq_len image_size min_scale max_scale cutmix_prob"

    contiguous_id: bool = True
    max_seq_len: Count = 77
    val: Val
    test: Test


class OneFormer(QuerySpec):
    first_id: ClassVar[int] = 0

    model: Model
    dataset: Dataset
    export: Export

    def adapter(self, action: Action) -> OneFormerSegmenter:
        options = self.adapter_options(action, self.model.test)
        return OneFormerSegmenter(mode=self.export.task, top_k=self.model.test.test_topk_per_image, **options)

    def task(self, action: Action) -> Segmentation:
        val, test = self.dataset.val, self.dataset.test
        return Segmentation(
            self.adapter(action),
            self.label_map(action),
            lambda: CocoPanoptic(val.annotations, val.images, val.panoptic),
            lambda: test.images,
        )

    def open_extent(self, tensor: TensorInfo, axis: int) -> int | None:
        return self.dataset.max_seq_len
