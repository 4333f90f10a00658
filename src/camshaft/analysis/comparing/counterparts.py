"""Finds the reference's tensor for one of an engine's, which a build may have cast, scaled or rounded."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import constant, op_of, operand, operands


@dataclass(frozen=True)
class Counterpart:
    name: str
    zero: Array | None = None
    scale: Array | None = None

    def restore(self, stored: Array) -> Array:
        """The engine's tensor in the reference's units."""
        if self.zero is None or self.scale is None:
            return stored
        return np.asarray((stored.astype(np.float32) - self.zero) * self.scale)


def counterpart_of(value: ir.Value, theirs: Mapping[str, ir.Value]) -> Counterpart | None:
    same = theirs.get(str(value.name))
    zero = scale = None
    if _is_bytes(value) and not (same is not None and same.dtype == value.dtype):
        if (settings := _quantisation_of(value)) is None:
            return None
        zero, scale = settings
    while value.name not in theirs:
        node = value.producer()
        if node is None:
            return None
        if (
            op_of(node) == "Mul"
            and scale is not None
            and (smoothing := constant(operand(node, 1))) is not None
        ):
            scale = scale / smoothing.astype(np.float32)
        elif op_of(node) not in ("Cast", "DequantizeLinear", "QuantizeLinear"):
            return None
        value = operands(node)[0]
    return Counterpart(str(value.name), zero, scale)


def _is_bytes(value: ir.Value) -> bool:
    return value.dtype in (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.FLOAT8E4M3FN)


def _quantisation_of(value: ir.Value) -> tuple[Array, Array] | None:
    """Its one zero point and scale."""
    for node in (value.producer(), *value.consumers()):
        if node is not None and op_of(node) in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero = constant(operand(node, 1)), constant(operand(node, 2))
            if scale is not None and scale.size == 1:
                return np.asarray(0 if zero is None else zero).astype(np.float32), scale.astype(np.float32)
    return None
