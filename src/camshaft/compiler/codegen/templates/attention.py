"""Attention in one pass over the keys, with a running softmax, so that no score reaches memory."""

import math

from camshaft.compiler.codegen.emitter import Emitter
from camshaft.compiler.codegen.templates.base import (
    Template,
    block_position,
    power_of_two_above,
    tile_positions,
)
from camshaft.compiler.codegen.templates.matmul import dot_text
from camshaft.compiler.codegen.templates.reduction import fold_rows
from camshaft.compiler.ir.primitives import Attention, apply, axes
from camshaft.compiler.ir.scalar import FUNCTIONS
from camshaft.compiler.kernel import Kernel, Tactic
from camshaft.compiler.targets import Target
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, at_capacity, ceil_div, never_negative
from camshaft.core.shapes import Sizes, concrete, unflatten, volume

# Queries, keys, warps and stages.
_TENSOR_CORE_TILES = (
    (64, 64, 4, 3),
    (128, 64, 8, 3),
    (128, 64, 4, 3),
    (64, 32, 4, 3),
    (128, 128, 8, 2),
    (16, 64, 2, 2),
)
_PLAIN_TILES = ((32, 32, 4, 2), (16, 16, 4, 1))


def _side(extent: int) -> int:
    return max(power_of_two_above(extent), 16)


class AttentionTemplate(Template):
    """A tile is some queries by the keys taken in one step."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.attention, self.product = self.anchors
        assert isinstance(self.attention.op, Attention)
        self.op = self.attention.op
        self.scores, self.values = self.attention.inputs
        *self.batch_shape, self.queries, self.keys = self.scores.shape
        self.depth, self.width = concrete((self.product.inputs[0].shape[-1], kernel.space[-1]), {})

    @property
    def work(self) -> Dim:
        return at_capacity(volume(self.scores.shape))

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        queries, keys = map(_side, concrete((self.queries, self.keys), sizes))
        tensor_cores = self.op.tf32 or self.values.dtype is not DType.FLOAT32
        tactics = (
            Tactic((min(height, queries), min(step, keys)), warps if queries >= height else 4, stages)
            for height, step, warps, stages in (_TENSOR_CORE_TILES if tensor_cores else _PLAIN_TILES)
        )
        return list(dict.fromkeys(tactics))

    def blocks(self, tactic: Tactic) -> Dim:
        return volume(self.batch_shape) * ceil_div(self.queries, tactic.tile[0])

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        code, (height, step), depth, width = emit.code, tactic.tile, _side(self.depth), _side(self.width)
        batch, query_tile = block_position(emit, [volume(self.batch_shape), ceil_div(self.queries, height)])
        batch_at = unflatten(batch, self.batch_shape)
        product_at = apply(self.op.product_batch, axes(tuple(self.batch_shape)), batch_at)
        query, live_queries = tile_positions(emit, query_tile, (height, 1), self.queries)
        column, live_columns = tile_positions(emit, 0, (1, width), self.width)
        across, inside_across = tile_positions(emit, 0, (1, depth), self.depth)
        down, inside_down = tile_positions(emit, 0, (depth, 1), self.depth)

        left, right = self.product.inputs
        queries = emit.factor(
            left, (*product_at, query, across), live_queries, inside_across, (height, depth)
        )
        top = code.accumulator((height, 1), -math.inf, DType.FLOAT32)
        total = code.accumulator((height, 1), 0, DType.FLOAT32)
        sums = code.accumulator((height, width), 0, DType.FLOAT32)
        # Spelt in base two, it spends no instructions on results that are too small for 16 bits anyway.
        power = f"tl.exp2(({{}}) * {math.log2(math.e)})" if self.values.dtype.itemsize == 2 else "tl.exp({})"
        turns = ceil_div(self.keys, step)
        with code.loop(emit.index.value(turns)) as turn:
            number = emit.index.variable(turn, turns)
            key, live_keys = tile_positions(emit, number, (1, step), self.keys)
            keys = emit.factor(right, (*product_at, key, down), live_keys, inside_down, (depth, step))
            product = code.variable(
                dot_text(queries, keys, None, self.op.tf32), (height, step), DType.FLOAT32
            )
            emit.anchors[self.product] = product
            scores = emit.value_or(-math.inf, live_keys, self.scores, (*batch_at, query, key), live_queries)
            scores = code.convert(scores, DType.FLOAT32)

            new_top = emit.combine("max", top, fold_rows(emit, scores, "max"))
            # Until a row meets an unmasked key its top is minus infinity, which cannot be subtracted.
            shift = code.variable(
                f'tl.where({new_top} == float("-inf"), 0.0, {new_top})', top.tile, top.dtype
            )
            weights = code.variable(power.format(f"{scores} - {shift}"), scores.tile, DType.FLOAT32)
            decay = code.variable(power.format(f"{top} - {shift}"), top.tile, DType.FLOAT32)
            # Summed as they are multiplied, in 16 bits, so that their rounding cancels in the quotient.
            weights = code.convert(weights, self.values.dtype)
            added = fold_rows(emit, code.convert(weights, DType.FLOAT32), "add")
            code.line(f"{total} = {total} * {decay} + {added}")
            code.line(f"{top} = {new_top}")

            if self.op.tf32:
                weights = code.variable(FUNCTIONS["tf32"].triton.format(weights), weights.tile, weights.dtype)
            key, live_keys = tile_positions(emit, number, (step, 1), self.keys)
            values = emit.factor(
                self.values, (*batch_at, column, key), live_columns, live_keys, (step, width)
            )
            decayed = code.variable(f"{sums} * {decay}", sums.tile, sums.dtype)
            code.line(f"{sums} = {dot_text(weights, values, decayed, self.op.tf32)}")

        result = f"{sums} * (1 / {total})"
        if self.op.empty_rows_are_zero:
            result = f"tl.where({total} > 0, {result}, 0.0)"
        elif not never_negative(self.keys - 1):
            result = f"tl.where({emit.index.mask([self.keys - 1])}, {result}, 0.0)"
        emit.anchors[self.attention] = code.variable(result, sums.tile, sums.dtype)
        for store in self.kernel.stores:
            emit.store(store, (*batch_at, query, column), live_queries + live_columns)
