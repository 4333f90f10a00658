"""The kernel calls that a plan makes at given sizes."""

from dataclasses import dataclass

from camshaft.core.errors import InputError
from camshaft.core.index import counts_in, evaluate, variables
from camshaft.core.shapes import Sizes, concrete, format_shape
from camshaft.engine.plan import Plan


@dataclass(frozen=True)
class Call:
    launch: int
    program: int
    blocks: int
    buffers: tuple[int, ...]
    """The launch's buffers and then the variant's, as the kernel takes them."""
    symbols: tuple[int, ...]
    """A value for each of the program's symbols."""


def schedule(plan: Plan, sizes: Sizes) -> list[Call]:
    """The calls to make, in order. Raises `InputError` if the graph cannot take these sizes."""
    check_conditions(plan, sizes)
    calls = []
    for number, launch in enumerate(plan.launches):
        variant = launch.variant_at(sizes)
        if blocks := evaluate(variant.blocks, sizes):
            symbols = tuple(sizes[symbol] for symbol in plan.programs[variant.program].symbols)
            calls.append(Call(number, variant.program, blocks, launch.buffers + variant.scratch, symbols))
    return calls


def check_conditions(plan: Plan, sizes: Sizes) -> None:
    """Raise `InputError` if a condition fails. One that uses a count not yet in `sizes` must wait."""
    for condition in plan.conditions:
        margin, reason = condition.must_not_be_negative, condition.reason.rstrip(".")
        if not variables(margin) <= sizes.keys() or evaluate(margin, sizes) >= 0:
            continue
        if counts_in(margin):
            raise InputError(
                f"The model cannot take these inputs: {reason}.",
                "A size there is counted from the data. Give inputs that the model runs on.",
            )
        shapes = ", ".join(f"{p.name}:{format_shape(concrete(p.shape, sizes))}" for p in plan.inputs)
        raise InputError(
            f"The model cannot take the shapes {shapes}: {reason}.",
            "Pad or resize the inputs to sizes that meet this.",
        )
