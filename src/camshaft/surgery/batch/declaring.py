"""Writes a new batch size into the shapes of a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from camshaft.graph.editing import op_of

OldAndDoubled = Mapping[ir.Value, tuple[tuple[int, ...], tuple[int, ...]]]
"""The shape that each output had at the model's own batch, and at twice that."""

_COUNTING = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
"""A size that one of these gives may have doubled by chance."""


def declare_batch(
    model: ir.Model, batched: Sequence[ir.Value], seen: OldAndDoubled, batch: int, size: int | str
) -> None:
    old_names = {
        n for value in batched for n in (value.shape or ())[:1] if not isinstance(n, int) and n.value
    }
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None:
            axes: list[Any] = [size if n in old_names else n for n in value.shape]
            value.shape = ir.Shape([size, *axes[1:]] if value in batched else axes)
    counts = any(op_of(node) in _COUNTING for node in model.graph.all_nodes())
    for value, (old, new) in seen.items():
        if value.shape is None or value in batched or len(value.shape) != len(old):
            continue
        axes = list(value.shape)
        for axis, (was, now) in enumerate(zip(old, new, strict=False)):
            if was != now and (isinstance(axes[axis], int) or not counts):
                axes[axis] = _scaled(size, was // batch) if now == 2 * was and was % batch == 0 else None
        value.shape = ir.Shape(axes)


def _scaled(size: int | str, factor: int) -> int | str | None:
    """ONNX cannot state a multiple of a name."""
    return size * factor if isinstance(size, int) or factor == 1 else None
