"""Puts kernels, their tactics and their buffers together as a plan."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from camshaft.compiler.codegen.cubins import Binary
from camshaft.compiler.codegen.programs import make_program
from camshaft.compiler.codegen.source import Source
from camshaft.compiler.codegen.templates import template_for
from camshaft.compiler.fusion.extraction import BoundCall, BoundKernel, Partition
from camshaft.compiler.ir.primitives import HostCall, HostResult
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.kernel import Definition, Tactic
from camshaft.compiler.lowering.host import joined
from camshaft.compiler.memory import Memory, end_of
from camshaft.compiler.tuning.tuner import Contest
from camshaft.core.index import at_capacity, counts_in
from camshaft.engine.blob import Blob
from camshaft.engine.plan import (
    HostStep,
    Launch,
    Plan,
    Port,
    Program,
    Space,
    StoredValue,
    Tally,
    Transfer,
    Variant,
)
from camshaft.graph.packing import LARGEST_MESSAGE


def assemble(
    partition: Partition,
    contests: Mapping[str, Sequence[Contest]],
    binary_of: Callable[[Source], Binary],
    target: str,
    profile_index: int,
) -> Plan:
    """`contests` holds each kernel's settled contests, by its digest."""
    graph = partition.graph
    assembler = _Assembler(Memory(graph.inputs.values(), graph.outputs.values()), contests, binary_of)
    for on_host, steps in itertools.groupby(partition.steps, lambda step: isinstance(step, BoundCall)):
        if on_host:
            for calls in _sessions(step for step in steps if isinstance(step, BoundCall)):
                assembler.add_host_step(calls)
        else:
            for step in steps:
                assert isinstance(step, BoundKernel)
                assembler.add_launch(step)
    outputs, memory = _ports(graph.outputs), assembler.memory
    transfers = tuple(transfer for step in assembler.host_steps for transfer in step.downloads + step.uploads)
    read_back = counts_in((outputs, graph.conditions, transfers))
    tallies = tuple(Tally(count, memory.buffer_of(graph.tallies[count])) for count in read_back)
    launches_by = list(itertools.accumulate(isinstance(step, BoundKernel) for step in partition.steps))
    values = tuple(
        StoredValue(value.port, launches_by[value.step] - 1, memory.number_of(value.owner), value.element)
        for value in partition.values
    )
    buffers = memory.packed()
    timed_on = {c.timed_on for ranges in contests.values() for c in ranges if len(c.candidates) > 1}
    return Plan(
        target=target,
        profile=profile_index,
        inputs=_ports(graph.inputs),
        outputs=outputs,
        conditions=graph.conditions,
        weights=tuple(memory.weights),
        arena_bytes=end_of(Space.ARENA, buffers),
        counter_bytes=end_of(Space.COUNTERS, buffers),
        buffers=buffers,
        programs=tuple(assembler.programs),
        launches=tuple(assembler.launches),
        tuned_on=timed_on.pop() if len(timed_on) == 1 else None,
        host_steps=tuple(assembler.host_steps),
        tallies=tallies,
        values=values,
    )


def _sessions(calls: Iterable[BoundCall]) -> list[list[BoundCall]]:
    """Neighbouring calls share a model while they fit, unless one downloads what another uploads."""
    sessions: list[list[BoundCall]] = []
    room = 0
    for bound in calls:
        assert isinstance(bound.call.op, HostCall)
        nbytes = bound.call.op.model.ByteSize()
        if nbytes > room or any(t in bound.call.inputs for earlier in sessions[-1] for t in earlier.uploads):
            sessions.append([])
            room = LARGEST_MESSAGE
        sessions[-1].append(bound)
        room -= nbytes
    return sessions


class _Assembler:
    def __init__(
        self, memory: Memory, contests: Mapping[str, Sequence[Contest]], binary_of: Callable[[Source], Binary]
    ) -> None:
        self.memory = memory
        self.programs: list[Program] = []
        self.launches: list[Launch] = []
        self.host_steps: list[HostStep] = []
        self._contests = contests
        self._binary_of = binary_of
        self._program_numbers: dict[tuple[str, Tactic], int] = {}

    def add_launch(self, bound: BoundKernel) -> None:
        ranges = self._contests[bound.kernel.digest]
        variants = tuple(
            self._variant(contest, last=following is None)
            for contest, following in zip(ranges, [*ranges[1:], None], strict=True)
            if following is None or following.candidates[0] != contest.candidates[0]
        )
        buffers = tuple(map(self.memory.buffer_of, bound.buffers))
        work = template_for(bound.kernel).work
        self.launches.append(Launch(bound.kernel.kind, bound.nodes, buffers, work, variants, bound.reasons))
        self.memory.next_step()

    def add_host_step(self, calls: Sequence[BoundCall]) -> None:
        models = []
        downloads: dict[str, Tensor] = {}
        uploads: dict[str, Tensor] = {}
        results: tuple[Port, ...] = ()
        for bound in calls:
            op = bound.call.op
            assert isinstance(op, HostCall)
            models.append(op.model)
            results += op.results
            downloads |= dict(zip(op.downloads, bound.call.inputs, strict=False))
            uploads |= {t.op.name: t for t in bound.uploads if isinstance(t.op, HostResult)}
        self.host_steps.append(
            HostStep(
                before=len(self.launches),
                nodes=tuple(bound.call.origin for bound in calls),
                model=Blob(joined(models).SerializeToString()),
                downloads=self._transfers(downloads),
                uploads=self._transfers(uploads),
                results=results,
            )
        )
        self.memory.next_step()

    def _transfers(self, tensors: Mapping[str, Tensor]) -> tuple[Transfer, ...]:
        return tuple(Transfer(port, self.memory.buffer_of(tensors[port.name])) for port in _ports(tensors))

    def _variant(self, contest: Contest, last: bool) -> Variant:
        kernel, tactic, source = contest.kernel, contest.candidates[0], contest.source()
        number = self._program_numbers.setdefault((kernel.digest, tactic), len(self.programs))
        if number == len(self.programs):
            self.programs.append(make_program(Definition(kernel, tactic), source, self._binary_of(source)))
        template = template_for(kernel)
        scratch = tuple(
            self.memory.counters(part.nbytes) if part.counters else self.memory.temporary(part.nbytes)
            for part in template.scratch(tactic, contest.most_work)
        )
        blocks = at_capacity(template.blocks(tactic))
        return Variant(None if last else contest.most_work, number, blocks, scratch, str(tactic))


def _ports(tensors: Mapping[str, Tensor]) -> tuple[Port, ...]:
    return tuple(Port(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items())
