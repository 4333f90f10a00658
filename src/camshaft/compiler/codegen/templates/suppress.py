"""Greedy non-maximum suppression."""

import math

from camshaft.compiler.codegen.code import Value
from camshaft.compiler.codegen.emitter import Emitter, Guards
from camshaft.compiler.codegen.templates.base import Template, block_position, tile_positions
from camshaft.compiler.codegen.templates.reduction import fold_all, fold_columns
from camshaft.compiler.codegen.templates.scan import scan_rows
from camshaft.compiler.kernel import Kernel, Tactic
from camshaft.compiler.targets import Target
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, ceil_div
from camshaft.core.shapes import Sizes

_SIDE = 64
_ACROSS, _DOWN, _PAIRS = (1, _SIDE), (_SIDE, 1), (_SIDE, _SIDE)


class SuppressTemplate(Template):
    """A block walks one row's boxes a tile at a time, until it has enough or they run out.

    Flags are 32-bit integers. The boxes being judged lie across a tile, and those that may suppress
    them lie down it.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.scores, self.corners, self.limit = self.anchors[0].inputs
        self.result = kernel.stores[0].destination
        self.rows, self.most = kernel.space
        self.boxes = self.scores.shape[1]

    def tactics(self, sizes: Sizes, target: Target) -> list[Tactic]:
        return [Tactic(_PAIRS, warps=8)]

    def blocks(self, tactic: Tactic) -> Dim:
        return self.rows

    def write(self, emit: Emitter, tactic: Tactic) -> None:
        code, index = emit.code, emit.index
        (row,) = block_position(emit, [self.rows])
        tiles = ceil_div(self.boxes, _SIDE)
        kept, turn = (code.accumulator((), 0, DType.INT32) for _ in range(2))
        going = code.accumulator((), 1, DType.INT32)
        more = f"({turn} < {index.value(tiles)}) & ({kept} < {index.value(self.most)}) & ({going} > 0)"
        with code.block(f"while {more}"):
            number = index.variable(turn, tiles)
            judged, live = tile_positions(emit, number, _ACROSS, self.boxes)
            scores = emit.value_or(-math.inf, live, self.scores, (row, judged), ())
            candidates = code.spread(self._flags(emit, f'{scores} > float("-inf")', scores), _ACROSS)
            beaten = self._beaten_by_kept(emit, row, index.variable(kept, self.most), judged, live)
            left = code.variable(f"{candidates} & (1 - {beaten})", _ACROSS, DType.INT32)
            chosen = self._settle(emit, row, number, judged, live, left)

            text = f"({kept} + {scan_rows(emit, chosen, 'add')}) * {chosen} - 1"
            place = index.variable(code.variable(text, _ACROSS, DType.INT32), self.most)
            emit.write(self.result, (row, place), index.value(judged), (place, self.most - 1 - place))
            code.line("tl.debug_barrier()")
            code.line(f"{kept} = {kept} + {fold_all(emit, chosen, 'add')}")
            code.line(f"{going} = {fold_all(emit, candidates, 'min')}")
            code.line(f"{turn} = {turn} + 1")

        turns = ceil_div(self.most, _SIDE)
        with code.loop(index.value(turns)) as counter:
            places, live = tile_positions(emit, index.variable(counter, turns), _ACROSS, self.most)
            unused = places - index.variable(kept, self.most + _SIDE)
            emit.write(self.result, (row, places), code.literal(-1, DType.INT32), (*live, unused))

    def _beaten_by_kept(self, emit: Emitter, row: Dim, kept: Dim, judged: Dim, live: Guards) -> Value:
        """Which of `judged` overlap a box from an earlier tile. Those are read back from the result."""
        code, index = emit.code, emit.index
        beaten, turns = code.accumulator(_PAIRS, 0, DType.INT32), ceil_div(kept, _SIDE)
        with code.loop(index.value(turns)) as turn:
            places, _ = tile_positions(
                emit, index.variable(turn, ceil_div(self.most, _SIDE)), _DOWN, self.most
            )
            written = index.mask([kept - 1 - places])
            pointer = emit.pointer(self.result, (row, places), written)
            text = f'tl.load({pointer}, {written}, 0, cache_modifier=".cg")'
            earlier = index.variable(code.variable(text, _DOWN, DType.INT32), self.boxes)
            overlap = self._overlap(emit, row, (earlier, ()), (judged, live))
            code.line(f"{beaten} = {beaten} | tl.where({written}, {overlap}, 0)")
        return fold_columns(emit, beaten, "max")

    def _settle(self, emit: Emitter, row: Dim, number: Dim, judged: Dim, live: Guards, left: Value) -> Value:
        """Which of the boxes `left` in a tile no earlier one that is itself kept overlaps.

        Each round makes at least one more box final, and a few rounds usually settle them all.
        """
        code = emit.code
        earlier, live_earlier = tile_positions(emit, number, _DOWN, self.boxes)
        overlap = self._overlap(emit, row, (earlier, live_earlier), (judged, live))
        text = f"tl.where({emit.index.value(earlier)} < {emit.index.value(judged)}, {overlap}, 0)"
        beats = code.variable(text, _PAIRS, DType.INT32)
        chosen, changed = code.variable(str(left), _ACROSS, DType.INT32), code.accumulator((), 1, DType.INT32)
        with code.block(f"while {changed} > 0"):
            beaten = code.variable(f"{beats} & tl.reshape({chosen}, {_DOWN})", _PAIRS, DType.INT32)
            now = code.variable(f"{left} & (1 - {fold_columns(emit, beaten, 'max')})", _ACROSS, DType.INT32)
            differs = code.variable(f"{now} ^ {chosen}", _ACROSS, DType.INT32)
            code.line(f"{changed} = {fold_all(emit, differs, 'max')}")
            code.line(f"{chosen} = {now}")
        return chosen

    def _overlap(self, emit: Emitter, row: Dim, *sides: tuple[Dim, Guards]) -> Value:
        """Whether each pair's intersection over union exceeds the limit."""
        combine, zero = emit.combine, emit.code.literal(0, self.corners.dtype)

        def area(corners: list[Value]) -> Value:
            lengths = (
                combine("max", combine("sub", corners[axis + 2], corners[axis]), zero) for axis in (0, 1)
            )
            return combine("mul", *lengths)

        first, second = (
            [emit.operand(self.corners, (row, boxes, corner), live) for corner in range(4)]
            for boxes, live in sides
        )
        shared = area(list(map(combine, ("max", "max", "min", "min"), first, second)))
        ratio = combine("div", shared, combine("sub", combine("add", area(first), area(second)), shared))
        return self._flags(emit, f"{ratio} > {emit.operand(self.limit, (), ())}", ratio)

    @staticmethod
    def _flags(emit: Emitter, condition: str, operand: Value) -> Value:
        return emit.code.let(f"tl.cast({condition}, tl.int32)", operand.tile, DType.INT32)
