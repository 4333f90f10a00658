"""What lowering finds out about a model, for those who choose its precisions."""

from dataclasses import dataclass

import onnx_ir as ir

from camshaft.compiler.ir.primitives import MatMul
from camshaft.compiler.lowering.model import lower_model
from camshaft.core.dtypes import DType
from camshaft.core.index import at_capacity
from camshaft.core.shapes import concrete
from camshaft.engine.profile import Profile


@dataclass(frozen=True)
class Survey:
    shapes: dict[str, tuple[int, ...]]
    """Of the tensors that a GPU would hold, at the optimal size."""
    factors: dict[str, DType]
    """For each node that has a matrix product, the type of its operands."""
    host_nodes: tuple[str, ...]


def survey_model(model: ir.Model, profile: Profile) -> Survey:
    lowered = lower_model(model, profile)
    return Survey(
        {name: concrete(map(at_capacity, shape), profile.optimal) for name, shape in lowered.shapes.items()},
        {t.origin: t.inputs[0].dtype for t in lowered.graph.ordered() if isinstance(t.op, MatMul)},
        tuple(blocker.node for blocker in lowered.blockers),
    )
