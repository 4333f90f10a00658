"""TAO's text detector, and other DB networks that state their `preprocess` block."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from camshaft.core.errors import OptionError
from camshaft.engine.contents import TensorInfo
from camshaft.vision import recipe
from camshaft.vision.scores import Fraction
from camshaft.vision.tasks.text_detection.labels import LabelledText, Layout
from camshaft.vision.tasks.text_detection.regions import Ratio, TextDetector, require_map
from camshaft.vision.tasks.text_detection.task import TextDetection
from camshaft.workflow.document import MissingValueError
from camshaft.workflow.names import Action
from camshaft.workflow.section import Count, Location, Locations, Section
from camshaft.workflow.spec import BatchSize, GenTrtEngine, Running, Spec, stated

Mode = Annotated[Literal["bgr", "rgb"], recipe.AnyCase]


class Decoding(Section):
    thresh: Fraction = 0.3
    box_thresh: Fraction = 0.55
    max_candidates: Count = 1000
    unclip_ratio: Ratio = 1.5


class PostProcessing(Section):
    type: Literal["SegDetectorRepresenter"] = "SegDetectorRepresenter"
    args: Decoding


class MetricOptions(Section):
    is_output_polygon: bool = False


class Metric(Section):
    type: Literal["QuadMetric"] = "QuadMetric"
    args: MetricOptions


class Build(GenTrtEngine):
    width: Count = 1280
    height: Count = 736
    img_mode: Mode | None = None


class Evaluate(Running):
    post_processing: PostProcessing
    metric: Metric


class Inference(Running):
    unused = "show"

    input_folder: Locations
    width: Count | None = None
    height: Count | None = None
    img_mode: Mode | None = None
    polygon: bool = False
    post_processing: PostProcessing


class Reading(Section):
    shared_with_training = True
    unused = "filter_keys"

    img_mode: Mode | None = None
    ignore_tags: Annotated[list[str], recipe.OneOrMore] = Field(default_factory=lambda: ["*", "###"])
    pre_processes: list[dict[str, Any]] = Field(default_factory=list)

    def size(self) -> tuple[int, int] | None:
        for step in self.if_given("pre_processes") or ():
            match step:
                case {"type": "Resize2D", "args": {"short_size": [int(width), int(height)]}}:
                    return height, width
        return None


class Loader(Section):
    shared_with_training = True
    unused = "shuffle pin_memory num_workers collate_fn"

    batch_size: BatchSize | None = None


class Validation(Section):
    shared_with_training = True

    data_name: Layout = "ICDAR2015Dataset"
    data_path: Annotated[list[Location], recipe.OneOrMore]
    args: Reading
    loader: Loader


class Dataset(Section):
    shared_with_training = True
    unused = "train_dataset quant_calibration_dataset"

    validate_dataset: Validation


class OcdNet(Spec):
    unused = "model"
    default_recipe: ClassVar[dict[str, Any]] = {
        "resize": "stretch",
        "interpolation": "cv_linear_float",
        "channel_order": "bgr",
        "scale": 1,
        "mean": (122.67891434, 116.66876762, 104.00698793),  # As in training, the same in either order.
        "std": 255,
    }
    data_keys: ClassVar[dict[Action, tuple[str, ...]]] = {Action.EVALUATE: ("dataset",)}

    gen_trt_engine: Build
    evaluate: Evaluate
    inference: Inference
    dataset: Dataset

    def adapter(self, action: Action) -> TextDetector:
        if action is Action.EVALUATE:
            decoding, polygon = self.evaluate.post_processing, self.evaluate.metric.args.is_output_polygon
        else:
            decoding, polygon = self.inference.post_processing, self.inference.polygon
        return TextDetector(**stated(decoding.args), polygon=polygon)

    def task(self, action: Action) -> TextDetection:
        if action is Action.EVALUATE:
            data = self.dataset.validate_dataset
            if not data.data_path:
                raise MissingValueError("dataset.validate_dataset.data_path")
            labelled = LabelledText(data.data_path, data.data_name, data.args.ignore_tags)
            return TextDetection(self.adapter(action), labelled, size=data.args.size())
        height, width = self.inference.height, self.inference.width
        size = (height, width) if height and width else None
        return TextDetection(self.adapter(action), inputs=self.inference.input_folder, size=size)

    def labels_to_store(self, outputs: Sequence[TensorInfo]) -> None:
        require_map(outputs[0].name, outputs[0].shape)

    def batch_size(self, action: Action) -> int | None:
        loaded = self.dataset.validate_dataset.loader.batch_size if action is Action.EVALUATE else None
        return super().batch_size(action) or loaded

    def training_size(self) -> tuple[int, int]:
        return self.gen_trt_engine.height, self.gen_trt_engine.width

    def stated_recipe(self, image: recipe.ImageShape) -> dict[str, Any]:
        sections = {
            "gen_trt_engine": self.gen_trt_engine,
            "inference": self.inference,
            "dataset.validate_dataset.args": self.dataset.validate_dataset.args,
        }
        modes = {key: mode for key, section in sections.items() if (mode := section.if_given("img_mode"))}
        if len(set(modes.values())) > 1:
            found = ", and ".join(f"{key}.img_mode is {mode.upper()}" for key, mode in modes.items())
            raise OptionError(f"The spec disagrees with itself: {found}.", "Give each the order of training.")
        order = {"channel_order": next(iter(modes.values()))} if modes else {}
        return order | super().stated_recipe(image)
