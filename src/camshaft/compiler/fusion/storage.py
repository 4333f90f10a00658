"""Decides which tensors are written to memory. All the rest are computed where they are read.

The graph is walked backward, so by the time a tensor is reached every read of it is known: which
kernel makes it, through which views, and of how many elements.
"""

import graphlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from camshaft.compiler.fusion.groups import MOST_UNROLLED, Group, grow_groups, readers_of
from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.scalar import FUNCTIONS
from camshaft.compiler.ir.tensor import Known, Tensor, in_dependency_order
from camshaft.core.index import Dim, evaluate, total
from camshaft.core.shapes import Sizes, volume

_CHEAP = 2
"""Arithmetic on one stored tensor that is better repeated than stored."""
_CHEAP_POSITIONS = 6
"""The same for integers and masks, which tend to be shared by a whole row of a tile."""
_CHEAP_WITHOUT_DATA = 32
_MOST_REPEATS = 4
"""How many times one kernel may spell out the same costly tensor."""
_DEEPEST = 64
"""Bounds the size of a kernel, and with it the emitter's recursion."""
_MOST_SELECTED_PIECES = 8


@dataclass(frozen=True)
class Piece:
    """Where a tensor lies inside the concatenation that it is written into."""

    whole: Tensor
    start: Dim


@dataclass(frozen=True)
class Fusion:
    tensors: list[Tensor]
    """In dependency order."""
    groups: list[Group]
    """In launch order."""
    stored: dict[Tensor, str]
    """With the reason for each."""
    pieces: dict[Tensor, Piece]


@dataclass(frozen=True)
class _Read:
    group: Group
    elements: float
    through: tuple[object, ...] = ()
    """The primitives that moved the coordinates on the way. Reads through the same ones are one read."""
    copies: int = 1
    depth: int = 0
    from_memory: bool = False


def fuse(outputs: list[Tensor], sizes: Sizes) -> Fusion:
    """`outputs` must be distinct, computed tensors. `sizes` are those that matter most."""
    return _Planner(outputs, sizes).plan()


def is_in_memory_already(tensor: Tensor) -> bool:
    return isinstance(tensor.op, p.Input | p.Constant)


