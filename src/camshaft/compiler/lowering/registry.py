"""The table of lowerings, and the view of an ONNX node that each is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from camshaft.compiler.ir.assumptions import require
from camshaft.compiler.ir.sources import constant, value_of
from camshaft.compiler.ir.symbolic import NotSymbolic, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.core.dtypes import Array
from camshaft.core.index import Dim


class NoLowering(Exception):
    """This use of an operator cannot run as kernels. The message says why, as a phrase."""


Value = Tensor | tuple[Tensor, ...]
"""What an ONNX value becomes. A sequence is a tuple, so its length is fixed at build time."""
Body = Callable[[Sequence[Value]], list[Value]]
"""Lowers a subgraph for the given inputs, and returns its outputs."""


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    inputs: tuple[Value | None, ...]
    attributes: dict[str, Any]
    """Python numbers, strings and tuples of them; arrays for tensors; a `Body` for a graph."""
    wanted: tuple[bool, ...]
    """For each output, whether anything reads it."""
    allow_tf32: bool

    def __getitem__(self, position: int) -> Tensor:
        """A required input."""
        tensor = self.optional(position)
        if tensor is None:
            raise NoLowering(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, tuple):
            raise NoLowering(f"input {position} is a sequence")
        return value

    def sequence(self, position: int) -> tuple[Tensor, ...]:
        value = self.inputs[position]
        assert isinstance(value, tuple)
        return value

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs of an operator that takes any number."""
        return [self[position] for position in range(len(self.inputs))]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def operand(self, position: int, attribute: str) -> Tensor | None:
        """What older opsets give as an attribute and newer ones as an input."""
        return (
            constant(self.attributes[attribute]) if attribute in self.attributes else self.optional(position)
        )

    def sizes(self, position: int, attribute: str = "") -> list[Dim] | None:
        """A shape-like operand, which may depend on symbols but not on data."""
        tensor = self.operand(position, attribute)
        try:
            return None if tensor is None else sizes_in(tensor)
        except NotSymbolic:
            raise NoLowering(f"input {position} sets a shape and is known only at run time") from None

    def ints(self, position: int, attribute: str = "") -> list[int] | None:
        """An operand, such as axes, that must be known at build time."""
        array = self.array(position, attribute)
        return None if array is None else [int(value) for value in array.flat]

    def array(self, position: int, attribute: str = "") -> Array | None:
        tensor = self.operand(position, attribute)
        if tensor is not None and tensor.known is not Known.AT_BUILD:
            raise NoLowering(f"input {position} is not a constant")
        return None if tensor is None else value_of(tensor)

    def axis(self, default: int = 0, rank: int | None = None) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        return from_front(self.get("axis", default), self[0].rank if rank is None else rank)


def from_front(axis: int, rank: int) -> int:
    require(min(axis + rank, rank - 1 - axis), f"axis {axis} to be one of {rank} axes")
    return axis % rank


Lowering = Callable[[Node], Tensor | Sequence[Value | None]]
"""Gives the only output, or a list with an entry for each."""
AnyLowering = TypeVar("AnyLowering", bound=Lowering)
LOWERINGS: dict[tuple[str, str], Lowering] = {}
"""By domain and operator."""


def lowers(*ops: str, domain: str = "") -> Callable[[AnyLowering], AnyLowering]:
    def register(lowering: AnyLowering) -> AnyLowering:
        for op in ops:
            assert (domain, op) not in LOWERINGS, f"{op} has two lowerings"
            LOWERINGS[domain, op] = lowering
        return lowering

    return register
