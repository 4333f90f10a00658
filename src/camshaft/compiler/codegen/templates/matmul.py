"""Matrix products, and so convolutions, with whatever follows them fused into the epilogue."""

import contextlib
from collections.abc import Iterator

from camshaft.compiler.codegen.code import Value
from camshaft.compiler.codegen.emitter import Emitter, Guards
from camshaft.compiler.codegen.templates.base import (
    Scratch,
    Template,
    block_position,
    tile_positions,
    tiles_over,
)
from camshaft.compiler.codegen.templates.matmul_tactics import Problem, rank_tactics
from camshaft.compiler.ir.primitives import MatMul, apply, axes
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.kernel import Kernel, Tactic
from camshaft.compiler.targets import Target
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, Var, ceil_div, never_negative, substitute
from camshaft.core.shapes import Coordinates, Sizes, concrete, is_static, unflatten, volume

_DEEPEST_SHORT_SUM = 1024
"""Hopper adds FP8 products with about 14 bits. A deeper sum is moved into FP32 at every turn."""


def dot_text(left: Value, right: Value, plus: Value | None, tf32: bool, is_deep: bool = False) -> str:
    if left.dtype is DType.FLOAT8:
        return f"tl.dot({left}, {right}, {plus}, max_num_imprecise_acc={left.tile[1] if is_deep else None})"
    if left.dtype.is_integer:
        return f"tl.dot({left}, {right}, {plus}, out_dtype=tl.int32)"
    return f'tl.dot({left}, {right}, {plus}, input_precision="{"tf32" if tf32 else "ieee"}")'


class MatMulTemplate(Template):
    """A tile is rows by columns by the depth taken in one step, each over its axes flattened."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        (self.product,) = self.anchors
        assert isinstance(self.product.op, MatMul)
        self.op = self.product.op
        rows_end = self.op.batch_axes + self.op.row_axes
        self.batch_shape = kernel.space[: self.op.batch_axes]
        self.row_shape = kernel.space[self.op.batch_axes : rows_end]
        self.column_shape = kernel.space[rows_end:]
        self.depth_shape = self.product.inputs[0].shape[rows_end:]
        self.batch, self.rows, self.columns, self.depth = map(
            volume, (self.batch_shape, self.row_shape, self.column_shape, self.depth_shape)
        )

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        batch, rows, columns, depth = concrete((self.batch, self.rows, self.columns, self.depth), sizes)
        problem = Problem(
            batch,
            rows,
            columns,
            depth,
            self.product.inputs[0].dtype.itemsize,
            tensor_cores=self.op.tf32 or self.product.inputs[0].dtype is not DType.FLOAT32,
            # Scratch is sized from `work`, which must then say how many tiles there are.
            may_split=is_static((self.batch, self.columns, self.depth)),
        )
        return rank_tactics(problem, target)

    def _counts(self, tactic: Tactic) -> list[Dim]:
        return [self.batch, *tiles_over((self.rows, self.columns), tactic.tile), tactic.splits]

    def blocks(self, tactic: Tactic) -> Dim:
        return volume(self._counts(tactic))

    def scratch(self, tactic: Tactic, work: int) -> tuple[Scratch, ...]:
        if tactic.splits == 1:
            return ()
        batch, columns = concrete((self.batch, self.columns), {})
        (tiles,) = concrete(
            [batch * volume(tiles_over((work // (batch * columns), columns), tactic.tile))], {}
        )
        partials = tiles * tactic.splits * tactic.tile[0] * tactic.tile[1]
        return Scratch(self.product.dtype.arithmetic, partials), Scratch(DType.INT32, tiles, counters=True)

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        height, width, step = tactic.tile
        # Blocks that run together share their rows, so the larger operand is read from memory once.
        batch, row_tile, column_tile, part = block_position(emit, self._counts(tactic))
        rows, live_rows = tile_positions(emit, row_tile, (height, 1), self.rows)
        columns, live_columns = tile_positions(emit, column_tile, (1, width), self.columns)
        batch_at = unflatten(batch, self.batch_shape)
        row_at, column_at = unflatten(rows, self.row_shape), unflatten(columns, self.column_shape)

        turns = ceil_div(self.depth, step * tactic.splits)
        has_tail = self.depth % (step * tactic.splits) != 0
        depth_lanes = emit.index.lanes((1, step)), emit.index.lanes((step, 1))
        sums = emit.code.accumulator((height, width), 0, self.product.dtype.arithmetic)
        with emit.code.loop(emit.index.value(turns)) as turn:
            number = emit.index.value(part * turns + emit.index.variable(turn, turns))
            start = emit.index.variable(number, turns * tactic.splits) * step

            def operand(tensor: Tensor, at: Coordinates, live: Guards, side: int) -> Value:
                depth = start + depth_lanes[side]
                inside = (self.depth - 1 - depth,) if has_tail else ()
                at = batch_at + at + unflatten(depth, self.depth_shape)
                return emit.factor(tensor, at, live, inside, (step, width) if side else (height, step))

            left = operand(self.product.inputs[0], row_at, live_rows, 0)
            right = operand(self.product.inputs[1], column_at, live_columns, 1)
            is_deep = not never_negative(_DEEPEST_SHORT_SUM - self.depth)
            emit.code.line(f"{sums} = {dot_text(left, right, sums, self.op.tf32, is_deep)}")

        with self._whole_sums(emit, tactic, sums) as emit.anchors[self.product]:
            point, first = batch_at + row_at + column_at, column_tile * width
            for store in self.kernel.stores:
                with self._where_wanted(
                    emit, apply(store.guards, axes(self.kernel.space), point), columns, first, width
                ):
                    emit.store(store, point, live_rows + live_columns)

    @staticmethod
    def _where_wanted(
        emit: Emitter, guards: Guards, columns: Dim, first: Dim, width: int
    ) -> contextlib.AbstractContextManager[None]:
        """Skips the epilogue of one part of a split in tiles that hold none of its columns."""
        assert isinstance(columns, Var)
        reaches = [
            substitute(guard, {columns: end})
            for guard in guards
            for sign, end in ((1, first + width - 1), (-1, first))
            if isinstance(guard - sign * columns, int)
        ]
        tests = [reach for reach in reaches if not never_negative(reach)]
        return emit.code.block(f"if {emit.index.mask(tests)}") if tests else contextlib.nullcontext()

    @contextlib.contextmanager
    def _whole_sums(self, emit: Emitter, tactic: Tactic, sums: Value) -> Iterator[Value]:
        """Where the depth is split, the block that finishes a tile last adds up the parts.

        It adds them in a fixed order, so the result does not depend on which block that is.
        """
        if tactic.splits == 1:
            yield sums
            return
        code, (height, width), splits = emit.code, sums.tile, tactic.splits
        area = height * width
        code.line(f"tile = tl.program_id(0) // {splits}")
        within = emit.index.value(emit.index.lanes((height, 1)) * width + emit.index.lanes((1, width)))
        code.line(f"parts = scratch0 + tl.cast(tile, tl.int64) * {area * splits} + {within}")
        code.line(f"tl.store(parts + tl.program_id(0) % {splits} * {area}, {sums})")
        code.line("tl.debug_barrier()")
        with code.block(f'if tl.atomic_add(scratch1 + tile, 1, sem="acq_rel") == {splits - 1}'):
            code.line("tl.store(scratch1 + tile, 0)")
            loads = (f'tl.load(parts + {part * area}, cache_modifier=".cg")' for part in range(splits))
            yield code.variable(" + ".join(loads), sums.tile, sums.dtype)
