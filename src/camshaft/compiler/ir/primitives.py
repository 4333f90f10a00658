"""The primitives. Every ONNX operator is lowered to these, and only these are compiled.

A primitive says what the element at some coordinates is. Where it needs arithmetic on coordinates
it holds index expressions over `axes(shape)`, one variable for each axis of its result.
"""

from __future__ import annotations

from dataclasses import dataclass

from camshaft.core.dtypes import Array
from camshaft.core.index import Dim, Var, coordinate, substitute
from camshaft.core.shapes import Coordinates, Shape

Number = bool | int | float


def axes(shape: Shape) -> Coordinates:
    return tuple(coordinate(f"i{axis}", extent) for axis, extent in enumerate(shape))


def lookups(extents: Shape) -> Coordinates:
    """The variables that stand for a gather's looked-up positions."""
    return tuple(coordinate(f"j{number}", extent) for number, extent in enumerate(extents))


def apply(expressions: tuple[Dim, ...], names: Coordinates, values: Coordinates) -> tuple[Dim, ...]:
    """`expressions`, with the variables in `names` taking `values`."""
    replacements = {name: value for name, value in zip(names, values, strict=True) if isinstance(name, Var)}
    return tuple(substitute(expression, replacements) for expression in expressions)


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    array: Array


@dataclass(frozen=True)
class Literal:
    """The same number everywhere."""

    value: Number


@dataclass(frozen=True)
class Iota:
    """An integer computed from the coordinates and the symbols."""

    value: Dim


@dataclass(frozen=True)
class Extents:
    """A few sizes in row-major order, such as another tensor's shape."""

    values: tuple[Dim, ...]


@dataclass(frozen=True)
class Map:
    """One of `scalar.FUNCTIONS` over inputs of the result's own shape."""

    function: str


@dataclass(frozen=True)
class View:
    """The input's element at `index`, or `fill` where any of `guards` is negative."""

    index: Coordinates
    guards: tuple[Dim, ...] = ()
    fill: Number = 0
    inverse: Coordinates | None = None
    """Where each of the input's elements lands, if the view only rearranges them."""


@dataclass(frozen=True)
class Gather:
    """The first input's element at `index`, which may use `lookups(extents)`.

    The other inputs have the result's shape and give those variables' values, clamped to `extents`.
    """

    index: Coordinates
    extents: Shape


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Reduce:
    """Folds `axes` with the scalar function `combine`, and keeps them with an extent of one."""

    combine: str
    axes: tuple[int, ...]


class Anchor:
    """A primitive that always has a kernel built around it, by the template of its name."""


@dataclass(frozen=True)
class MatMul(Anchor):
    """`[batch, rows, depth]` times `[batch, columns, depth]` gives `[batch, rows, columns]`.

    Each of the four is any number of axes, so a convolution is a MatMul over a window view.
    """

    batch_axes: int
    row_axes: int
    depth_axes: int
    tf32: bool = False


@dataclass(frozen=True)
class Load:
    """Inside a kernel, a tensor that is read from the pointer in `slot`."""

    slot: int
    strides: tuple[Dim, ...]
    offset: Dim


Primitive = (
    Input | Constant | Literal | Iota | Extents | Map | View | Gather | Concat | Reduce | MatMul | Load
)
