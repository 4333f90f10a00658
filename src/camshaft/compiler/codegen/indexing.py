"""Index expressions and guards as Triton code."""

import functools
from collections.abc import Iterable

from camshaft.compiler.codegen.code import Code, Tile, Value, common_tile
from camshaft.core import index
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, Var, never_negative

_INT32_LIMIT = 2**31 - 2**16
"""With room for the lanes of a last tile, which run past their variable's range."""


def integer_type(*values: Dim) -> DType:
    """The type that holds the sum of `values`. Only what can pass 2^31 pays for 64 bits."""
    return DType.INT32 if sum(map(index.reach, values)) < _INT32_LIMIT else DType.INT64


class Indexer:
    def __init__(self, code: Code) -> None:
        self.code = code

    def variable(self, value: Value, extent: Dim) -> Var:
        """A new variable over `range(extent)` that stands for `value`."""
        variable = Var(self.code.name("x"), 0, extent - 1)
        self.bind(variable, value)
        return variable

    def bind(self, variable: Var, value: Value) -> None:
        self.code.known[variable] = value

    def lanes(self, tile: Tile) -> Var:
        """The position along the one wide axis of `tile`."""
        length = max(tile)
        axis = ", ".join(":" if at == tile.index(length) else "None" for at in range(len(tile)))
        return self.variable(self.code.let(f"tl.arange(0, {length})[{axis}]", tile, DType.INT32), length)

    def value(self, expression: Dim) -> Value:
        if isinstance(expression, int):
            return Value(str(expression), (), integer_type(expression))
        if expression not in self.code.known:
            compute = self._binary if isinstance(expression, index.Binary) else self._polynomial
            self.code.known[expression] = compute(expression)  # type: ignore[arg-type]
        return self.code.known[expression]

    def mask(self, guards: Iterable[Dim]) -> Value:
        """Where none of `guards`, of which there must be one, is negative."""
        tests = sorted(map(self._test, guards), key=lambda test: test.tile)
        return functools.reduce(lambda a, b: self._join(a, "&", b, DType.BOOL), tests)

    def _test(self, guard: Dim) -> Value:
        # Triton sees that neighbouring lanes agree, and so keeps loads wide, only in `<` and `>=`.
        lanes = index.total(part for part in self._terms(guard) if self._tile_of(part))
        rest = guard - lanes
        if all(coefficient < 0 for coefficient in index.terms(lanes).values()):
            return self._join(self.value(-lanes), "<", self.value(rest + 1), DType.BOOL)
        return self._join(self.value(lanes), ">=", self.value(-rest), DType.BOOL)

    def _binary(self, expression: index.Binary) -> Value:
        dtype = max(integer_type(expression.left), integer_type(expression.right), key=lambda t: t.itemsize)
        left, right = (
            self._at_least(self.value(side), dtype) for side in (expression.left, expression.right)
        )
        dtype = max(left.dtype, right.dtype, key=lambda t: t.itemsize)
        if isinstance(expression, index.Minimum | index.Maximum):
            text = f"tl.{type(expression).__name__.lower()}({left}, {right})"
        elif never_negative(expression.left):
            text = f"{left} {'//' if isinstance(expression, index.Quotient) else '%'} {right}"
        else:  # Triton rounds toward zero.
            remainder = f"({left} % {right} + {right}) % {right}"
            text = (
                f"({left} - {remainder}) // {right}" if isinstance(expression, index.Quotient) else remainder
            )
        return self.code.let(text, common_tile(left, right), dtype)

    def _polynomial(self, expression: index.Polynomial) -> Value:
        """Sums the terms of each tile shape first, so that only the last additions are full-sized."""
        parts = self._terms(expression)
        dtype = integer_type(*parts)
        by_tile: dict[Tile, list[Dim]] = {}
        for part in parts:
            by_tile.setdefault(self._tile_of(part), []).append(part)
        if len(by_tile) > 1:
            summands = [self.value(index.total(by_tile[tile])) for tile in sorted(by_tile, reverse=True)]
        elif len(parts) > 1:
            summands = [self.value(part) for part in parts]
        else:
            ((monomial, coefficient),) = expression.parts
            factors = [self.value(factor) for factor in (*monomial, coefficient) if factor != 1]
            return self._fold("*", sorted(factors, key=lambda factor: factor.tile), dtype)
        return self._fold("+", summands, dtype)

    def _fold(self, operator: str, operands: list[Value], dtype: DType) -> Value:
        if any(operand.dtype is DType.INT64 for operand in operands):
            dtype = DType.INT64
        widened = (self._at_least(operand, dtype) for operand in operands)
        return functools.reduce(lambda a, b: self._join(a, operator, b, dtype), widened)

    def _at_least(self, value: Value, dtype: DType) -> Value:
        if dtype is DType.INT32:
            return value
        if value.name.isidentifier():
            return self.code.convert(value, dtype)
        return self.code.literal(int(value.name), dtype)

    def _join(self, left: Value, operator: str, right: Value, dtype: DType) -> Value:
        return self.code.let(f"{left} {operator} {right}", common_tile(left, right), dtype)

    def _tile_of(self, expression: Dim) -> Tile:
        return common_tile(*(self.code.known[variable] for variable in index.variables(expression)))

    @staticmethod
    def _terms(expression: Dim) -> list[Dim]:
        return [index.term(*pair) for pair in index.terms(expression).items()]
