"""A model as bytes. Its weights stay outside the message, which spares a copy and the limit of 2 GB."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from camshaft.core.errors import UnsupportedError
from camshaft.engine.blob import Blob
from camshaft.engine.contents import Initialiser

LARGEST_MESSAGE = 2**31 - 1
_LARGEST_INLINE = 1 << 16
"""Bytes. Shape inference cannot read external data, and needs no operand that is larger than this."""


def pack(model: ir.Model) -> tuple[Blob, tuple[Initialiser, ...]]:
    """The message, and views of the weights that it marks as external."""
    model = model.clone()
    weights = []
    for name, value in list(model.graph.initializers.items()):
        tensor = value.const_value
        if tensor is None or not _goes_outside(tensor):
            continue
        if not (value.uses() or value.is_graph_output()):
            del model.graph.initializers[name]  # ONNX Runtime would drop it, and then refuse its elements.
            continue
        array = np.ascontiguousarray(tensor.numpy())
        content = Blob(array.reshape(-1).view(np.uint8).data)
        weights.append(Initialiser(name, tensor.dtype.value, array.shape, content))
        value.const_value = ir.ExternalTensor(
            "engine", 0, array.nbytes, tensor.dtype, shape=ir.Shape(array.shape), name=name
        )
    return Blob(serialise(model)), tuple(weights)


def unpack(message: Blob, weights: Sequence[Initialiser]) -> ir.Model:
    """The model that `pack` was given. Its tensors are views of `weights`."""
    model = ir.from_proto(parse(message))
    for weight in weights:
        dtype = ir.DataType(weight.onnx_type)
        array = np.frombuffer(weight.content.read(), dtype.numpy()).reshape(weight.shape)
        model.graph.initializers[weight.name].const_value = ir.Tensor(array, dtype=dtype, name=weight.name)
    return model


def parse(message: Blob) -> onnx.ModelProto:
    proto: onnx.ModelProto = onnx.ModelProto.FromString(bytes(message.read()))
    return proto


def serialise(model: ir.Model | onnx.ModelProto) -> bytes:
    """One message, weights and all."""
    too_large = UnsupportedError(
        "The model has more than 2 GB in Constant nodes, the bodies of nodes, and weights of under 8 bits.",
        "Export it with its weights as initialisers of the main graph, of 8 bits or more.",
    )
    try:
        proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
        content: bytes = proto.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise too_large from None
    if len(content) > LARGEST_MESSAGE:
        raise too_large
    return content


def _goes_outside(tensor: ir.TensorProtocol) -> bool:
    """ONNX Runtime can be handed only elements that are whole words."""
    is_words = tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth in (8, 16, 32, 64)
    return is_words and tensor.nbytes > _LARGEST_INLINE
