"""Runs the reference on every case, before anything is compiled."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from camshaft.builder.check.cases import Case, CaseMaker, given_cases, points_of
from camshaft.builder.check.comparison import Judge
from camshaft.builder.check.distance import finite, is_float, rms
from camshaft.builder.check.reference import Reference, Refusal
from camshaft.builder.options import CheckInputs
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError
from camshaft.core.progress import stage
from camshaft.engine.contents import Contents

_ENOUGH_VALUES = 16
"""With fewer than this, one run does not show how large an output's values usually are."""
_INDEXING_OPS = ("Gather", "Scatter", "OneHot")


@dataclass(frozen=True)
class Expectations:
    trials: list[tuple[Case, Judge]] = field(default_factory=list)
    gap: str | None = None
    """Why the trials do not cover all that they should."""
    unloadable: str | None = None
    """Why ONNX Runtime will not load the model at all."""


def expect(
    original: ir.Model,
    contents: Contents,
    check_inputs: CheckInputs | None,
    tolerance: float,
    *,
    on_gpu: bool,
    only_given: bool = False,
    pixels: bool = False,
) -> Expectations:
    """Raises `ModelError` if the model cannot take a shape that its profiles promise."""
    given = given_cases(contents, check_inputs)
    try:
        reference = Reference(original)
    except Refusal as refusal:
        return Expectations(gap=f"ONNX Runtime cannot load the model: {refusal}", unloadable=str(refusal))

    maker = CaseMaker(contents, original, given, pixels=pixels)
    points = [
        (number, sizes)
        for number, profile in enumerate(contents.profiles)
        for sizes in points_of(profile, on_gpu=on_gpu)
        if not only_given and not any((case.profile, case.sizes) == (number, sizes) for case in given)
    ]
    made = (maker.make(number, sizes, seed) for seed, (number, sizes) in enumerate(points))
    runs, refusals = [], []
    with stage("Running the reference", len(given) + len(points)) as advance:
        for case in itertools.chain(given, made):
            try:
                runs.append(_run(reference, case))
            except Refusal as refusal:
                refusals.append((case, refusal))
            advance(1)
    for case, refused in refusals:
        _raise_if_at_fault(case, refused, [passed for passed, _ in runs])

    least = _usual_scales(reference, maker, runs) if runs else {}
    trials = [(case, Judge(found, reference.lineages, tolerance, case.batch, least)) for case, found in runs]
    if not refusals:
        return Expectations(trials)
    case, refused = refusals[0]
    return Expectations(trials, f"ONNX Runtime rejected the inputs made for {case}: {refused}")


def _run(reference: Reference, case: Case) -> tuple[Case, dict[str, Array]]:
    found = reference.run(case.inputs)
    floats = (found[name] for name in reference.lineages if is_float(found[name]))
    if case.origin == "generated" and any(np.isnan(array).any() for array in floats):
        # Roots and logarithms need positive inputs.
        positive = {
            name: np.asarray(np.abs(array)) if is_float(array) else array
            for name, array in case.inputs.items()
        }
        return dataclasses.replace(case, inputs=positive), reference.run(positive)
    return case, found


def _raise_if_at_fault(case: Case, refusal: Refusal, passed: Sequence[Case]) -> None:
    """Returns if the values that were made up could be to blame, or if no node failed."""
    if not refusal.op:
        return
    others = [other for other in passed if other.shapes != case.shapes]
    if case.is_verbatim and (not others or refusal.op.startswith(_INDEXING_OPS)):
        raise InputError(
            f"The model rejects the check inputs {case}: {refusal}.", "Give inputs that the model runs on."
        )
    holds_plain_data = all(is_float(array) and array.ndim > 1 for array in case.inputs.values())
    if refusal.op.startswith(_INDEXING_OPS) or not (others or holds_plain_data):
        return
    for other in others:
        if other.sample_shapes == case.sample_shapes:
            raise ModelError(
                f"The model runs at batch {other.batch} but not at batch {case.batch}, so its export baked "
                f"the batch size in: {refusal}.",
                f"Export it again with a dynamic batch, or build for one size with `--shapes {other}`.",
            )
    raise ModelError(
        f"The model cannot take the shape {case}: {refusal}.",
        "Ask for shapes that the model runs on. If its export baked a size in, export it again with that "
        "axis dynamic.",
    )


def _usual_scales(
    reference: Reference, maker: CaseMaker, runs: list[tuple[Case, dict[str, Array]]]
) -> dict[str, float]:
    """The size of the values of each output that has only a few, such as a single logit."""
    first, found = runs[0]
    few = [
        name for name in reference.lineages if is_float(found[name]) and 0 < found[name].size < _ENOUGH_VALUES
    ]
    alike = [result for case, result in runs if case.sample_shapes == first.sample_shapes]
    if first.origin == "generated":
        for seed in range(len(runs), len(runs) + _ENOUGH_VALUES):
            if all(sum(result[name].size for result in alike) >= _ENOUGH_VALUES for name in few):
                break
            try:
                alike.append(_run(reference, maker.make(first.profile, first.sizes, seed))[1])
            except Refusal:
                break
    return {
        name: float(rms(np.concatenate([finite(result[name]).ravel() for result in alike]))) for name in few
    }
