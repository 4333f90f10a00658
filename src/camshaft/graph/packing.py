"""A model as bytes. Its weights stay outside the message, which spares a copy and the limit of 2 GB."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError

from camshaft.core.errors import UnsupportedError
from camshaft.engine.blob import Blob
from camshaft.graph.weights import tensor_from

LARGEST_MESSAGE = 2**31 - 1
_LARGEST_INLINE = 1 << 16
"""Bytes. Shape inference cannot read external data, and needs no operand that is larger than this."""


def pack(model: ir.Model) -> tuple[Blob, tuple[Blob, ...]]:
    """The message, and the weights that it names as the external files `0`, `1` and so on."""
    model = model.clone()
    weights: list[Blob] = []
    for name, value in model.graph.initializers.items():
        tensor = value.const_value
        if tensor is not None and tensor.dtype != ir.DataType.STRING and tensor.nbytes > _LARGEST_INLINE:
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                str(len(weights)), 0, tensor.nbytes, tensor.dtype, shape=shape, name=name
            )
            weights.append(Blob(_bytes_of(tensor)))
    return Blob(serialise(model)), tuple(weights)


def unpack(message: Blob, weights: Sequence[Blob]) -> ir.Model:
    """The model that `pack` was given. Its tensors are views of `weights`."""
    model = ir.from_proto(parse(message))
    for value in model.graph.initializers.values():
        if isinstance(external := value.const_value, ir.ExternalTensor):
            value.const_value = tensor_from(weights[int(str(external.location))].read(), like=external)
    return model


def parse(message: Blob) -> onnx.ModelProto:
    proto: onnx.ModelProto = onnx.ModelProto.FromString(bytes(message.read()))
    return proto


def serialise(model: ir.Model | onnx.ModelProto) -> bytes:
    """One message, weights and all."""
    too_large = UnsupportedError(
        "The model has more than 2 GB in its Constant nodes, its functions and the bodies of its nodes.",
        "Export it with its weights as initialisers of the main graph.",
    )
    try:
        proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
        content: bytes = proto.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise too_large from None
    if len(content) > LARGEST_MESSAGE:
        raise too_large
    return content


def _bytes_of(tensor: ir.TensorProtocol) -> bytes | memoryview:
    if tensor.dtype.bitwidth < 8:
        return tensor.tobytes()
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data
