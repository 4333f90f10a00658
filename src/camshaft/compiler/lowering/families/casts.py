"""Operators that change a tensor's type, or nothing at all."""

import math

import onnx_ir as ir

from camshaft.compiler.ir.compute import cast, elementwise, reinterpret, where
from camshaft.compiler.ir.sources import full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.dtypes import DType

_ROUNDS_TO_LARGEST_FLOAT8 = 464


def dtype_attribute(node: Node, name: str) -> DType | None:
    return DType.of(ir.DataType(node.get(name)).numpy()) if name in node.attributes else None


def _target(node: Node) -> DType:
    dtype = dtype_attribute(node, "to")
    if dtype is None:
        raise NoLowering("it names no type")
    return dtype


def converted(node: Node, source: Tensor, dtype: DType) -> Tensor:
    """A cast that heeds the node's `saturate`."""
    if dtype is DType.FLOAT8 and not node.get("saturate", 1):
        source = cast(source, DType.FLOAT32)
        source = where(elementwise("abs", source) > _ROUNDS_TO_LARGEST_FLOAT8, math.nan, source)
    return cast(source, dtype)


@lowers("Cast")
def cast_to(node: Node) -> Tensor:
    return converted(node, node[0], _target(node))


@lowers("CastLike")
def cast_like(node: Node) -> Tensor:
    return converted(node, node[0], node[1].dtype)


@lowers("BitCast")
def bit_cast(node: Node) -> Tensor:
    bits, dtype = node[0], _target(node)
    if bits.dtype.itemsize != dtype.itemsize:
        raise NoLowering("its two types differ in width")
    return reinterpret(bits, dtype)


@lowers("Identity")
def identity(node: Node) -> Tensor:
    return node[0]


@lowers("Dropout")
def dropout(node: Node) -> list[Tensor]:
    source, training = node[0], node.array(2)
    if training is not None and training.any():
        raise NoLowering("it is in training mode")
    return [source, full(source.shape, 1, DType.BOOL if node.opset >= 10 else source.dtype)]
