"""Zoo models as ONNX files."""

import io
import warnings
from pathlib import Path
from unittest import mock

import torch
from transformers.models.grounding_dino import modeling_grounding_dino

from camshaft.core.files import write_atomically
from zoo.entry import Entry
from zoo.networks import Network, as_tensors

_TRACED_BATCH = 2
"""Exporters take a batch of one for a constant."""


def export(entry: Entry, network: Network, path: Path, *, dynamo: bool = False) -> None:
    """Write `network` with the TorchScript exporter at opset 17, or the dynamo one at its default opset."""
    inputs = as_tensors(entry.example_inputs(_TRACED_BATCH))
    exportable_phrases = mock.patch.object(
        modeling_grounding_dino, "generate_masks_with_special_tokens_and_transfer_map", _phrases
    )
    with warnings.catch_warnings(action="ignore"), exportable_phrases, torch.no_grad():
        content = (_with_dynamo if dynamo else _with_torchscript)(entry, network, inputs)
    write_atomically(path, content)


def _with_torchscript(entry: Entry, network: Network, inputs: tuple[torch.Tensor, ...]) -> bytes:
    stream = io.BytesIO()
    torch.onnx.export(
        network,
        inputs,
        stream,
        dynamo=False,
        opset_version=17,
        input_names=entry.input_names,
        output_names=list(entry.outputs),
        dynamic_axes=entry.dynamic_axes | {name: {0: "batch"} for name in entry.outputs},
    )
    return stream.getvalue()


def _with_dynamo(entry: Entry, network: Network, inputs: tuple[torch.Tensor, ...]) -> bytes:
    program = torch.onnx.export(
        network,
        inputs,
        dynamo=True,
        verbose=False,
        input_names=entry.input_names,
        output_names=list(entry.outputs),
        dynamic_shapes={"inputs": tuple(entry.dynamic_axes.values())},
    )
    assert program is not None
    return bytes(program.model_proto.SerializeToString())


def _phrases(input_ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Grounding DINO's mask and positions for the phrases of a caption, in operators that ONNX has.

    The library's own uses `isin`, `cummax` and `cummin`, which the exporters refuse.
    """
    length = input_ids.shape[1]
    at = torch.arange(length)
    special = (input_ids[..., None] == torch.tensor(modeling_grounding_dino.SPECIAL_TOKENS)).any(-1)[:, None]
    previous = torch.where(special & (at <= at[:, None]), at, -1).amax(-1)
    following = torch.where(special & (at >= at[:, None]), at, length).amin(-1)
    in_phrase = (following > 0) & (following < length - 1)
    same_phrase = (following[:, :, None] == following[:, None]) & in_phrase[:, None]
    return same_phrase | (at == at[:, None]), torch.where(in_phrase, at - previous - 1, 0).clamp(min=0)
