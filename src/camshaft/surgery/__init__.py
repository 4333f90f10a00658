"""Edits ONNX models.

Each edit takes a path, an `onnx.ModelProto` or an `onnx_ir.Model`, leaves it as it is, and returns a new
`onnx_ir.Model`, which another edit, `save` or `camshaft.build` can take.
"""

from camshaft.surgery.batch.setting import set_batch
from camshaft.surgery.files import save
from camshaft.surgery.folding import fold
from camshaft.surgery.ports import add_outputs, drop_outputs, extract

__all__ = ["add_outputs", "drop_outputs", "extract", "fold", "save", "set_batch"]
