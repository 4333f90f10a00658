"""How far an engine's results may be from the reference's, as a relative L2 error."""

import math

import onnx_ir as ir

from camshaft.graph.editing import all_values
from camshaft.precision.layers import is_quantised
from camshaft.precision.scheme import Scheme

TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1, "int8": 1e-1, "fp8": 2e-1}
"""TF32 and FP16 round a matrix product's operands to the same 11 bits, and so err alike.

An 8-bit plan is held to its own graph. But one rounding that tips the other way tips more in the next
layer, until two right runs err independently, and differ by up to 1.4 times the error of either.
"""
_OWN_TYPES = {ir.DataType.FLOAT16: TOLERANCES["fp16"], ir.DataType.BFLOAT16: TOLERANCES["bf16"]}
_OWN_QUANTISATION = 5e-2
_WIDEST = 3e-1


def tolerance_for(scheme: Scheme, cleaned: ir.Model, precision: str, noise: float) -> float:
    """A model that rounds by itself is held no tighter than that: runtimes round in different places.

    In a cleaned model, half types that merely stored the weights are gone. `noise` is how far
    calibration has moved the graph from FP32.
    """
    name = scheme.precision.name if scheme.eight_bit else "tf32" if precision == "tf32" else "fp32"
    asked = {scheme.floats, *scheme.pins.values()}
    halves = (tolerance for dtype, tolerance in _OWN_TYPES.items() if dtype in asked)
    return max([tolerance_of_graph(cleaned, name, noise), *halves])


def tolerance_of_graph(model: ir.Model, precision: str, noise: float) -> float:
    """That of `precision`, or of the types that the graph spells if those are narrower."""
    dtypes = {value.dtype for value in all_values(model)}
    tolerances = [TOLERANCES[precision], *(limit for dtype, limit in _OWN_TYPES.items() if dtype in dtypes)]
    if is_quantised(model):
        tolerances.append(_OWN_QUANTISATION)
    return max(*tolerances, min(math.sqrt(2) * noise, _WIDEST))
