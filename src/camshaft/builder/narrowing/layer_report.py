"""The precision that each node of a portable graph really has."""

import logging
from collections.abc import Mapping

import onnx_ir as ir

from camshaft.builder.narrowing.probes import survey
from camshaft.engine.accuracy import LayerInfo, quantised_share
from camshaft.engine.profile import Profile
from camshaft.graph.editing import MATRIX_OPS, QUANTISERS, SHAPE_READERS, fed_values, op_of, operands
from camshaft.precision.costs import multiply_adds
from camshaft.precision.layers import is_quantised
from camshaft.precision.modes import Precision
from camshaft.precision.scheme import Portable

log = logging.getLogger(__name__)

_NAMES = {
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8",
    "uint8": "int8",
}
_NOT_LAYERS = {*QUANTISERS, *SHAPE_READERS, "Cast"}


def describe_layers(
    portable: Portable, pins: Mapping[str, Precision], profile: Profile
) -> tuple[LayerInfo, ...]:
    """Whether a quantised product runs in 8 bits is up to the compiler, so it is asked."""
    model, fed = portable.model, fed_values(portable.model)
    has_bytes = is_quantised(model) or any(op_of(node).endswith("Integer") for node in model.graph)
    found = survey(model, profile) if has_bytes else None
    layers = []
    for node in model.graph:
        if op_of(node) in _NOT_LAYERS or fed.isdisjoint(operands(node)):
            continue
        name = str(node.name)
        dtype = (found and found.factors.get(name)) or _type_of(node)
        work = None if found is None else multiply_adds(node, found.shapes)
        precision = _NAMES.get(dtype, str(dtype))
        reason = None if precision in ("int8", "fp8") else portable.reasons.get(name)
        layers.append(LayerInfo(name, node.op_type, precision, work, reason))
    products = (layer for layer in layers if layer.op in MATRIX_OPS and layer.name in pins)
    if unmet := [f"{x.name!r} is {x.precision}" for x in products if x.precision != pins[x.name].name]:
        log.warning(
            "%d layers cannot have the precision that layers_precision gives them, because the model's own "
            "quantisation stands or they have no such form: %s.",
            len(unmet),
            ", ".join(unmet[:3]),
        )
    if found:
        log.info("%.1f%% of the multiply-adds have 8 bits.", 100 * quantised_share(layers))
    return tuple(layers)


def _type_of(node: ir.Node) -> str:
    types = [
        value.dtype for value in (*node.outputs, *operands(node)) if isinstance(value.type, ir.TensorType)
    ]
    floats = [dtype for dtype in types if dtype and dtype.is_floating_point()]
    dtype = next(iter(floats if not node.op_type.startswith("QLinear") and floats else types), None)
    return "none" if dtype is None else dtype.numpy().name
