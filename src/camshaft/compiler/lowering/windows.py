"""The sliding windows that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from camshaft.compiler.ir.assumptions import require
from camshaft.compiler.ir.primitives import Number
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import view
from camshaft.compiler.lowering.registry import Node
from camshaft.core.index import Dim, ceil_div, maximum, minimum
from camshaft.core.shapes import Coordinates, Shape


@dataclass(frozen=True)
class Slide:
    """How a window moves along one spatial axis."""

    taps: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    steps: Dim

    def position(self, step: Dim, tap: Dim) -> Dim:
        return step * self.stride + tap * self.dilation - self.before


def slides_of(node: Node, extents: Shape, kernel: Sequence[Dim]) -> list[Slide]:
    """Reads the attributes that Conv and the pools have in common."""
    rank, auto_pad = len(extents), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", (0,) * 2 * rank) if auto_pad == "NOTSET" else (0,) * 2 * rank
    slides = []
    for axis, (extent, taps) in enumerate(zip(extents, kernel, strict=True)):
        stride, dilation = (node.get(name, (1,) * rank)[axis] for name in ("strides", "dilations"))
        span = (taps - 1) * dilation + 1
        before, after = pads[axis], pads[axis + rank]
        if auto_pad.startswith("SAME"):
            steps = ceil_div(extent, stride)
            padding = maximum((steps - 1) * stride + span - extent, 0)
            before = (padding + (auto_pad == "SAME_LOWER")) // 2
            after = padding - before
        elif node.get("ceil_mode"):
            # A window may hang over the end, but not start beyond the input.
            steps = ceil_div(extent + before + after - span, stride) + 1
            steps = minimum(steps, ceil_div(extent + before, stride))
        else:
            steps = (extent + before + after - span) // stride + 1
        require(steps - 1, "an input at least as large as its window")
        slides.append(Slide(taps, stride, dilation, before, after, steps))
    return slides


def windows(source: Tensor, slides: Sequence[Slide], fill: Number) -> Tensor:
    """`[N, C, *extents]` as `[N, *steps, *taps, C]`, with `fill` for the padding."""
    rank = len(slides)

    def index(at: Coordinates) -> Coordinates:
        steps, taps = at[1 : 1 + rank], at[1 + rank : -1]
        return at[0], at[-1], *(s.position(*pair) for s, *pair in zip(slides, steps, taps, strict=True))

    shape = (source.shape[0], *(s.steps for s in slides), *(s.taps for s in slides), source.shape[1])
    return view(source, shape, index, fill=fill)


def tap_axes(slides: Sequence[Slide]) -> range:
    """Where `windows` puts the taps."""
    return range(1 + len(slides), 1 + 2 * len(slides))
