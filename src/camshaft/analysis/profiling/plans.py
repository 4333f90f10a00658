"""A GPU plan's launches and host steps, in the order that they run. Needs no GPU."""

from collections.abc import Hashable, Iterable, Mapping

from camshaft.analysis.profiling.findings import HOST, Dataflow, Findings, precision_of
from camshaft.analysis.profiling.kernels import KernelFacts, Operand, describe_kernels
from camshaft.analysis.profiling.report import Kernel
from camshaft.compiler.codegen.programs import definition_of
from camshaft.compiler.kernel import Access
from camshaft.core.index import at_capacity
from camshaft.core.shapes import Sizes, concrete
from camshaft.engine.contents import Contents
from camshaft.engine.plan import HostStep, Plan, Space, Transfer
from camshaft.graph.packing import parse


def plan_findings(
    contents: Contents, plan: Plan, sizes: Sizes, microseconds: Mapping[int, float]
) -> Findings:
    """`microseconds` are by launch. Those that it leaves out have no time."""
    flow = Dataflow([info.name for info in contents.inputs], [info.name for info in contents.outputs])
    steps: list[HostStep | KernelFacts] = [*plan.host_steps, *describe_kernels(plan, sizes)]
    steps.sort(key=lambda step: step.before if isinstance(step, HostStep) else step.launch)
    for step in steps:
        if isinstance(step, HostStep):
            _add_host_step(flow, plan, step, sizes)
        else:
            _add_launch(flow, plan, step, sizes)
    return Findings(
        device=plan.target,
        kernels=flow.kernels,
        microseconds=[None if isinstance(s, HostStep) else microseconds.get(s.launch) for s in steps],
        weight_bytes=sum(blob.size for blob in set(plan.weights)),
        arena_bytes=plan.arena_bytes,
    )


def _add_launch(flow: Dataflow, plan: Plan, facts: KernelFacts, sizes: Sizes) -> None:
    kernel = Kernel(
        name=facts.name,
        kind=facts.kind,
        nodes=facts.nodes,
        precision=precision_of(facts.work.arithmetic, facts.outputs + facts.inputs),
        inputs=facts.inputs,
        weights=facts.weights,
        outputs=facts.outputs,
        operations=facts.work.operations,
        nbytes=facts.work.nbytes,
        arithmetic=facts.work.arithmetic,
        tactic=facts.tactic,
        blocks=facts.blocks,
        reasons=facts.reasons,
    )
    launch = plan.launches[facts.launch]
    slots = definition_of(plan.programs[launch.variant_at(sizes).program]).kernel.slots
    places = [(slot.access, _place(plan, buffer)) for slot, buffer in zip(slots, launch.buffers, strict=True)]
    flow.add(
        kernel,
        reads=[place for access, place in places if access is not Access.WRITE],
        writes=[place for access, place in places if access is Access.WRITE],
    )


def _add_host_step(flow: Dataflow, plan: Plan, step: HostStep, sizes: Sizes) -> None:
    def operands(transfers: Iterable[Transfer]) -> tuple[Operand, ...]:
        ports = (transfer.port for transfer in transfers)
        return tuple(Operand(str(p.dtype), concrete(map(at_capacity, p.shape), sizes)) for p in ports)

    inputs, outputs, graph = operands(step.downloads), operands(step.uploads), parse(step.model).graph
    flow.add(
        Kernel("ONNX Runtime", HOST, step.nodes, precision_of(None, outputs + inputs), inputs, (), outputs),
        reads=[*(_place(plan, t.buffer) for t in step.downloads), *(value.name for value in graph.input)],
        writes=[*(_place(plan, t.buffer) for t in step.uploads), *(value.name for value in graph.output)],
    )


def _place(plan: Plan, number: int) -> Hashable:
    buffer = plan.buffers[number]
    ports = {Space.INPUT: plan.inputs, Space.OUTPUT: plan.outputs}.get(buffer.space)
    return number if ports is None else ports[buffer.place].name
