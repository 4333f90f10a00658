"""How far an engine's results may be from the reference's, as a relative L2 error."""

import onnx_ir as ir

from camshaft.graph.editing import QUANTISERS, all_values, op_of

TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2}
"""TF32 and FP16 round a matrix product's operands to the same 11 bits, and so err alike."""
_OWN_TYPES = {ir.DataType.FLOAT16: TOLERANCES["fp16"], ir.DataType.BFLOAT16: 1e-1}
_OWN_QUANTISATION = 5e-2


def tolerance_for(precision: str, cleaned: ir.Model) -> float:
    """A model that rounds by itself is held no tighter than that: runtimes round in different places.

    In a cleaned model, half types that merely stored the weights are gone.
    """
    tolerances = [TOLERANCES[precision]]
    dtypes = {value.dtype for value in all_values(cleaned)}
    tolerances += [tolerance for dtype, tolerance in _OWN_TYPES.items() if dtype in dtypes]
    if any(_quantises(node) for node in cleaned.graph.all_nodes()):
        tolerances.append(_OWN_QUANTISATION)
    return max(tolerances)


def _quantises(node: ir.Node) -> bool:
    return op_of(node) in QUANTISERS - {"DequantizeLinear"} or node.op_type.startswith("QLinear")
