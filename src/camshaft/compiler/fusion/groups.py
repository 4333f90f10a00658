"""Grows a group forward from each anchor, a primitive that needs a template of its own.

A tensor is *resident* in a group if each point of the group's space holds exactly the element of it
that comes from that point, so that it can be computed while the anchor's tile is still in
registers. Every other tensor *floats*, and `storage` decides what becomes of it.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.tensor import Tensor
from camshaft.core.shapes import Coordinates, Shape, volume

MOST_UNROLLED = 81
"""The longest reduction that is written out term by term, like a 9x9 window."""
_MOST_RESIDENTS = 96
"""Bounds the size of a kernel, and with it the emitter's recursion."""


@dataclass(eq=False)
class Group:
    """What will be one launch."""

    kind: str
    space: Shape
    anchors: list[Tensor]
    residents: dict[Tensor, Coordinates]
    """Each resident's coordinates, as expressions of `axes(space)`."""
    members: set[Tensor] = field(default_factory=set)
    """The tensors that it computes rather than loads."""
    results: list[Tensor] = field(default_factory=list)
    """The tensors that it stores."""

    @classmethod
    def around(cls, anchor: Tensor) -> "Group":
        if isinstance(anchor.op, p.Reduce):
            space = anchor.inputs[0].shape
            return cls("reduction", space, [anchor], {anchor: _row_of(space, anchor.op)})
        return cls(type(anchor.op).__name__.lower(), anchor.shape, [anchor], {anchor: p.axes(anchor.shape)})

    @classmethod
    def pointwise(cls, result: Tensor) -> "Group":
        return cls("pointwise", result.shape, [], {result: p.axes(result.shape)})


def readers_of(ordered: list[Tensor]) -> dict[Tensor, list[Tensor]]:
    readers = defaultdict(list)
    for tensor in ordered:
        for source in tensor.inputs:
            readers[source].append(tensor)
    return readers


def grow_groups(ordered: list[Tensor]) -> dict[Tensor, Group]:
    """The group that each resident tensor belongs to."""
    readers = readers_of(ordered)
    groups: list[Group] = []
    hosts: dict[Tensor, Group] = {}
    # A tensor may join only the latest group that it depends on, which rules out cycles.
    latest: dict[Tensor, int] = {}
    for tensor in ordered:
        number = latest[tensor] = max((latest[source] for source in tensor.inputs), default=-1)
        if number >= 0 and _join(groups[number], tensor, [s for s in tensor.inputs if latest[s] == number]):
            hosts[tensor] = groups[number]
        elif _is_anchor(tensor, readers):
            latest[tensor], hosts[tensor] = len(groups), Group.around(tensor)
            groups.append(hosts[tensor])
    return hosts


def _join(group: Group, tensor: Tensor, sources: list[Tensor]) -> bool:
    """Makes `tensor` resident if it can be. `sources` are its inputs that depend on `group`."""
    places = {group.residents.get(source) for source in sources}
    if len(places) > 1 or (at := places.pop()) is None or len(group.residents) >= _MOST_RESIDENTS:
        return False
    whole_row = p.axes(group.space) if group.kind == "reduction" else None
    match tensor.op:
        case p.Map():
            group.residents[tensor] = at
        case p.View(inverse=inverse) if inverse is not None:
            group.residents[tensor] = p.apply(inverse, p.axes(sources[0].shape), at)
        case p.View(index, ()) if whole_row and tensor.shape == group.space and index == at:
            group.residents[tensor] = whole_row  # A row's statistic, spread back over its row.
        case p.Reduce() if (
            at == whole_row and _row_of(group.space, tensor.op) == group.residents[group.anchors[0]]
        ):
            group.residents[tensor] = _row_of(group.space, tensor.op)
            group.anchors.append(tensor)
    return tensor in group.residents


def _row_of(space: Shape, op: p.Reduce) -> Coordinates:
    return tuple(0 if axis in op.axes else at for axis, at in enumerate(p.axes(space)))


def _is_anchor(tensor: Tensor, readers: dict[Tensor, list[Tensor]]) -> bool:
    if not isinstance(tensor.op, p.Reduce):
        return isinstance(tensor.op, p.Anchor)
    source = tensor.inputs[0]
    length = volume(source.shape[axis] for axis in tensor.op.axes)
    return (
        not isinstance(length, int)
        or length > MOST_UNROLLED
        or _is_spread_back(tensor, source.shape, readers)
    )


def _is_spread_back(reduction: Tensor, shape: Shape, readers: dict[Tensor, list[Tensor]]) -> bool:
    """Whether something computed from `reduction` is broadcast over its rows, as in a softmax."""
    pending, seen = [reduction], set()
    while pending and len(seen) < _MOST_RESIDENTS:
        for reader in readers[pending.pop()]:
            if isinstance(reader.op, p.View) and reader.op.inverse is None:
                if reader.shape == shape and reader.inputs[0].shape == reduction.shape:
                    return True
            elif isinstance(reader.op, p.Map | p.View) and reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return False
