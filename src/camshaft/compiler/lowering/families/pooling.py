"""Pools, as reductions over window views."""

import math

from camshaft.compiler.ir.compute import cast, mean, reduce, where, widen
from camshaft.compiler.ir.scalar import identity_of
from camshaft.compiler.ir.sources import iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import gather, move_axis, reshape, squeeze
from camshaft.compiler.lowering.families.reductions import is_extreme, norm
from camshaft.compiler.lowering.registry import Node, lowers
from camshaft.compiler.lowering.windows import Slide, slides_of, tap_axes, windows
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, ceil_div, maximum, minimum
from camshaft.core.shapes import Coordinates, flatten, volume


def _slides(node: Node) -> list[Slide]:
    return slides_of(node, node[0].shape[2:], node.get("kernel_shape"))


def _as_image(pooled: Tensor, slides: list[Slide]) -> Tensor:
    return move_axis(squeeze(pooled, tap_axes(slides)), -1, 1)


def _pool(image: Tensor, slides: list[Slide], combine: str) -> Tensor:
    patches = windows(image, slides, fill=identity_of(combine, image.dtype))
    return _as_image(reduce(patches, combine, tap_axes(slides)), slides)


@lowers("MaxPool")
def max_pool(node: Node) -> list[Tensor | None]:
    image, slides = node[0], _slides(node)
    positions = _positions_of_maxima(image, slides, node.get("storage_order")) if node.wants(1) else None
    return [_pool(image, slides, "max"), positions]


def _positions_of_maxima(image: Tensor, slides: list[Slide], column_major: bool) -> Tensor:
    """Where in the flattened image each window's first maximum lies."""
    shape, nowhere = image.shape, identity_of("min", DType.INT64)
    found = is_extreme(windows(image, slides, fill=identity_of("max", image.dtype)), "max", tap_axes(slides))
    candidates = windows(iota(shape, lambda at: flatten(at, shape)), slides, fill=nowhere)
    first = _as_image(reduce(where(found, candidates, nowhere), "min", tap_axes(slides)), slides)
    if not column_major:
        return first
    renumbered = iota(shape, lambda at: flatten(at[:2] + at[:1:-1], shape[:2] + shape[:1:-1]))
    return gather(reshape(renumbered, [volume(shape)]), first.shape, lambda at: [first])


@lowers("AveragePool")
def average_pool(node: Node) -> Tensor:
    image, slides = widen(node[0]), _slides(node)

    def taps_counted(slide: Slide, extent: Dim, step: Dim) -> Dim:
        start, end = (-slide.before, extent + slide.after) if node.get("count_include_pad") else (0, extent)
        first, last = (ceil_div(edge - slide.position(step, 0), slide.dilation) for edge in (start, end))
        return maximum(minimum(last, slide.taps) - maximum(first, 0), 1)

    def count(at: Coordinates) -> Dim:
        return math.prod(map(taps_counted, slides, image.shape[2:], at))

    counts = iota([slide.steps for slide in slides], count, DType.INT32)
    return cast(_pool(image, slides, "add") / cast(counts, image.dtype), node[0].dtype)


@lowers("LpPool")
def lp_pool(node: Node) -> Tensor:
    image, slides = node[0], _slides(node)
    norms = norm(windows(image, slides, fill=0), node.get("p", 2), tap_axes(slides))
    return _as_image(cast(norms, image.dtype), slides)


@lowers("GlobalAveragePool")
def global_average_pool(node: Node) -> Tensor:
    return mean(node[0], range(2, node[0].rank))


@lowers("GlobalMaxPool")
def global_max_pool(node: Node) -> Tensor:
    return reduce(node[0], "max", range(2, node[0].rank))


@lowers("GlobalLpPool")
def global_lp_pool(node: Node) -> Tensor:
    return cast(norm(node[0], node.get("p", 2), range(2, node[0].rank)), node[0].dtype)
