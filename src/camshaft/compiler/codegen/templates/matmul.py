"""Matrix products, and so convolutions, with whatever follows them fused into the epilogue."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from camshaft.compiler.codegen.code import Tile, Value
from camshaft.compiler.codegen.emitter import Emitter, Guards
from camshaft.compiler.codegen.matrices import (
    DESCRIPTOR_BYTES,
    Descriptor,
    Matrix,
)
from camshaft.compiler.codegen.templates.base import (
    Scratch,
    Template,
    each_position,
    tile_positions,
    tiles_over,
)
from camshaft.compiler.codegen.templates.matmul_tactics import Problem, rank_tactics
from camshaft.compiler.codegen.templates.product import Part, Product
from camshaft.compiler.ir.primitives import apply, axes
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


class _Side(NamedTuple):
    """A tile's rows in one operand, or its columns in the other."""

    at: Coordinates
    live: Guards
    first: Dim
    descriptor: Descriptor | None


class MatMulTemplate(Template):
    """A tile is rows by columns by the depth taken in one step, each over its axes flattened.

    A crew takes the parts of a split one after another, because Triton pipelines no loop that branches.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.product = Product(kernel, *self.anchors)

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        product, dtype = self.product, self.anchors[0].inputs[0].dtype
        batch, rows, columns, depth = concrete(
            (product.batch, product.rows, product.columns, product.depth), sizes
        )
        may_copy = any(product.operands) and is_static([product.columns])
        problem = Problem(
            batch,
            rows,
            columns,
            depth,
            dtype.itemsize,
            tensor_cores=product.op.tf32 or dtype is not DType.FLOAT32,
            # Scratch is sized from `work`, which must then say how many tiles there are.
            may_split=is_static((product.batch, product.columns, product.depth)),
            copied_bytes=max(part.copied_bytes for part in product.parts) if may_copy else None,
        )
        return rank_tactics(problem, target)

    def _parts(self, tactic: Tactic) -> list[Part]:
        if not tactic.crew:
            return [self.product.whole]
        parts = self.product.parts
        return parts if tactic.copies_results else [part.without_matrices() for part in parts]

    def _counts(self, tactic: Tactic, part: Part) -> list[Dim]:
        return [
            self.product.batch,
            *tiles_over((self.product.rows, part.columns), tactic.tile),
            tactic.splits,
        ]

    def blocks(self, tactic: Tactic) -> Dim:
        return tactic.crew or volume(self._counts(tactic, self.product.whole))

    def descriptors(self, tactic: Tactic) -> int:
        results = sum(len(part.matrices) for part in self._parts(tactic))
        return results + sum(map(bool, self.product.operands)) if tactic.crew else 0

    def scratch(self, tactic: Tactic, work: int) -> tuple[Scratch, ...]:
        if tactic.crew:
            return (Scratch(DType.UINT8, tactic.crew * self.descriptors(tactic) * DESCRIPTOR_BYTES),)
        if tactic.splits == 1:
            return ()
        batch, columns = concrete((self.product.batch, self.product.columns), {})
        (tiles,) = concrete(
            [batch * volume(tiles_over((work // (batch * columns), columns), tactic.tile))], {}
        )
        partials = tiles * tactic.splits * tactic.tile[0] * tactic.tile[1]
        return Scratch(self.anchors[0].dtype.arithmetic, partials), Scratch(DType.INT32, tiles, counters=True)

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        height, width, step = tactic.tile
        operands = [
            matrix.describe(emit, (side, step)) if matrix and tactic.crew else None
            for matrix, side in zip(self.product.operands, (height, width), strict=True)
        ]
        tiles_before: Dim = 0
        for part in self._parts(tactic):
            counts = self._counts(tactic, part)
            described = {matrix: matrix.describe(emit, (height, width)) for matrix in part.matrices}
            # Blocks that run together share their rows, so the larger operand is read from memory once.
            with each_position(emit, counts, tactic.crew, tiles_before) as place:
                self._write_tile(emit, tactic, part, place, operands, described)
            tiles_before += volume(counts)

    def _write_tile(
        self,
        emit: Emitter,
        tactic: Tactic,
        part: Part,
        place: Coordinates,
        operands: Sequence[Descriptor | None],
        described: Mapping[Matrix, Descriptor],
    ) -> None:
        product, (height, width, _), (batch, row_tile, column_tile, share) = self.product, tactic.tile, place
        rows, live_rows = tile_positions(emit, row_tile, (height, 1), product.rows)
        columns, live_columns = tile_positions(emit, column_tile, (1, width), part.columns)
        batch_at, row_at = unflatten(batch, product.batch_shape), unflatten(rows, product.row_shape)
        column_at = unflatten(part.first + columns, product.column_shape)
        top, left = row_tile * height, column_tile * width
        sides = (
            _Side(batch_at + row_at, live_rows, top, operands[0]),
            _Side(batch_at + column_at, live_columns, part.first + left, operands[1]),
        )
        with self._whole_sums(emit, tactic, self._sums(emit, tactic, sides, share)) as sums:
            emit.anchors = {product.tensor: sums}
            for tensor, addend in part.addends.items():
                emit.anchors[tensor] = emit.code.convert(described[addend].load(top, left), tensor.dtype)
            point, live = batch_at + row_at + column_at, live_rows + live_columns
            for store, matrix in part.stores.items():
                guards = () if tactic.crew else apply(store.guards, axes(self.kernel.space), point)
                with self._where_wanted(emit, guards, columns, left, width):
                    if matrix is None:
                        emit.store(store, point, live)
                    else:
                        described[matrix].store(top, left, emit.result(store, point, live)[1])
        emit.anchors = {}

    def _sums(self, emit: Emitter, tactic: Tactic, sides: Sequence[_Side], share: Dim) -> Value:
        """Over this block's `share` of the depth."""
        product, (height, width, step) = self.product, tactic.tile
        turns = ceil_div(product.depth, step * tactic.splits)
        has_tail = product.depth % (step * tactic.splits) != 0
        depth_lanes = emit.index.lanes((1, step)), emit.index.lanes((step, 1))
        sums = emit.code.accumulator((height, width), 0, product.tensor.dtype.arithmetic)
        with emit.code.loop(emit.index.value(turns)) as turn:
            number = emit.index.value(share * turns + emit.index.variable(turn, turns))
            start = emit.index.variable(number, turns * tactic.splits) * step

            def operand(number: int, tile: Tile) -> Value:
                side = sides[number]
                if side.descriptor is not None:
                    lines = side.descriptor.load(side.first, start)
                    return emit.code.let(f"tl.trans({lines})", tile, lines.dtype) if number else lines
                depth = start + depth_lanes[number]
                inside = (product.depth - 1 - depth,) if has_tail else ()
                at = side.at + unflatten(depth, product.depth_shape)
                return emit.factor(product.tensor.inputs[number], at, side.live, inside, tile)

            left, right = operand(0, (height, step)), operand(1, (step, width))
            is_deep = not never_negative(_DEEPEST_SHORT_SUM - product.depth)
            emit.code.line(f"{sums} = {dot_text(left, right, sums, product.op.tf32, is_deep)}")
        return sums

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
