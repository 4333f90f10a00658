"""Loads a model: validated, sorted, named and typed, its plugins expanded, and otherwise as exported."""

import hashlib
import os
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from camshaft.core.errors import OptionError, UnsupportedError
from camshaft.core.files import PathLike
from camshaft.graph.editing import all_values, name_nodes
from camshaft.graph.opsets import settle_versions, upgrade_old_opset
from camshaft.graph.plugins.expansion import expand_plugins
from camshaft.graph.reading import parse_model, read_model_file
from camshaft.graph.validation import invalid, validate
from camshaft.graph.weights import load_weights

ModelSource = PathLike | onnx.ModelProto | ir.Model

_DIGEST = "camshaft.sha256"
_LARGEST_MESSAGE = 2**31 - 1


def load_model(source: ModelSource) -> ir.Model:
    """The source is never modified. A model that this function returned comes back as it is."""
    if isinstance(source, ir.Model):
        return source if _DIGEST in source.meta else _load(serialise(source), None)
    if isinstance(source, onnx.ModelProto):
        return _load(serialise(source), None)
    if not isinstance(source, str | os.PathLike):
        raise OptionError(
            f"A model cannot be of type {type(source).__name__}.",
            "Give the path of an .onnx file, or an onnx.ModelProto.",
        )
    path = Path(source).expanduser()
    return _load(read_model_file(path), path)


def source_sha256(model: ir.Model) -> str:
    """The SHA-256 of the file or message that `load_model` read."""
    return str(model.meta[_DIGEST])


def serialise(model: ir.Model | onnx.ModelProto) -> bytes:
    proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
    too_large = UnsupportedError(
        "Models of more than 2 GB are not supported.", "Split the model, or export it with FP16 weights."
    )
    try:
        content: bytes = proto.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise too_large from None
    if len(content) > _LARGEST_MESSAGE:
        raise too_large
    return content


def _load(content: bytes, path: Path | None) -> ir.Model:
    name = "The model" if path is None else str(path)
    proto = upgrade_old_opset(parse_model(content, name), name)
    if proto.graph.sparse_initializer:
        raise UnsupportedError(f"{name} has sparse initialisers.", "Export it with dense weights.")
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise invalid(name, _root_cause(error)) from error
    load_weights(model, path)
    model = settle_versions(model)
    if "" not in model.opset_imports and not all(node.domain for node in model.graph.all_nodes()):
        raise invalid(name, "it does not say which opset it uses")
    RemoveInitializersFromInputsPass()(model)
    _forget_stale_shapes(model)
    name_nodes(model)
    validate(model, name)
    if expand_plugins(model):
        validate(model, name)
    model.meta[_DIGEST] = hashlib.sha256(content).hexdigest()
    return model


def _root_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _root_cause(error.__cause__)


def _forget_stale_shapes(model: ir.Model) -> None:
    """Whoever makes an export's batch dynamic by hand leaves the old size on every inner tensor."""
    for value in all_values(model):
        if value.const_value is not None:
            value.type, value.shape = (
                ir.TensorType(value.const_value.dtype),
                ir.Shape(value.const_value.shape.numpy()),
            )
        elif not (value.is_graph_input() or value.is_graph_output()):
            value.shape = None
        elif value.shape is not None:
            value.shape = ir.Shape([None if isinstance(n, int) and n < 0 else n for n in value.shape])
