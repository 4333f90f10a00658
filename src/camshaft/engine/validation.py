"""Checks that the parts of an engine refer only to each other, before a kernel relies on it."""

from collections.abc import Iterator, Sized

from camshaft.core.index import Dim, variables
from camshaft.engine.contents import Contents
from camshaft.engine.plan import POINTER_ALIGNMENT, Buffer, Launch, Plan, Space
from camshaft.engine.profile import Profile


def faults(contents: Contents) -> Iterator[str]:
    """What is inconsistent in `contents`, as clauses. Only the first is sure to be meaningful."""
    if not contents.profiles:
        yield "it has no profile"
    for profile in contents.profiles:
        if profile.shapes.keys() != {info.name for info in contents.inputs}:
            yield "a profile does not list the engine's inputs"
        for symbol in profile.symbols:
            if not symbol.low <= profile.optimum.get(symbol.name, -1) <= symbol.high:
                yield f"the size {symbol.name!r} has no optimum inside its range"
    for plan in contents.plans:
        yield from (f"in its plan for {plan.target}, {fault}" for fault in _plan_faults(plan, contents))


def _plan_faults(plan: Plan, contents: Contents) -> Iterator[str]:
    if not _indexes(plan.profile, contents.profiles):
        yield f"there is no profile {plan.profile}"
        return
    for ports, declared in ((plan.inputs, contents.inputs), (plan.outputs, contents.outputs)):
        if {port.name: port.dtype for port in ports} != {info.name: info.dtype for info in declared}:
            yield "the inputs or outputs differ from the engine's"
    for number, buffer in enumerate(plan.buffers):
        if not _lies_within_its_space(buffer, plan):
            yield f"buffer {number} lies outside the {buffer.space} space"
    for number, launch in enumerate(plan.launches):
        yield from (f"launch {number} {fault}" for fault in _launch_faults(launch, plan))
    yield from _unknown_sizes(plan, contents.profiles[plan.profile])


def _lies_within_its_space(buffer: Buffer, plan: Plan) -> bool:
    match buffer.space:
        case Space.INPUT:
            return _indexes(buffer.place, plan.inputs)
        case Space.OUTPUT:
            return _indexes(buffer.place, plan.outputs)
        case Space.WEIGHT:
            return _indexes(buffer.place, plan.weights) and buffer.nbytes <= plan.weights[buffer.place].size
    size = plan.arena_bytes if buffer.space is Space.ARENA else plan.counter_bytes
    return buffer.place % POINTER_ALIGNMENT == 0 and 0 <= buffer.place <= buffer.place + buffer.nbytes <= size


def _launch_faults(launch: Launch, plan: Plan) -> Iterator[str]:
    if not launch.variants or launch.variants[-1].up_to is not None:
        yield "has no variant for the largest sizes"
    for variant in launch.variants:
        if not _indexes(variant.program, plan.programs):
            yield "names a program that is not there"
        if not all(_indexes(buffer, plan.buffers) for buffer in launch.buffers + variant.scratch):
            yield "names a buffer that is not there"


def _unknown_sizes(plan: Plan, profile: Profile) -> Iterator[str]:
    expressions: list[Dim] = [
        *(extent for port in plan.inputs + plan.outputs for extent in port.shape),
        *(condition.must_not_be_negative for condition in plan.conditions),
        *(symbol for program in plan.programs for symbol in program.symbols),
        *(launch.work for launch in plan.launches),
        *(variant.blocks for launch in plan.launches for variant in launch.variants),
    ]
    for variable in frozenset().union(*map(variables, expressions)).difference(profile.symbols):
        yield f"no input gives the size {variable.name!r}"


def _indexes(number: int, items: Sized) -> bool:
    return 0 <= number < len(items)
