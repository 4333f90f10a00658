"""Pools, as reductions over window views."""

from dataclasses import replace

from camshaft.compiler.ir.compute import cast, mean, reduce, widen
from camshaft.compiler.ir.scalar import identity_of
from camshaft.compiler.ir.sources import full
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import move_axis
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.compiler.lowering.windows import Slide, slides_of, tap_axes, windows


def _slides(node: Node) -> list[Slide]:
    return slides_of(node, node[0].shape[2:], node.get("kernel_shape"))


def _pool(image: Tensor, slides: list[Slide], combine: str) -> Tensor:
    patches = windows(image, slides, fill=identity_of(combine, image.dtype))
    return move_axis(reduce(patches, combine, tap_axes(slides), keep=False), -1, 1)


@lowers("MaxPool")
def max_pool(node: Node) -> Tensor:
    if node.wants(1):
        raise NoLowering("its indices are used")
    return _pool(node[0], _slides(node), "max")


@lowers("AveragePool")
def average_pool(node: Node) -> Tensor:
    image, slides = widen(node[0]), _slides(node)
    counted = [s.before + n + s.after for s, n in zip(slides, image.shape[2:], strict=True)]
    if node.get("count_include_pad"):
        counts = _pool(full((1, 1, *counted), 1, image.dtype), [replace(s, before=0) for s in slides], "add")
    else:
        counts = _pool(full((1, 1, *image.shape[2:]), 1, image.dtype), slides, "add")
    return cast(_pool(image, slides, "add") / counts, node[0].dtype)


@lowers("GlobalAveragePool")
def global_average_pool(node: Node) -> Tensor:
    return mean(node[0], range(2, node[0].rank))


@lowers("GlobalMaxPool")
def global_max_pool(node: Node) -> Tensor:
    return reduce(node[0], "max", range(2, node[0].rank))
