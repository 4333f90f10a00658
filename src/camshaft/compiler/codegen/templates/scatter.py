"""Kernels that write at positions given by a tensor, into a buffer that holds the base already."""

from camshaft.compiler.codegen.emitter import Emitter
from camshaft.compiler.codegen.templates.pointwise import PointwiseTemplate
from camshaft.compiler.ir import primitives as p
from camshaft.compiler.kernel import Tactic
from camshaft.compiler.targets import Target
from camshaft.core.dtypes import DType
from camshaft.core.shapes import Sizes


class ScatterTemplate(PointwiseTemplate):
    """Its space is that of the updates."""

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        """Only one, since on random positions the results of two could not be compared."""
        return [Tactic((256,))]

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        (scatter,), (store,) = self.anchors, self.kernel.stores
        op, (_, updates, *lookups) = scatter.op, scatter.inputs
        assert isinstance(op, p.Scatter)
        point, live = self.tile(emit, tactic)
        found, kept = [], live
        for positions, extent in zip(lookups, op.extents, strict=True):
            place = emit.value(positions, point, live)
            place = place if place.dtype is DType.INT32 else emit.code.convert(place, DType.INT64)
            found.append(position := emit.index.variable(place, extent))
            kept += (position, extent - 1 - position)
        at = p.apply(op.index, p.axes(updates.shape) + p.lookups(op.extents), (*point, *found))
        value = emit.value(updates, point, live)
        if op.combine is None:
            emit.write(store.destination, at, value, kept)
        else:
            # Every lane counts, even where all add the same value to the same place.
            operands = [emit.code.spread(value, tactic.tile), *([emit.index.mask(kept)] if kept else [])]
            arguments = ", ".join(map(str, [emit.pointer(store.destination, at, *operands), *operands]))
            emit.code.line(f'tl.atomic_{op.combine}({arguments}, sem="relaxed")')
