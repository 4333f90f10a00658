"""The input shapes that an engine accepts."""

from dataclasses import dataclass

from camshaft.core.index import Symbol, Var
from camshaft.core.shapes import Shape, concrete


@dataclass(frozen=True)
class Profile:
    shapes: dict[str, Shape]
    """For each input, an integer or a symbol per axis. A symbol carries its own minimum and maximum."""
    optimum: dict[str, int]
    """The value to tune for, by symbol name."""

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        extents = (extent for shape in self.shapes.values() for extent in shape)
        return tuple(dict.fromkeys(extent for extent in extents if isinstance(extent, Symbol)))

    @property
    def smallest(self) -> dict[Var, int]:
        return {symbol: symbol.low for symbol in self.symbols}

    @property
    def optimal(self) -> dict[Var, int]:
        return {symbol: self.optimum[symbol.name] for symbol in self.symbols}

    @property
    def largest(self) -> dict[Var, int]:
        return {symbol: symbol.high for symbol in self.symbols}

    @property
    def points(self) -> list[dict[Var, int]]:
        """The distinct ones among the smallest, optimal and largest sizes, in that order."""
        points = [self.smallest, self.optimal, self.largest]
        return [point for at, point in enumerate(points) if point not in points[:at]]

    @property
    def ranges(self) -> dict[str, list[tuple[int, ...]]]:
        """Each input's smallest, optimal and largest shape."""
        points = (self.smallest, self.optimal, self.largest)
        return {name: [concrete(shape, sizes) for sizes in points] for name, shape in self.shapes.items()}

    def shapes_at(self, sizes: dict[Var, int]) -> dict[str, tuple[int, ...]]:
        return {name: concrete(shape, sizes) for name, shape in self.shapes.items()}
