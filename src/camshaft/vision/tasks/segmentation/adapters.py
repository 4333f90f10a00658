"""The outputs of SegFormer, Mask2Former and OneFormer, read at each image's own size."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from camshaft.core.dtypes import Array, DType
from camshaft.core.errors import ModelError
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter, Labels, Prediction, may_take_images, wrong_inputs
from camshaft.vision.geometry import Geometry
from camshaft.vision.gpu.digests import Digest, best_class_map, own_ids
from camshaft.vision.masks import best_classes, enlarged, require_uncropped
from camshaft.vision.recipe import AnyCase
from camshaft.vision.samples import Result, Sample
from camshaft.vision.scores import Fraction, best_first, sigmoid
from camshaft.vision.tasks.segmentation.predictions import (
    INSIDE,
    InstancePrediction,
    PanopticPrediction,
    Query,
    SemanticPrediction,
    merged_segments,
    ranked_instances,
)

Mode = Annotated[Literal["semantic", "instance", "panoptic"], AnyCase]

# "The task is ..." in CLIP's vocabulary. With only three sentences to say, no tokenizer need be fetched.
_START, _END = 49406, 49407
_THE_TASK_IS = (518, 10549, 533)
_TASK_WORDS = {"semantic": (29119, 1550), "instance": (34572,), "panoptic": (1072, 24755)}


class Segmenter(Adapter):
    """The first output holds a map of scores for each class, or one map of class indices."""

    kind: ClassVar[str] = "segmentation"

    def mode_of(self, outputs: Sequence[TensorInfo]) -> Mode:
        """What a model with these outputs finds. Outputs that do not suit are an error."""
        first = outputs[0]
        if first.shape is not None:
            is_plane = len(first.shape) == 3 or (len(first.shape) == 4 and 1 in first.shape[1::2])
            if not (is_plane if first.dtype.is_integer else len(first.shape) == 4 and first.shape[1] != 1):
                raise _wrong_outputs(
                    outputs, "scores of batch x classes x height x width, for two classes or more"
                )
        return "semantic"

    def class_count(self, outputs: Sequence[TensorInfo]) -> int | None:
        """None if the outputs do not tell."""
        semantic = self.mode_of(outputs) == "semantic"
        return _extent(outputs[0], 1) if semantic and not outputs[0].dtype.is_integer else None

    def digest(self, outputs: Sequence[TensorInfo]) -> Digest | None:
        return best_class_map(outputs[0]) if len(outputs) == 1 else None

    def decode(self, result: Result, labels: Labels | None) -> Prediction:
        if result.digest:
            return SemanticPrediction(str(result.sample), own_ids(result.digest, result.geometry), labels)
        self.checked_mode(result)
        values, geometry = result.outputs[0], result.geometry
        if values.dtype.kind == "f":
            return SemanticPrediction(str(result.sample), best_classes(values, geometry), labels)
        plane = values if values.ndim == 2 else values[0] if len(values) == 1 else values[..., 0]
        return SemanticPrediction(str(result.sample), geometry.map_to_original(plane, "nearest"), labels)

    def checked_mode(self, result: Result) -> Mode:
        """`mode_of` a result, which must be finite and cover the whole image."""
        outputs = {name: result.outputs[name] for name in result.outputs.names}
        for values in outputs.values():
            result.require_finite(values)
        require_uncropped(result)
        return self.mode_of([TensorInfo(k, DType.of(v.dtype), (1, *v.shape)) for k, v in outputs.items()])


class QuerySegmenter(Segmenter):
    """A network that proposes a fixed number of masks, each with a class."""

    threshold: Fraction = 0.4
    """The least score of an instance or a segment."""
    overlap_threshold: Fraction = 0.5
    stuff: tuple[NonNegativeInt, ...] = ()
    """The classes that are not counted, such as sky: each has one segment an image, and no instances."""

    def instances(self, result: Result, queries: Iterator[Query], labels: Labels | None) -> Prediction:
        things = (query for query in queries if query.class_index not in self.stuff)
        return InstancePrediction(str(result.sample), ranked_instances(things, self.threshold, labels))

    def panoptic(self, result: Result, queries: Iterator[Query], labels: Labels | None) -> Prediction:
        merged = merged_segments(
            queries, result.geometry.original, self.overlap_threshold, self.stuff, labels
        )
        return PanopticPrediction(str(result.sample), *merged)


class Mask2FormerSegmenter(QuerySegmenter):
    """TAO's export, whose graph ends in the postprocessing of one mode."""

    kind: ClassVar[str] = "mask2former"

    def mode_of(self, outputs: Sequence[TensorInfo]) -> Mode:
        modes: dict[int, Mode] = {3: "instance", 4: "panoptic"}
        if len(outputs) == 1:
            return super().mode_of(outputs)
        ranks = sorted(len(tensor.shape) for tensor in outputs if tensor.shape is not None)
        fitting = len(ranks) < len(outputs) or ranks in ([2, 2, 4], [2, 2, 4, 4])
        if len(outputs) not in modes or not fitting or sum(t.dtype.is_integer for t in outputs) != 1:
            raise _wrong_outputs(
                outputs, "class scores alone; or one or two sets of masks, with their scores and classes"
            )
        return modes[len(outputs)]

    def decode(self, result: Result, labels: Labels | None) -> Prediction:
        if len(result.outputs.names) == 1:
            return super().decode(result, labels)
        finish = self.instances if self.checked_mode(result) == "instance" else self.panoptic
        outputs = [result.outputs[name] for name in result.outputs.names if name != "prob_masks"]
        masks = [values for values in outputs if values.ndim == 3][-1]
        scores = next(values for values in outputs if values.ndim == 1 and values.dtype.kind == "f")
        classes = next(values for values in outputs if values.ndim == 1 and values.dtype.kind != "f")
        queries = (
            Query(int(classes[n]), float(scores[n]), enlarged(masks[n], result.geometry))
            for n in np.flatnonzero(scores >= self.threshold)
        )
        return finish(result, queries, labels)


