"""Cuts each group out of the graph as a kernel."""

from dataclasses import dataclass

from camshaft.compiler.fusion.groups import Group
from camshaft.compiler.fusion.layout import Layout
from camshaft.compiler.fusion.storage import fuse, is_in_memory_already
from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.tensor import Tensor, in_dependency_order
from camshaft.compiler.kernel import Access, Kernel, Slot, Step, Store
from camshaft.core.shapes import volume
from camshaft.engine.profile import Profile


@dataclass(frozen=True)
class BoundKernel:
    kernel: Kernel
    buffers: tuple[Tensor, ...]
    """For each slot, the tensor that owns the buffer."""
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Partition:
    kernels: list[BoundKernel]
    """In launch order."""
    outputs: list[Tensor]
    """The tensor that owns each output's buffer."""


def partition(outputs: list[Tensor], profile: Profile) -> Partition:
    owners: list[Tensor] = []
    for output in outputs:
        shared = output in owners or is_in_memory_already(output)
        owners.append(Tensor(p.Map("copy"), (output,), output.shape, output.dtype) if shared else output)
    fusion = fuse([owner for owner in owners if 0 not in owner.shape], profile.optimal)
    layout = Layout(fusion, owners, profile.largest)
    return Partition([_extract(group, layout) for group in fusion.groups], owners)


def _extract(group: Group, layout: Layout) -> BoundKernel:
    slots: dict[Tensor, int] = {}

    def address(tensor: Tensor) -> p.Load:
        home = layout.home(tensor)
        return p.Load(slots.setdefault(home.owner, len(slots)), home.strides, home.offset)

    results = group.results[::-1]
    tensors = in_dependency_order(results, stop_at=lambda tensor: tensor not in group.members)
    numbers = {tensor: number for number, tensor in enumerate(tensors)}
    steps = tuple(
        Step(t.op, tuple(numbers[source] for source in t.inputs), t.shape, t.dtype)
        if t in group.members
        else Step(address(t), (), t.shape, t.dtype)
        for t in tensors
    )
    stores = tuple(Store(numbers[result], group.residents[result], address(result)) for result in results)
    written = {store.destination.slot for store in stores}

    def describe(owner: Tensor) -> Slot:
        reading = Access.WEIGHT if isinstance(owner.op, p.Constant) else Access.READ
        return Slot(owner.dtype, volume(owner.shape), Access.WRITE if slots[owner] in written else reading)

    anchors = tuple(numbers[anchor] for anchor in group.anchors)
    order = layout.iteration_order(group)
    kernel = Kernel(group.kind, group.space, order, tuple(map(describe, slots)), steps, anchors, stores)
    nodes = dict.fromkeys(t.origin for t in tensors if t in group.members and t.origin)
    return BoundKernel(kernel, tuple(slots), tuple(nodes))
