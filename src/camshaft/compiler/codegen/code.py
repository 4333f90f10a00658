"""The text of a kernel's body as it is written. Every name in it is made up here."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from camshaft.compiler.ir.primitives import Number
from camshaft.compiler.ir.scalar import triton_type
from camshaft.core.dtypes import DType

Tile = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    """A variable of the generated kernel: a scalar, or a tile that broadcasts against the others."""

    name: str
    tile: Tile
    dtype: DType

    def __str__(self) -> str:
        return self.name


def common_tile(*values: Value) -> Tile:
    return np.broadcast_shapes(*(value.tile for value in values))


class Code:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.known: ChainMap[Hashable, Value] = ChainMap()
        """What has been computed already and is still in scope, by any key."""
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def variable(self, text: str, tile: Tile, dtype: DType) -> Value:
        """A new variable, which may be assigned again."""
        value = Value(self.name(), tile, dtype)
        self.line(f"{value} = {text}")
        return value

    def let(self, text: str, tile: Tile, dtype: DType) -> Value:
        """The value of an expression that has no effects and reads nothing that changes."""
        if text not in self.known:
            self.known[text] = self.variable(text, tile, dtype)
        return self.known[text]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextlib.contextmanager
    def loop(self, count: Value | int) -> Iterator[Value]:
        """Yields the counter. A loop of exactly one turn is written without the loop."""
        if str(count) == "1":
            yield Value("0", (), DType.INT32)
            return
        counter = Value(self.name("turn"), (), count.dtype if isinstance(count, Value) else DType.INT32)
        with self.block(f"for {counter} in tl.range({count})"):
            yield counter

    def literal(self, value: Number, dtype: DType) -> Value:
        return self.let(self.filled_text((), value, dtype.arithmetic), (), dtype.arithmetic)

    def accumulator(self, tile: Tile, start: Number, dtype: DType) -> Value:
        return self.variable(self.filled_text(tile, start, dtype), tile, dtype)

    @staticmethod
    def filled_text(tile: Tile, value: Number, dtype: DType) -> str:
        number = float(value) if dtype.is_float else int(value)
        if number == 0 and math.copysign(1, number) < 0:  # Triton makes every zero positive.
            return f"tl.full({tile}, -1.0, {triton_type(dtype)}) * 0.0"
        text = repr(number) if math.isfinite(number) else f'float("{number}")'
        return f"tl.full({tile}, {text}, {triton_type(dtype)})"

    def convert(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        ends = {dtype, value.dtype}
        if ends & {DType.BFLOAT16, DType.FLOAT8} and DType.FLOAT32 not in ends:
            value = self.convert(value, DType.FLOAT32)
        if dtype is DType.BOOL:
            return self.let(f"{value} != 0", value.tile, dtype)
        return self.let(f"tl.cast({value}, {triton_type(dtype)})", value.tile, dtype)

    def spread(self, value: Value, tile: Tile) -> Value:
        return (
            value if value.tile == tile else self.let(f"tl.broadcast_to({value}, {tile})", tile, value.dtype)
        )
