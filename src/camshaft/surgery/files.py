"""Models into and out of surgery."""

from pathlib import Path

import onnx_ir as ir

from camshaft.core.files import PathLike
from camshaft.graph.loading import ModelSource, forget_source, load_model, prepared_copy
from camshaft.graph.plugins.expansion import expand_plugins
from camshaft.graph.saving import save_model


def editable(source: ModelSource) -> ir.Model:
    """A copy that shares the weights. Its plugin nodes stay, for whichever runtime reads it next."""
    if isinstance(source, ir.Model):
        return prepared_copy(source)
    forget_source(model := load_model(source, keep_plugins=True))
    return model


def with_standard_operators(model: ir.Model) -> ir.Model:
    """A copy that ONNX can reason about and ONNX Runtime can run. Values keep their names."""
    expand_plugins(copy := model.clone())
    return copy


def save(model: ModelSource, path: PathLike, *, external_data: bool | None = None) -> list[Path]:
    """Write a model, whole or not at all, and return the files written.

    Args:
        model: What an edit returned, or any other model.
        path: The `.onnx` file.
        external_data: Whether the weights go beside it, in a file whose name adds `.data`. By default they
            do if they came from such a file, or if they come near the 2 GB that an ONNX file can hold.
    """
    return save_model(editable(model), path, external_data)