class OneFormerSegmenter(QuerySegmenter):
    """Takes its mode as a sentence. Gives class logits, with "no object" last, and mask logits."""

    kind: ClassVar[str] = "oneformer"

    mode: Mode = "semantic"
    top_k: PositiveInt = 100
    """The most instances in an image."""

    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        images = list(filter(may_take_images, inputs))
        if len(images) != 1 or sorted(len(tensor.shape or ()) for tensor in inputs) != [2, 4]:
            raise wrong_inputs(inputs, "images with four axes, and task tokens with two")
        return images

    def feed(
        self, sample: Sample, geometries: Sequence[Geometry], inputs: Sequence[TensorInfo]
    ) -> dict[str, Array]:
        tensor = next(tensor for tensor in inputs if not may_take_images(tensor))
        words = [_START, *_THE_TASK_IS, *_TASK_WORDS[self.mode], _END]
        padding = [_END] * ((_extent(tensor, 1) or 0) - len(words))
        return {tensor.name: np.array(words + padding)}

    def mode_of(self, outputs: Sequence[TensorInfo]) -> Mode:
        ranks = [tensor.shape and len(tensor.shape) for tensor in outputs[:2]]
        if None not in ranks and ranks != [3, 4]:
            raise _wrong_outputs(outputs, "class logits with three axes, then mask logits with four")
        return self.mode

    def class_count(self, outputs: Sequence[TensorInfo]) -> int | None:
        self.mode_of(outputs)
        with_no_object = _extent(outputs[0], 2)
        return with_no_object and with_no_object - 1

    def decode(self, result: Result, labels: Labels | None) -> Prediction:
        self.checked_mode(result)
        logits, masks = (result.outputs[n].astype(np.float32, copy=False) for n in range(2))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances = odds / odds.sum(axis=1, keepdims=True)
        if self.mode == "instance":
            return self.instances(result, self._best_pairs(chances[:, :-1], masks, result), labels)
        if self.mode == "panoptic":
            return self.panoptic(result, self._objects(chances, masks, result), labels)
        scores = np.tensordot(chances[:, :-1].T, sigmoid(masks), 1)
        return SemanticPrediction(str(result.sample), best_classes(scores, result.geometry), labels)

    def _best_pairs(self, chances: Array, masks: Array, result: Result) -> Iterator[Query]:
        """Of a query and a class. Each score is weighed by how sure its mask is."""
        best = best_first(chances.ravel(), self.top_k)
        for query, index in zip(*np.unravel_index(best, chances.shape), strict=True):
            if chances[query, index] < self.threshold:
                return
            probabilities = sigmoid(enlarged(masks[query], result.geometry))
            if (inside := probabilities[probabilities >= INSIDE]).size:
                yield Query(int(index), float(chances[query, index] * inside.mean()), probabilities)

    def _objects(self, chances: Array, masks: Array, result: Result) -> Iterator[Query]:
        for row, mask in zip(chances, masks, strict=True):
            if row.argmax() < len(row) - 1 and row.max() >= self.threshold:
                yield Query(int(row.argmax()), float(row.max()), sigmoid(enlarged(mask, result.geometry)))


def _extent(tensor: TensorInfo, axis: int) -> int | None:
    extent = tensor.shape[axis] if tensor.shape else None
    return extent if isinstance(extent, int) else None


def _wrong_outputs(outputs: Sequence[TensorInfo], expected: str) -> ModelError:
    found = ", ".join(f"{item.name} ({format_shape(item.shape or '?')})" for item in outputs)
    return ModelError(
        f"This network gives {expected}; the model gives {found}.",
        "Check the model and the network's name. `camshaft build` and `camshaft run` take any model.",
    )
