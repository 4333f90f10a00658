"""The small engines that an engine holds for the work before and after its network."""

import logging
from collections.abc import Mapping

import onnx

from camshaft.builder.options import BuildOptions
from camshaft.builder.pipeline import build_engine
from camshaft.builder.profiles import ShapeChoice
from camshaft.core.dtypes import Array
from camshaft.engine.contents import Contents

log = logging.getLogger(__name__)


def build_stage(
    model: onnx.ModelProto,
    shapes: ShapeChoice,
    example: Mapping[str, Array],
    network: Contents,
    device: str | None,
) -> Contents:
    """For the network's targets, and checked where it was.

    Its largest shapes are bounds that no real batch nears, so it is neither tuned nor checked at those.
    """
    log.info("Building the %s kernels.", model.graph.name)
    targets = list(dict.fromkeys(plan.target for plan in network.plans))
    check = any(check.backend in targets for check in network.provenance.checks)
    options = BuildOptions(
        shapes=shapes,
        targets=targets,
        device=device,
        strict=True,
        tuning_seconds=0,
        check=check,
        check_inputs=example if check else None,
        check_only_given=True,
    )
    return build_engine(model, options)
