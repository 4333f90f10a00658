"""Loads a model: validated, sorted, named and typed, its plugins expanded, and otherwise as exported."""

import hashlib
import os
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from camshaft.core.errors import ModelError, OptionError, UnsupportedError
from camshaft.core.files import PathLike, as_path
from camshaft.graph.editing import all_values, name_nodes
from camshaft.graph.inference import holds_maps
from camshaft.graph.opsets import settle_versions, upgrade_old_opset
from camshaft.graph.packing import pack
from camshaft.graph.plugins.expansion import expand_plugins
from camshaft.graph.reading import is_model, parse_model, read_model_file
from camshaft.graph.validation import invalid, validate
from camshaft.graph.weights import load_weights

ModelSource = PathLike | onnx.ModelProto | ir.Model

_DIGEST = "camshaft.sha256"


def load_model(source: ModelSource) -> ir.Model:
    """The source is never modified. A model that this function returned comes back as it is."""
    if isinstance(source, ir.Model):
        return source if _DIGEST in source.meta else _load_message(ir.to_proto(source))
    if isinstance(source, onnx.ModelProto):
        return _load_message(source)
    if not isinstance(source, str | os.PathLike):
        raise OptionError(
            f"A model cannot be of type {type(source).__name__}.",
            "Give the path of an .onnx file, or an onnx.ModelProto.",
        )
    return _load_file(as_path(source, "a model"))


def source_sha256(model: ir.Model) -> str:
    """The SHA-256 of the file that `load_model` read, or else of the model as loaded."""
    return str(model.meta[_DIGEST])


def _load_file(path: Path) -> ir.Model:
    content = read_model_file(path)
    proto, digest = parse_model(content, str(path)), hashlib.sha256(content).hexdigest()
    del content  # It may be 2 GB.
    model = _load(proto, path)
    model.meta[_DIGEST] = digest
    return model


def _load_message(proto: onnx.ModelProto) -> ir.Model:
    if not is_model(proto):
        raise ModelError("The model has no graph, or no IR version.", "Export it to ONNX again.")
    model = _load(proto, None)
    message, weights = pack(model)  # `proto` may be too large to serialise.
    digest = hashlib.sha256(message.read())
    for weight in weights:
        digest.update(weight.content.read())
    model.meta[_DIGEST] = digest.hexdigest()
    return model


def _load(proto: onnx.ModelProto, path: Path | None) -> ir.Model:
    name = "The model" if path is None else str(path)
    proto = upgrade_old_opset(proto, name)
    if proto.graph.sparse_initializer:
        raise UnsupportedError(f"{name} has sparse initialisers.", "Export it with dense weights.")
    for info in (*proto.graph.input, *proto.graph.output):
        if holds_maps(info.type):
            raise UnsupportedError(
                f"{name} has maps in {info.name!r}, and an engine takes and gives only tensors.",
                "Export it with tensors there; in skl2onnx, with `options={'zipmap': False}`.",
            )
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
