"""The precisions that a build can ask for."""

from dataclasses import dataclass

import onnx_ir as ir

from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.precision.conversion import convert, widen_halves
from camshaft.precision.selection import select_nodes


@dataclass(frozen=True)
class Precision:
    name: str
    storage: ir.DataType = ir.DataType.FLOAT
    """The type that FP32 tensors become, wherever that is safe."""
    allows_tf32: bool = False

    def apply(self, model: ir.Model) -> None:
        """Make the precision explicit in a cleaned model's types."""
        if self.storage == ir.DataType.FLOAT:
            widen_halves(model)
        else:
            convert(model, dict.fromkeys(select_nodes(model, self.storage), self.storage))


_PRECISIONS = (Precision("fp32"), Precision("tf32", allows_tf32=True), Precision("fp16", ir.DataType.FLOAT16))
_UNSUPPORTED = ("bf16", "int8", "fp8")


def find_precision(name: str) -> Precision:
    spelling = str(name).lower()
    for precision in _PRECISIONS:
        if precision.name == spelling:
            return precision
    remedy = f"Use one of: {', '.join(precision.name for precision in _PRECISIONS)}."
    if spelling in _UNSUPPORTED:
        raise UnsupportedError(f"This version of camshaft cannot build {spelling} engines.", remedy)
    raise OptionError(f"There is no precision {name!r}.", remedy)
