"""Slice. Bounds that come from data become counts."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import count_of, require, require_equal
from camshaft.compiler.ir.compute import cast, clip
from camshaft.compiler.ir.symbolic import NotSymbolic, sizes_in
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.families.gathering import wrapped
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds, ceil_div, clamp, maximum, minimum, never_negative

_TO_THE_END = (2**31 - 1, 2**63 - 1)
"""Ends that ONNX Runtime takes for "all the way", whichever way a slice runs."""


@lowers("Slice")
def slice_axes(node: Node) -> Tensor:
    result, starts, ends = node[0], _bounds(node, 1, "starts"), _bounds(node, 2, "ends")
    axes, steps = node.ints(3, "axes") or range(len(starts)), node.ints(4) or [1] * len(starts)
    for other in (ends, axes, steps):
        require_equal(len(other), len(starts), "as many ends, axes and steps as starts")
    for axis, first, last, step in zip(axes, starts, ends, steps, strict=True):
        require(abs(step) - 1, "a step other than 0")
        extent = result.shape[from_front(axis, result.rank)]
        if step > 0:
            start, end = maximum(_position(first, extent), 0), minimum(_position(last, extent), extent)
        else:
            start = clamp(_position(first, extent), 0, extent - 1)
            end = -1 if last in _TO_THE_END else clamp(_position(last, extent, least=-1), -1, extent - 1)
        length = maximum(ceil_div(end - start if step > 0 else start - end, abs(step)), 0)
        result = views.narrow(result, axis, start, length, step)
    return result


def _bounds(node: Node, position: int, attribute: str) -> list[Dim | Tensor]:
    given = node.operand(position, attribute)
    if given is None or given.rank != 1 or not isinstance(given.shape[0], int):
        raise NoLowering(f"its {attribute} are not a vector of fixed length")
    try:
        return [*sizes_in(given)]
    except NotSymbolic:
        return [views.select(given, 0, number) for number in range(given.shape[0])]


def _position(bound: Dim | Tensor, extent: Dim, least: int = 0) -> Dim:
    """`bound` counted from the start. A negative one counts back from `extent`."""
    if not isinstance(bound, Tensor):
        return bound if never_negative(bound) else bound + extent * clamp(-bound, 0, 1)
    if bounds(extent)[1] >= 2**31 - 1:
        raise NoLowering("its bounds come from data, and its axis is too long to count")
    tally = cast(clip(wrapped(bound, extent), least, extent) - least, DType.INT32)
    return count_of(tally, extent - least) + least
