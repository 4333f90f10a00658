"""Mask2Former, in whichever mode it was exported."""

from typing import Annotated, ClassVar, Literal

from camshaft.vision import recipe
from camshaft.vision.tasks.segmentation import datasets
from camshaft.vision.tasks.segmentation.adapters import Mask2FormerSegmenter
from camshaft.vision.tasks.segmentation.task import Segmentation
from camshaft.workflow.names import Action
from camshaft.workflow.networks.mask_queries import HasHead, QueryDataset, QuerySpec, Split, Thresholds
from camshaft.workflow.section import Location, Locations

Format = Annotated[Literal["ade", "coco", "coco_panoptic"], recipe.AnyCase]
_KEYS = {
    "ade": ("annot_file", "root_dir"),
    "coco": ("instance_json", "img_dir"),
    "coco_panoptic": ("panoptic_json", "img_dir", "panoptic_dir"),
}


class Model(HasHead, Thresholds):
    unused = "mask_former mode test_topk_per_image"


class Val(Split):
    unused = "name target_size"

    type: Format | None = None
    annot_file: Location
    root_dir: Location | None = None
    img_dir: Location
    instance_json: Location
    panoptic_json: Location
    panoptic_dir: Location


class Test(Split):
    unused = "type name target_size annot_file root_dir instance_json panoptic_json panoptic_dir"

    img_dir: Locations


class Dataset(QueryDataset):
    type: Format = "ade"
    """Older specs state it here, for every split."""
    val: Val
    test: Test


class Mask2Former(QuerySpec):
    first_id: ClassVar[int] = 1

    model: Model
    dataset: Dataset

    def adapter(self, action: Action) -> Mask2FormerSegmenter:
        return Mask2FormerSegmenter(**self.adapter_options(action, self.model))

    def task(self, action: Action) -> Segmentation:
        test = self.dataset.test
        return Segmentation(
            self.adapter(action), self.label_map(action), self._read_dataset, lambda: test.img_dir
        )

    def idle_sections(self) -> tuple[str, ...]:
        read = _KEYS.get(self.dataset.val.if_given("type") or self.dataset.if_given("type"), ())
        return tuple(f"dataset.val.{key}" for keys in _KEYS.values() for key in keys if key not in read)

    def _read_dataset(self) -> datasets.Dataset:
        val = self.dataset.val
        match val.type or self.dataset.type:
            case "ade":
                return datasets.AdeList(val.annot_file, val.root_dir)
            case "coco":
                return datasets.CocoInstances(val.instance_json, val.img_dir)
        return datasets.CocoPanoptic(val.panoptic_json, val.img_dir, val.panoptic_dir)
