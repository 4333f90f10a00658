"""Kernels that reduce rows. Reductions over the same rows share one, which gives softmax and the norms."""

import contextlib
from collections.abc import Iterator

from camshaft.compiler.codegen.code import Value
from camshaft.compiler.codegen.emitter import Emitter, Guards
from camshaft.compiler.codegen.templates.base import (
    Template,
    block_position,
    power_of_two_above,
    tile_positions,
    warps_for,
)
from camshaft.compiler.ir.primitives import Reduce, axes
from camshaft.compiler.ir.scalar import identity_of
from camshaft.compiler.kernel import Kernel, Tactic
from camshaft.compiler.targets import Target
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds, ceil_div, evaluate, variables
from camshaft.core.shapes import Coordinates, Sizes

_LONGEST_RESIDENT_ROW = 4096


def combiner(combine: str, dtype: DType) -> str:
    """The name of the generated function that folds with `combine`."""
    return f"{combine}_{'float' if dtype.is_float else 'integer'}"


def fold_rows(emit: Emitter, tile: Value, combine: str) -> Value:
    """Each row of a two-dimensional tile as one element."""
    text = f"tl.reduce({tile}, 1, {combiner(combine, tile.dtype)}, keep_dims=True)"
    return emit.code.variable(text, (tile.tile[0], 1), tile.dtype)


def fold_columns(emit: Emitter, tile: Value, combine: str) -> Value:
    text = f"tl.reduce({tile}, 0, {combiner(combine, tile.dtype)}, keep_dims=True)"
    return emit.code.variable(text, (1, tile.tile[1]), tile.dtype)


def fold_all(emit: Emitter, tile: Value, combine: str) -> Value:
    """A two-dimensional tile as a scalar."""
    function = combiner(combine, tile.dtype)
    return emit.code.variable(f"tl.reduce(tl.reduce({tile}, 1, {function}), 0, {function})", (), tile.dtype)


class ReductionTemplate(Template):
    """A tile is some rows by a run of each. A row that fits in one tile is loaded only once."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        first = self.anchors[0].op
        assert isinstance(first, Reduce)
        wide = [axis for axis in kernel.order if kernel.space[axis] != 1]
        self.across = [axis for axis in wide if axis not in first.axes]
        self.along = [axis for axis in wide if axis in first.axes]
        self.rows_are_contiguous = wide[-1] in first.axes

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        rows, length = (max(evaluate(self.extent(span), sizes), 1) for span in (self.across, self.along))
        whole_row = power_of_two_above(length)
        if self.rows_are_contiguous:
            run = whole_row if whole_row <= _LONGEST_RESIDENT_ROW else _LONGEST_RESIDENT_ROW // 2
            tiles = [(max(area // run, 1), run) for area in (2048, 512, 8192)]
        else:
            tiles = [
                (count, min(area // count, whole_row))
                for count, area in ((64, 4096), (16, 4096), (256, 4096), (8, 8192))
            ]
        tiles = [(min(count, power_of_two_above(rows)), run) for count, run in tiles]
        tactics = dict.fromkeys(Tactic(tile, warps_for(tile[0] * tile[1], per_thread=16)) for tile in tiles)
        return sorted(tactics, key=lambda tactic: -min(rows // tactic.tile[0], target.multiprocessors))

    def blocks(self, tactic: Tactic) -> Dim:
        return ceil_div(self.extent(self.across), tactic.tile[0])

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        (number,) = block_position(emit, [self.blocks(tactic)])
        rows, live = tile_positions(emit, number, (tactic.tile[0], 1), self.extent(self.across))
        length, run = self.extent(self.along), tactic.tile[1]
        resident = tile_positions(emit, 0, (1, run), length) if bounds(length)[1] <= run else None

        @contextlib.contextmanager
        def each_run() -> Iterator[tuple[Coordinates, Guards]]:
            turns = ceil_div(length, run)
            with emit.code.loop(1 if resident else emit.index.value(turns)) as turn:
                positions, inside = resident or tile_positions(
                    emit, emit.index.variable(turn, turns), (1, run), length
                )
                yield self.point((self.across, rows), (self.along, positions)), inside

        for anchor in self.anchors:
            assert isinstance(anchor.op, Reduce)
            combine, dtype = anchor.op.combine, anchor.dtype.arithmetic
            identity = identity_of(combine, dtype)
            partial = None if resident else emit.code.accumulator(tactic.tile, identity, dtype)
            with each_run() as (point, inside):
                terms = emit.code.convert(
                    emit.value_or(identity, inside, anchor.inputs[0], point, live), dtype
                )
                if partial:
                    emit.code.line(f"{partial} = {emit.combine(combine, partial, terms)}")
            emit.anchors[anchor] = fold_rows(emit, partial or emit.code.spread(terms, tactic.tile), combine)

        within_row = {axes(self.kernel.space)[axis] for axis in self.along}
        wide = [s for s in self.kernel.stores if any(variables(value) & within_row for value in s.at)]
        for store in self.kernel.stores:
            if store not in wide:
                emit.store(store, self.point((self.across, rows)), live)
        if wide:
            with each_run() as (point, inside):
                for store in wide:
                    emit.store(store, point, live + inside)
