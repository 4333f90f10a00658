"""`gen_trt_engine`: a spec's keys as a build, with the recipe and labels stored in the engine."""

import logging
from collections.abc import Sequence
from typing import Any

from camshaft import api
from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.core.files import check_destination
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import TensorInfo
from camshaft.graph.loading import load_model
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.vision.recipe import fit_recipe, guess_layout, image_input, overlay
from camshaft.workflow.names import Action
from camshaft.workflow.spec import Spec, TensorRT

log = logging.getLogger(__name__)


def generate_engine(spec: Spec, network: str, device: str | None, targets: Sequence[str]) -> None:
    section = spec.gen_trt_engine
    source, destination = section.onnx_file, section.trt_engine
    check_destination(destination, source, section.timing_cache)
    _refuse_layer_precisions(section.tensorrt)
    model = load_model(source)
    tensor, outputs = image_input(inputs_of(model)), outputs_of(model)
    del model  # The build reads the file itself.
    shapes = _shape_range(spec, tensor)
    engine = api.build(
        source,
        precision=section.tensorrt.precision,
        shapes={tensor.name: shapes},
        targets=targets or None,
        device=device,
        workspace_bytes=section.tensorrt.workspace_bytes,
        timing_cache=section.timing_cache,
        recipe=_recipe_to_store(spec, tensor, shapes),
        labels=spec.task(Action.GEN_TRT_ENGINE).labels_to_store(outputs),
        network=network,
    )
    engine.save(destination)
    log.info("Wrote %s.", destination)


def _refuse_layer_precisions(tensorrt: TensorRT) -> None:
    if not tensorrt.layers_precision:
        return
    key = "gen_trt_engine.tensorrt.layers_precision"
    if tensorrt.precision != "tf32":
        raise UnsupportedError(
            f"Precisions for single layers ({key}) are not supported.",
            f"Build with data_type fp32, or pass {key}=[] to use {tensorrt.data_type} throughout.",
        )
    log.warning("As in TAO, %s has no effect on an fp32 build.", key)


def _shape_range(spec: Spec, tensor: TensorInfo) -> list[tuple[int, ...]]:
    """The smallest, usual and largest input. Only the batch varies."""
    declared = tensor.shape or ("?",) * 4
    layout = spec.preprocess.layout or guess_layout(declared)
    axes = ("channel", "height", "width") if layout == "nchw" else ("height", "width", "channel")
    image = [_extent(spec, tensor, axis, size) for axis, size in zip(axes, declared[1:], strict=True)]
    batch = declared[0]
    if isinstance(batch, str):
        return [(size, *image) for size in spec.gen_trt_engine.tensorrt.batch_sizes]
    log.info("The model fixes its batch at %d, so the spec's batch sizes do not apply.", batch)
    return [(batch, *image)] * 3


def _extent(spec: Spec, tensor: TensorInfo, axis: str, declared: int | str) -> int:
    key = f"gen_trt_engine.input_{axis}"
    given: int | None = getattr(spec.gen_trt_engine, f"input_{axis}")
    subject = f"the input {tensor.name} ({format_shape(tensor.shape or '?')})"
    if isinstance(declared, int):
        if given not in (None, declared):
            raise OptionError(
                f"{key} is {given}, but the model fixes that axis of {subject} at {declared}.",
                "Remove the key, or export the model again at that size.",
            )
        return declared
    if given:
        return given
    if axis == "channel":
        return 1 if spec.preprocess.channel_order == "grey" else 3
    if spec.preprocess.crop:
        return spec.preprocess.crop[axis == "width"]
    if size := spec.training_size():
        return size
    raise OptionError(
        f"The {axis} of {subject} is dynamic, and the spec gives none.",
        "Add gen_trt_engine.input_height=H gen_trt_engine.input_width=W to the command.",
    )


def _recipe_to_store(spec: Spec, tensor: TensorInfo, shapes: list[tuple[int, ...]]) -> dict[str, Any] | None:
    stated = spec.stated_recipe()
    try:
        recipe = fit_recipe(overlay(spec.default_recipe, stated), tensor, shapes)
    except OptionError as error:
        if stated:
            raise
        # The network's usual recipe does not suit this model, which is no reason to refuse it an engine.
        log.warning("The engine will hold no recipe, so evaluate and inference will need one. %s", error)
        return None
    log.info("Preprocessing: %s.", recipe)
    return recipe.model_dump(mode="json")