class _Planner:
    def __init__(self, outputs: list[Tensor], sizes: Sizes) -> None:
        self.sizes = sizes
        self.tensors = in_dependency_order(outputs)
        self.readers = readers_of(self.tensors)
        self.hosts = grow_groups(self.tensors)
        self.cheap = set(self._cheap_to_repeat())
        self.stored = dict.fromkeys(outputs, "it is an output")
        self.pieces: dict[Tensor, Piece] = {}
        self.reads: dict[Tensor, dict[object, _Read]] = defaultdict(dict)

    def plan(self) -> Fusion:
        visited: list[Tensor] = []
        for tensor in reversed(self.tensors):
            visited.append(tensor)
            if not is_in_memory_already(tensor):
                visited.extend(self._place(tensor))
        tensors = visited[::-1]
        return Fusion(tensors, self._launch_order(tensors), self.stored, self.pieces)

    def _place(self, tensor: Tensor) -> list[Tensor]:
        """Stores or inlines `tensor`, and passes its reads on. Returns any copies made for it."""
        host, reads = self.hosts.get(tensor), list(self.reads.pop(tensor, {}).values())
        if tensor not in self.stored and (reason := self._reason_to_store(tensor, reads)):
            self.stored[tensor] = reason
        if tensor in self.stored:
            if isinstance(tensor.op, p.Concat) and self._is_better_assembled(tensor):
                return self._assemble(tensor)
            host = host or self.hosts.setdefault(tensor, Group.pointwise(tensor))
            host.results.append(tensor)
            reads = [_Read(host, self._count(tensor))]
        for read in reads:
            read.group.members.add(tensor)
            for source, onward in self._reads_of_inputs(tensor, read):
                key = (onward.group, onward.through, onward.from_memory)
                earlier = self.reads[source].setdefault(key, onward)
                self.reads[source][key] = replace(onward, depth=max(earlier.depth, onward.depth))
        return []

    def _reason_to_store(self, tensor: Tensor, reads: list[_Read]) -> str | None:
        host = self.hosts.get(tensor)
        outside = [read for read in reads if read.group is not host]
        if tensor.op == p.Map("store"):
            return "its lowering asked for a copy"
        if not outside or not tensor.inputs or tensor.op == p.Map("tf32"):
            return None
        if any(read.depth > _DEEPEST for read in outside):
            return "its kernel would be too long"
        if isinstance(tensor.op, p.View):
            return None
        if any(read.from_memory for read in outside):
            return "a matrix product reads it"
        if host is not None:
            return None if self._is_better_redone_outside(tensor, host) else "another kernel reads it"
        if tensor in self.cheap:
            return None
        if len({read.group for read in reads}) > 1:
            return "several kernels read it"
        if sum(read.elements for read in reads) > self._count(tensor) or len(reads) > _MOST_REPEATS:
            return "its elements are read more than once"
        if sum(read.copies for read in reads) * self._terms(tensor) > MOST_UNROLLED:
            return "its kernel would be too long"
        return None

    def _is_better_redone_outside(self, tensor: Tensor, host: Group) -> bool:
        """Whether a resident is a trivial function of something that leaves its kernel anyway."""
        if not isinstance(tensor.op, p.Map) or FUNCTIONS[tensor.op.function].cost > _CHEAP:
            return False
        source, *others = {s for s in tensor.inputs if s.known is Known.FROM_DATA} or {tensor}
        if others or source.dtype.itemsize > tensor.dtype.itemsize:
            return False
        leaves = source in self.stored or any(self.hosts.get(r) is not host for r in self.readers[source])
        return leaves or tensor.op.function == "cast"

    def _reads_of_inputs(self, tensor: Tensor, read: _Read) -> Iterator[tuple[Tensor, _Read]]:
        op, read = tensor.op, replace(read, depth=read.depth + 1)
        moved = replace(read, through=(*read.through, (op, tensor.shape)))
        resident = tensor in read.group.residents and read.group.kind != "pointwise"
        for number, source in enumerate(tensor.inputs):
            if isinstance(op, p.Anchor):
                yield source, replace(moved, from_memory=True)
            elif resident:
                yield source, _Read(read.group, self._count(source), self._way_to(source, tensor, read.group))
            elif isinstance(op, p.Reduce):
                terms = self._terms(tensor)
                yield source, replace(moved, elements=read.elements * terms, copies=read.copies * terms)
            elif isinstance(op, p.Concat):
                share = self._count(source) / max(self._count(tensor), 1)
                yield source, replace(moved, elements=read.elements * share, through=(*moved.through, number))
            elif isinstance(op, p.View):
                yield source, moved
            elif isinstance(op, p.Gather) and number == 0:
                yield source, replace(moved, elements=math.inf, through=(tensor,))
            else:
                yield source, read

    @staticmethod
    def _way_to(source: Tensor, reader: Tensor, group: Group) -> tuple[object, ...]:
        """Inside a group the coordinates themselves tell whether two reads are the same."""
        if source in group.residents:
            return ()
        return (p.axes(group.space) if reader in group.anchors else group.residents[reader],)

    def _is_better_assembled(self, concat: Tensor) -> bool:
        """Whether its pieces should be written in place, rather than chosen among by one kernel."""
        floating = [piece for piece in concat.inputs if piece not in self.hosts]
        if concat.known is not Known.FROM_DATA:
            return False
        if len(floating) <= 1 or len(concat.inputs) > _MOST_SELECTED_PIECES:
            return True
        inlined = in_dependency_order(floating, stop_at=lambda tensor: tensor in self.hosts)
        return any(isinstance(t.op, p.Reduce) and t not in self.hosts for t in inlined)

    def _assemble(self, concat: Tensor) -> list[Tensor]:
        assert isinstance(concat.op, p.Concat)
        copies = []
        for number, source in enumerate(concat.inputs):
            piece = source
            if source in self.stored or is_in_memory_already(source):  # It has a place of its own.
                piece = Tensor(p.Map("copy"), (source,), source.shape, source.dtype, concat.origin)
                copies.append(piece)
                if (host := self.hosts.get(source)) is not None:
                    self.hosts[piece], host.residents[piece] = host, host.residents[source]
            start = total(earlier.shape[concat.op.axis] for earlier in concat.inputs[:number])
            self.stored[piece], self.pieces[piece] = "it is part of a concatenation", Piece(concat, start)
        for copy in copies:
            self._place(copy)
        return copies

    def _cheap_to_repeat(self) -> Iterator[Tensor]:
        costs: dict[Tensor, float] = {}
        loads: dict[Tensor, frozenset[Tensor]] = {}
        for tensor in self.tensors:
            if tensor in self.hosts or isinstance(tensor.op, p.Input):
                costs[tensor], loads[tensor] = 0, frozenset([tensor])
                continue
            costs[tensor] = _own_cost(tensor) + sum(costs[source] for source in tensor.inputs)
            loads[tensor] = frozenset().union(*(loads[source] for source in tensor.inputs))
            budget = _CHEAP if tensor.dtype.is_float else _CHEAP_POSITIONS
            if len(loads[tensor]) <= 1 and costs[tensor] <= (
                budget if loads[tensor] else _CHEAP_WITHOUT_DATA
            ):
                yield tensor
            else:
                costs[tensor], loads[tensor] = math.inf, frozenset()

    def _launch_order(self, tensors: list[Tensor]) -> list[Group]:
        """As near to the graph's own order as dependencies allow, which keeps lifetimes short."""
        positions = {tensor: position for position, tensor in enumerate(tensors)}
        writers: dict[Tensor, list[Group]] = defaultdict(list)
        for tensor in tensors:
            if tensor in self.stored and tensor in self.hosts:
                writers[tensor].append(self.hosts[tensor])
            if tensor in self.pieces:
                writers[self.pieces[tensor].whole] += writers[tensor]
        groups = {
            group: min(positions[t] for t in group.residents) for ws in writers.values() for group in ws
        }
        sorter = graphlib.TopologicalSorter[Group]()
        for group in groups:
            loaded = (s for member in group.members for s in member.inputs if s not in group.members)
            sorter.add(group, *(writer for source in loaded for writer in writers.get(source, ())))
        sorter.prepare()
        ready: list[tuple[int, Group]] = []
        order = []
        while sorter.is_active():
            for group in sorter.get_ready():
                heapq.heappush(ready, (groups[group], group))
            order.append(heapq.heappop(ready)[1])
            sorter.done(order[-1])
        return order

    def _count(self, tensor: Tensor) -> int:
        return int(evaluate(volume(tensor.shape), self.sizes))

    def _terms(self, tensor: Tensor) -> int:
        """How many of its input's elements each element of an unrolled reduction takes."""
        if not isinstance(tensor.op, p.Reduce):
            return 1
        return int(evaluate(volume(tensor.inputs[0].shape[axis] for axis in tensor.op.axes), self.sizes))


def _own_cost(tensor: Tensor) -> float:
    match tensor.op:
        case p.Map(function):
            return FUNCTIONS[function].cost
        case p.Concat():
            return len(tensor.inputs) - 1
        case p.Gather():
            return _CHEAP_POSITIONS + 1
        case p.Reduce():
            return math.inf
    return 0
