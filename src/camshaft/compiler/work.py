"""The least that a kernel must do: the two figures that place it on a roofline."""

from collections import Counter
from typing import NamedTuple

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.kernel import Kernel
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, at_capacity, evaluate
from camshaft.core.shapes import Sizes, volume


class Work(NamedTuple):
    operations: int
    """Two for each multiply-add of its matrix products. Other arithmetic is not counted."""
    nbytes: int
    """Each element that it loads or stores, once."""
    arithmetic: str | None
    """The type that its products multiply, if it has any: a dtype, or `tf32`."""


def work_of(kernel: Kernel, sizes: Sizes) -> Work:
    def count(elements: Dim) -> int:
        return max(int(evaluate(at_capacity(elements), sizes)), 0)

    moved = [0] * len(kernel.slots)
    read: Counter[Tensor] = Counter()
    for store in kernel.stores:
        result = kernel.tensors[store.step]
        read[result] += count(volume(result.shape))
        moved[store.destination.slot] += count(volume(result.shape))
    for tensor in reversed(kernel.tensors):
        elements = min(read[tensor], count(volume(tensor.shape)))
        if isinstance(tensor.op, p.Load):
            moved[tensor.op.slot] += elements
        for source in tensor.inputs:  # A stride or a lookup leaves most of its source unread.
            takes_one = isinstance(tensor.op, p.Map | p.View | p.Gather)
            read[source] += elements if takes_one else count(volume(source.shape))
    nbytes = sum(
        min(n, count(s.elements)) * s.dtype.itemsize for n, s in zip(moved, kernel.slots, strict=True)
    )
    products = [tensor for tensor in kernel.tensors if isinstance(tensor.op, p.MatMul | p.Attention)]
    operations = sum(2 * count(volume(product.shape) * _depth(product)) for product in products)
    return Work(operations, nbytes, _arithmetic(products[0]) if products else None)


def _depth(product: Tensor) -> Dim:
    axes = product.op.depth_axes if isinstance(product.op, p.MatMul) else 1
    return volume(product.inputs[0].shape[product.inputs[0].rank - axes :])


def _arithmetic(product: Tensor) -> str:
    assert isinstance(product.op, p.MatMul | p.Attention)
    dtype = product.inputs[1].dtype
    return "tf32" if product.op.tf32 and dtype is DType.FLOAT32 else str(dtype)
