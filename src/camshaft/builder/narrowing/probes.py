"""Lends the compiler and the GPU to the choice of precisions."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import onnx_ir as ir

from camshaft.builder.profiles import make_profiles
from camshaft.builder.samples import generate_inputs
from camshaft.builder.workshop import Workshop
from camshaft.core.errors import InputError, ModelError
from camshaft.engine.contents import Contents
from camshaft.engine.profile import Profile
from camshaft.precision.probing import Backend, Run, on_cpu
from camshaft.precision.samples import Feed, Samples, smallest_batch
from camshaft.runtime.binding import bind
from camshaft.runtime.cuda.runner import CudaRunner

if TYPE_CHECKING:
    from camshaft.compiler.survey import Survey

log = logging.getLogger(__name__)


def survey(model: ir.Model, profile: Profile) -> "Survey":
    from camshaft.compiler.survey import survey_model  # The compiler is slow to import.

    return survey_model(model, profile)


def made_up_samples(workshop: Workshop) -> Samples:
    inputs, profile = workshop.blank.inputs, workshop.blank.profiles[0]
    shapes, batch = profile.shapes_at(profile.smallest), smallest_batch(inputs)
    shapes = {name: (batch, *shape[1:]) if batch else shape for name, shape in shapes.items()}
    return Samples([generate_inputs(inputs, shapes)], inputs)


def best_backend(workshop: Workshop, samples: Samples) -> Backend:
    return on_cpu if workshop.gpu is None else functools.partial(_on_gpu, workshop, samples.batch)


@contextlib.contextmanager
def _on_gpu(workshop: Workshop, batch: int | None, model: ir.Model) -> Iterator[Run]:
    """Samples of a size that the engine will not take still count, and run on the CPU."""
    assert workshop.gpu is not None
    with contextlib.ExitStack() as stack:
        slowly = functools.cache(lambda: stack.enter_context(on_cpu(model)))
        try:
            contents = _untuned(workshop, batch, model)
        except ModelError as error:
            log.info("The samples run on the CPU. %s", error.cause)
            yield slowly()
            return
        runner = stack.enter_context(contextlib.closing(CudaRunner.for_engine(contents, workshop.gpu)))

        def run(feed: Feed) -> Feed:
            try:
                profile, sizes = bind(contents, feed)
            except InputError:
                return slowly()(feed)
            return runner.run(feed, profile, sizes)

        yield run


def _untuned(workshop: Workshop, batch: int | None, model: ir.Model) -> Contents:
    """In TF32, which has the range of FP32 and compiles sooner."""
    assert workshop.gpu is not None
    shapes = {
        name: [(batch, *shape[1:]) if batch else shape for shape in points]
        for name, points in workshop.blank.profiles[0].ranges.items()
    }
    blank = dataclasses.replace(workshop.blank, profiles=make_profiles(workshop.blank.inputs, shapes))
    options = dataclasses.replace(
        workshop.options, precision="tf32", speed_only=False, max_accuracy_drop=None, metric=None
    )
    return dataclasses.replace(workshop, blank=blank, options=options).make(
        model, {workshop.gpu.target: None}
    )
