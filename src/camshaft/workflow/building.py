"""`gen_trt_engine`: a spec's keys as a build, with the recipe and labels stored in the engine."""

import logging
from collections.abc import Sequence

from camshaft import api
from camshaft.core.errors import UnsupportedError
from camshaft.core.files import check_destination
from camshaft.graph.loading import load_model
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.workflow.recipes import recipe_to_store
from camshaft.workflow.shapes import input_shapes
from camshaft.workflow.spec import Spec, TensorRT

log = logging.getLogger(__name__)


def generate_engine(spec: Spec, network: str, device: str | None, targets: Sequence[str]) -> None:
    section = spec.gen_trt_engine
    source, destination = section.onnx_file, section.trt_engine
    check_destination(destination, source, section.timing_cache)
    _refuse_layer_precisions(section.tensorrt)
    model = load_model(source)
    inputs, outputs = inputs_of(model), outputs_of(model)
    del model  # The build reads the file itself.
    shapes = input_shapes(spec, inputs)
    engine = api.build(
        source,
        precision=section.tensorrt.precision,
        shapes=shapes,
        targets=targets or None,
        device=device,
        workspace_bytes=section.tensorrt.workspace_bytes,
        timing_cache=section.timing_cache,
        recipe=recipe_to_store(spec, inputs, shapes),
        labels=spec.labels_to_store(outputs),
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
