"""Feeding a model of the CLIP family: its image encoder, its text encoder, or both in one."""

import logging
import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import ModelError
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter, Labels, may_take_images, wrong_inputs
from camshaft.vision.geometry import Geometry
from camshaft.vision.samples import Result, Sample
from camshaft.vision.tasks.retrieval.embeddings import Embedding, Side, embedding_in

log = logging.getLogger(__name__)

_MASK = "attention_mask"
_SCALARS = ("logit_scale", "logit_bias")
_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation) | {"_": " "})


class ImageTextEncoder(Adapter):
    """Whichever side a sample lacks is fed zeros, and its output is not read."""

    kind: ClassVar[str] = "image_text_embedding"

    tokenizer: str | None = None
    """A folder, or a name on the hub."""
    canonicalize_text: bool = False

    def image_inputs(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        images = list(filter(may_take_images, inputs))
        if len(images) > 1 or len(token_inputs(inputs)) > 1:
            raise wrong_inputs(inputs, f"images, or token ids with an optional {_MASK}, or both")
        return images

    def feed(
        self, sample: Sample, geometries: Sequence[Geometry], inputs: Sequence[TensorInfo]
    ) -> dict[str, Array]:
        given = dict(sample.tensors)
        # These models are trained to attend to padding too, so the mask is all ones.
        return given | {
            tensor.name: np.full(_sample_shape(tensor), tensor.name == _MASK, tensor.dtype.numpy)
            for tensor in inputs
            if tensor.name not in given and not (geometries and may_take_images(tensor))
        }

    def decode(self, result: Result, labels: Labels | None) -> Embedding:
        return self.embedding(result, "image")

    def embedding(self, result: Result, side: Side) -> Embedding:
        names = [name for name in result.outputs.names if name not in _SCALARS]
        named = [name for name in names if name in (f"{side}_embedding", f"{side}_embeds")]
        if not named and (len(names) != 1 or names[0].endswith(("_embedding", "_embeds"))):
            raise ModelError(
                f"The model has no output {side}_embedding; it gives {', '.join(result.outputs.names)}.",
                "Check the model, or export it with that name.",
            )
        return embedding_in(result, (named or names)[0])

    def with_tokens(self, samples: Iterable[Sample], tensor: TensorInfo) -> Iterator[Sample]:
        """Each sample with its name, which is its text, as the value of `tensor`."""
        from camshaft.vision.tokens import load_tokenizer

        assert self.tokenizer is not None
        tokenizer, length, cut = load_tokenizer(self.tokenizer), _sample_shape(tensor)[0], 0
        for sample in samples:
            tokens = tokenizer.encode(
                canonical(sample.name) if self.canonicalize_text else sample.name, length
            )
            cut += tokens.needed > length
            yield replace(sample, tensors={tensor.name: tokens.ids})
        if cut:
            log.warning("%d texts were longer than the model's %d tokens, and were cut.", cut, length)


def token_inputs(inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
    return [tensor for tensor in inputs if not may_take_images(tensor) and tensor.name != _MASK]


def canonical(text: str) -> str:
    """In lower case with no punctuation, as SigLIP's prompts were in training."""
    return " ".join(text.translate(_PUNCTUATION).lower().split())


def _sample_shape(tensor: TensorInfo) -> tuple[int, ...]:
    return tuple(map(int, (tensor.shape or ())[1:]))
