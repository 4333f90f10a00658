"""Operators whose elements follow from their own coordinates: ranges, diagonals and one-hot rows."""

import math

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, equal, where, widen
from camshaft.compiler.ir.sources import iota, value_of
from camshaft.compiler.ir.symbolic import NotSymbolic, ratios_in, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.lowering.families.casts import dtype_attribute
from camshaft.compiler.lowering.families.gathering import wrapped
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.index import Dim, ceil_div, maximum, never_negative
from camshaft.core.shapes import Shape


@lowers("Range")
def arange(node: Node) -> Tensor:
    start, limit, step = (widen(views.reshape(tensor, ())) for tensor in node.tensors)
    try:
        count = maximum(_steps(start, limit, step), 0)
        if start.dtype.is_integer:
            (first,), (stride,) = sizes_in(start), sizes_in(step)
            return iota((count,), lambda at: first + at[0] * stride, start.dtype)
    except NotSymbolic:
        raise NoLowering("its length is known only at run time") from None
    return cast(start + cast(iota((count,), lambda at: at[0]), start.dtype) * step, node[0].dtype)


def _steps(start: Tensor, limit: Tensor, step: Tensor) -> Dim:
    """`ceil((limit - start) / step)`."""
    if start.dtype.is_float and max(start.known, limit.known, step.known) is Known.AT_BUILD:
        span, length = float(value_of(limit - start)), float(value_of(step))
        require(0 if length and math.isfinite(span / length) else -1, "finite bounds and a step other than 0")
        return math.ceil(span / length)
    (distance,), (stride,) = ratios_in(limit - start), ratios_in(step)
    top, bottom = distance.top * stride.bottom, distance.bottom * stride.top
    if never_negative(-bottom):
        top, bottom = -top, -bottom
    require(bottom - 1, "a step that is never 0")
    return ceil_div(top, bottom)


def _diagonal_numbers(shape: Shape) -> Tensor:
    """0 on the main diagonal of the last two axes, and positive above it."""
    require(len(shape) - 2, "an input of at least two axes")
    return iota(shape[-2:], lambda at: at[1] - at[0])


@lowers("EyeLike")
def eye_like(node: Node) -> Tensor:
    ones = equal(_diagonal_numbers(node[0].shape), node.get("k", 0))
    return cast(ones, dtype_attribute(node, "dtype") or node[0].dtype)


@lowers("Trilu")
def trilu(node: Node) -> Tensor:
    source, given = node[0], node.optional(1)
    diagonals, edge = _diagonal_numbers(source.shape), 0 if given is None else views.reshape(given, ())
    return where(diagonals >= edge if node.get("upper", 1) else diagonals <= edge, source, 0)


@lowers("OneHot")
def one_hot(node: Node) -> Tensor:
    classes, depths, values = node[0], node.sizes(1) or [], views.reshape(node[2], (2,))
    require_equal(len(depths), 1, "a single depth")
    (depth,) = depths
    require(depth, "a depth that is not negative")
    axis = node.axis(-1, classes.rank + 1)
    candidates = views.along(iota((depth,), lambda at: at[0]), axis, classes.rank + 1)
    hot = equal(views.unsqueeze(wrapped(classes, depth), [axis]), candidates)
    return where(hot, views.select(values, 0, 1), views.select(values, 0, 0))
