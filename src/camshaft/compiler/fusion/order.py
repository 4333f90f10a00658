"""Puts groups in launch order."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Mapping

from camshaft.compiler.fusion.groups import Group
from camshaft.compiler.ir.tensor import Tallies, Tensor


def launch_order(
    tensors: list[Tensor], groups: Mapping[Tensor, Group], wholes: Mapping[Tensor, Tensor], tallies: Tallies
) -> list[Group]:
    """As near to the order of `tensors` as dependencies allow, which keeps lifetimes short.

    `groups` has the group that writes each stored tensor, and `wholes` the tensor that each piece is
    written into.
    """
    writers: dict[Tensor, list[Group]] = defaultdict(list)
    positions: dict[Group, int] = {}
    for position, tensor in enumerate(tensors):
        if tensor in groups:
            writers[tensor].append(groups[tensor])
            positions.setdefault(groups[tensor], position)
        if tensor in wholes:
            writers[wholes[tensor]] += writers[tensor]

    sorter = graphlib.TopologicalSorter[Group]()
    for group in positions:
        loaded = {source for member in group.members for source in member.inputs} - group.members
        counted = {tallies[count] for tensor in group.members | loaded for count in tensor.counts}
        sorter.add(group, *(writer for source in loaded | counted for writer in writers.get(source, ())))
    sorter.prepare()
    ready: list[tuple[int, Group]] = []
    order = []
    while sorter.is_active():
        for group in sorter.get_ready():
            heapq.heappush(ready, (positions[group], group))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order
