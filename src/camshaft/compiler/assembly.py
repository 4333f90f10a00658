"""Puts kernels, their tactics and their buffers together as a plan."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from camshaft.compiler.arena import Lifetime, aligned, pack
from camshaft.compiler.codegen.cubins import Binary
from camshaft.compiler.codegen.programs import make_program
from camshaft.compiler.codegen.source import Source
from camshaft.compiler.codegen.templates import template_for
from camshaft.compiler.fusion.extraction import BoundKernel, Partition
from camshaft.compiler.ir.primitives import Constant
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.kernel import Definition
from camshaft.compiler.lowering.model import Lowered
from camshaft.compiler.tuning.tuner import Contest
from camshaft.core.index import bounds
from camshaft.engine.blob import Blob
from camshaft.engine.plan import Buffer, Launch, Plan, Port, Program, Space, Variant


def assemble(
    lowered: Lowered,
    partition: Partition,
    contests: Mapping[str, Sequence[Contest]],
    binary_of: Callable[[Source], Binary],
    target: str,
    profile_index: int,
) -> Plan:
    """`contests` holds each kernel's settled contests, by its digest."""
    memory = _Memory(list(lowered.inputs.values()), partition.outputs)
    programs: dict[tuple[str, object], tuple[int, Program]] = {}

    def variant(contest: Contest, last: bool, step: int) -> Variant:
        kernel, tactic, source = contest.kernel, contest.candidates[0], contest.source()
        if (kernel.digest, tactic) not in programs:
            program = make_program(Definition(kernel, tactic), source, binary_of(source))
            programs[kernel.digest, tactic] = len(programs), program
        template = template_for(kernel)
        scratch = tuple(
            memory.counters(part.nbytes) if part.counters else memory.temporary(part.nbytes, step)
            for part in template.scratch(tactic, contest.most_work)
        )
        number, _ = programs[kernel.digest, tactic]
        return Variant(
            None if last else contest.most_work, number, template.blocks(tactic), scratch, str(tactic)
        )

    def launch(bound: BoundKernel, step: int) -> Launch:
        ranges = contests[bound.kernel.digest]
        variants = tuple(
            variant(contest, following is None, step)
            for contest, following in zip(ranges, [*ranges[1:], None], strict=True)
            if following is None or following.candidates[0] != contest.candidates[0]
        )
        buffers = tuple(memory.buffer_of(tensor, step) for tensor in bound.buffers)
        return Launch(bound.kernel.kind, bound.nodes, buffers, template_for(bound.kernel).work, variants)

    launches = tuple(launch(bound, step) for step, bound in enumerate(partition.kernels))
    buffers = memory.packed()
    timed_on = {c.timed_on for ranges in contests.values() for c in ranges if len(c.candidates) > 1}
    return Plan(
        target=target,
        profile=profile_index,
        inputs=_ports(lowered.inputs),
        outputs=_ports(lowered.outputs),
        conditions=lowered.conditions,
        weights=tuple(memory.weights),
        arena_bytes=_end_of(Space.ARENA, buffers),
        counter_bytes=_end_of(Space.COUNTERS, buffers),
        buffers=buffers,
        programs=tuple(program for _, program in programs.values()),
        launches=launches,
        tuned_on=timed_on.pop() if len(timed_on) == 1 else None,
    )


class _Memory:
    """Numbers the plan's buffers and finds each its place."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.weights: list[Blob] = []
        self._buffers: list[Buffer] = []
        self._lifetimes: dict[int, Lifetime] = {}
        self._numbers = {
            tensor: self._add(space, place, _most_bytes(tensor))
            for space, tensors in ((Space.INPUT, inputs), (Space.OUTPUT, outputs))
            for place, tensor in enumerate(tensors)
        }

    def buffer_of(self, tensor: Tensor, step: int) -> int:
        if tensor not in self._numbers:
            if isinstance(tensor.op, Constant):
                self._numbers[tensor] = self._add(Space.WEIGHT, len(self.weights), _most_bytes(tensor))
                self.weights.append(
                    Blob(np.ascontiguousarray(tensor.op.array).reshape(-1).view(np.uint8).data)
                )
            else:
                self._numbers[tensor] = self.temporary(_most_bytes(tensor), step)
        number = self._numbers[tensor]
        if lifetime := self._lifetimes.get(number):
            self._lifetimes[number] = Lifetime(lifetime.nbytes, lifetime.first, step)
        return number

    def temporary(self, nbytes: int, step: int) -> int:
        number = self._add(Space.ARENA, 0, nbytes)
        self._lifetimes[number] = Lifetime(nbytes, step, step)
        return number

    def counters(self, nbytes: int) -> int:
        """Launches run one after another and each leaves its counters at zero, so all share them."""
        return self._add(Space.COUNTERS, 0, nbytes)

    def packed(self) -> tuple[Buffer, ...]:
        offsets = dict(zip(self._lifetimes, pack(list(self._lifetimes.values())), strict=True))
        return tuple(
            Buffer(b.space, offsets.get(number, b.place), b.nbytes) for number, b in enumerate(self._buffers)
        )

    def _add(self, space: Space, place: int, nbytes: int) -> int:
        self._buffers.append(Buffer(space, place, nbytes))
        return len(self._buffers) - 1


def _most_bytes(tensor: Tensor) -> int:
    return math.prod(max(bounds(extent)[1], 0) for extent in tensor.shape) * tensor.dtype.itemsize


def _end_of(space: Space, buffers: Sequence[Buffer]) -> int:
    return max((aligned(b.place + b.nbytes) for b in buffers if b.space is space), default=0)


def _ports(tensors: Mapping[str, Tensor]) -> tuple[Port, ...]:
    return tuple(Port(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items())
