"""The precisions that a build can ask for."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.core.errors import OptionError


@dataclass(frozen=True)
class Precision:
    name: str
    floats: ir.DataType = ir.DataType.FLOAT
    """The type that FP32 tensors become, wherever that is safe."""
    bytes: ir.DataType | None = None
    """The 8-bit type of products' operands."""
    opset: int = 0
    """The first opset that can spell it."""
    allows_tf32: bool = False

    @property
    def most_steps(self) -> float:
        """The 8-bit value that stands for the end of a range."""
        assert self.bytes is not None
        return float(self.bytes.max)

    def rounded(self, steps: Array) -> Array:
        """The nearest 8-bit values."""
        assert self.bytes is not None
        steps = np.clip(steps, -self.most_steps, self.most_steps)
        return np.asarray(np.rint(steps) if self.bytes.is_integer() else steps).astype(self.bytes.numpy())


FP32 = Precision("fp32")
FP16 = Precision("fp16", ir.DataType.FLOAT16)
BF16 = Precision("bf16", ir.DataType.BFLOAT16, opset=22)
INT8 = Precision("int8", ir.DataType.FLOAT16, ir.DataType.INT8, opset=14)
FP8 = Precision("fp8", ir.DataType.FLOAT16, ir.DataType.FLOAT8E4M3FN, opset=19)
PRECISIONS = {mode.name: mode for mode in (FP32, Precision("tf32", allows_tf32=True), FP16, BF16, INT8, FP8)}


def find_precision(name: str) -> Precision:
    if (precision := PRECISIONS.get(str(name).lower())) is None:
        raise OptionError(f"There is no precision {name!r}.", f"Use one of: {', '.join(PRECISIONS)}.")
    return precision
