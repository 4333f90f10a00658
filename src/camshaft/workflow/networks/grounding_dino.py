"""TAO's Grounding DINO and Mask Grounding DINO."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from camshaft.core.errors import OptionError
from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.samples import Sample
from camshaft.vision.scores import Fraction
from camshaft.vision.task import Task
from camshaft.vision.tasks.detection.numbering import Numbering
from camshaft.vision.tasks.grounding import detectors
from camshaft.vision.tasks.grounding.referring import Referring
from camshaft.vision.tasks.grounding.task import OpenVocabulary
from camshaft.workflow.names import Action
from camshaft.workflow.networks import detection, detr
from camshaft.workflow.section import Count, absolute

_DataType = Annotated[Literal["od", "vg"], recipe.AnyCase]


class Model(detr.Model):
    unused = "class_embed_bias focal_gamma log_scale set_cost_bbox set_cost_class set_cost_giou"

    max_text_len: Count = 256
    text_encoder_type: str = "bert-base-uncased"


class InferSources(detection.InferSources):
    captions: Annotated[list[str], Field(min_length=1), recipe.OneOrMore]


class Dataset(detection.Dataset):
    unused = "max_labels"

    infer_data_sources: InferSources


class GroundingDino(detr.Transformer):
    detector: ClassVar[type[detectors.GroundingDino]] = detectors.GroundingDino

    model: Model
    dataset: Dataset
    gen_trt_engine: detr.BuildForFour

    def adapter(self, action: Action) -> detectors.GroundingDino:
        sources = self.dataset.infer_data_sources
        captions = sources.captions if action is Action.INFERENCE else sources.if_given("captions")
        return self.detector(
            captions=self.phrases(captions or ()), tokenizer=self.tokenizer(), **self.limits(action)
        )

    def phrases(self, captions: Sequence[str]) -> tuple[str, ...]:
        return tuple(caption.strip() for caption in captions if caption.strip())

    def tokenizer(self) -> str:
        """A path is made absolute, for the engine to find it from any folder."""
        name = self.model.text_encoder_type
        return str(absolute(name)) if absolute(name).exists() else name

    def task(self, action: Action) -> Task:
        test = self.dataset.test_data_sources
        if action is Action.EVALUATE:
            return OpenVocabulary(self.adapter(action), [test.image_dir], self.truth())
        detection.protect_labels(self, test.if_given("label_dir"))
        images = self.dataset.infer_data_sources.image_dir
        return OpenVocabulary(self.adapter(action), images, reporter=self.inference.reporter())

    def inference_limit(self) -> int:
        return self.model.num_select

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> tuple[str, ...] | None:
        detector = self.adapter(Action.GEN_TRT_ENGINE)
        detector.label_count(outputs)
        return detector.captions or None

    def open_extent(self, tensor: TensorInfo, axis: int) -> int:
        return self.model.max_text_len

    def calibration_samples(self, paths: Sequence[Path]) -> Iterable[Sample]:
        """With the spec's captions, or else the categories of its ground truth."""
        json_file = self.dataset.test_data_sources.if_given("json_file")
        phrases = self.adapter(Action.GEN_TRT_ENGINE).captions
        phrases = phrases or detection.category_names(json_file, Numbering.ORDER, None) or ()
        return [detectors.Prompted((path,), phrases=phrases) for path in paths]


class MaskModel(Model):
    unused = (
        "has_mask dice_loss_coef mask_loss_coef num_region_queries "
        "rela_minimap_loss_coef rela_nt_loss_coef rela_union_mask_loss_coef"
    )


class MaskTestSources(detection.TestSources):
    data_type: _DataType = "od"


class MaskInferSources(InferSources):
    data_type: _DataType = "od"


class MaskDataset(Dataset):
    unused = "has_mask"

    test_data_sources: MaskTestSources
    infer_data_sources: MaskInferSources


class MaskEvaluate(detection.Evaluate):
    unused = "text_threshold test_threshold ioi_threshold"

    conf_threshold: Fraction = 0.3
    nms_threshold: Fraction = 0


class MaskInference(detection.Inference):
    unused = "test_threshold ioi_threshold"

    text_threshold: Fraction = 0.3
    nms_threshold: Fraction = 0


class MaskGroundingDino(GroundingDino):
    detector: ClassVar[type[detectors.GroundingDino]] = detectors.MaskGroundingDino
    scores_all_selected: ClassVar[bool] = True

    model: MaskModel
    dataset: MaskDataset
    evaluate: MaskEvaluate
    inference: MaskInference

    def adapter(self, action: Action) -> detectors.GroundingDino:
        return self._referring(action) if self._refers(action) else super().adapter(action)

    def phrases(self, captions: Sequence[str]) -> tuple[str, ...]:
        """For referring expressions, `captions` is the path of a file."""
        return () if self._refers(Action.INFERENCE) else super().phrases(captions)

    def task(self, action: Action) -> Task:
        if not self._refers(action):
            return super().task(action)
        test, unlabelled = self.dataset.test_data_sources, self.dataset.infer_data_sources
        if action is Action.EVALUATE and test.json_file:
            return Referring(self._referring(action), test.image_dir, test.json_file)
        if action is Action.INFERENCE and len(unlabelled.image_dir) == len(unlabelled.captions) == 1:
            expressions, reporter = absolute(unlabelled.captions[0]), self.inference.reporter()
            return Referring(self._referring(action), unlabelled.image_dir[0], expressions, reporter)
        key = "test_data_sources.json_file" if action is Action.EVALUATE else "infer_data_sources.captions"
        raise OptionError(
            "Referring expressions (data_type VG) need one folder of images and one file that lists them.",
            f"Set dataset.{key} to a JSON Lines file, or set data_type to OD.",
        )

    def _refers(self, action: Action) -> bool:
        sources = (
            self.dataset.test_data_sources if action is Action.EVALUATE else self.dataset.infer_data_sources
        )
        return bool(sources.if_given("data_type") == "vg")

    def _referring(self, action: Action) -> detectors.ReferringDino:
        section = self.evaluate if action is Action.EVALUATE else self.inference
        options: dict[str, Any] = self.limits(action) | {"threshold": section.conf_threshold}
        return detectors.ReferringDino(
            tokenizer=self.tokenizer(),
            overlap=section.nms_threshold,
            text_threshold=self.inference.text_threshold,
            **options,
        )
