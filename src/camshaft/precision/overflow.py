"""Finds, on sample data, the nodes whose tensors FP16 cannot hold."""

import numpy as np
import onnx_ir as ir

from camshaft.core.progress import stage
from camshaft.graph.editing import SHAPE_READERS, Names, add_constant, fed_values, op_of
from camshaft.graph.opsets import under_opset
from camshaft.precision.probing import Backend, showing
from camshaft.precision.samples import Samples

_FIRST_WITH_WHERE = 9
_HIGHEST = float(np.finfo(np.float16).max) / 2
"""Half of the type's range is left for samples that were not seen."""
_LOWEST = float(np.finfo(np.float16).smallest_normal)
"""A tensor that is wholly below this has lost bits in every element."""


def out_of_range(model: ir.Model, samples: Samples, backend: Backend) -> dict[str, str]:
    """The nodes that write or read such a tensor, and no others, each with the reason."""
    probe, gauges = _with_gauges(model)
    peaks = dict.fromkeys(gauges, 0.0)
    if not gauges:
        return {}
    with backend(probe) as run, stage("Measuring ranges", len(samples)) as advance:
        for feed in samples.read():
            found = run(feed)
            peaks = {name: max(peak, float(found[gauges[name]])) for name, peak in peaks.items()}
            advance(1)
    reasons: dict[str, str] = {}
    for value in _floats(model):
        peak = peaks.get(str(value.name), 0)
        if peak > _HIGHEST or 0 < peak < _LOWEST:
            reason = f"{value.name!r} {'reaches' if peak > 1 else 'is never above'} {peak:.3g} on the samples"
            for node in (value.producer(), *value.consumers()):
                if node is not None and op_of(node) not in SHAPE_READERS:
                    reasons.setdefault(str(node.name), reason)
    return reasons


def _floats(model: ir.Model) -> list[ir.Value]:
    values, fed = (*model.graph.inputs, *(v for node in model.graph for v in node.outputs)), fed_values(model)
    return [value for value in values if value in fed and value.type == ir.TensorType(ir.DataType.FLOAT)]


def _with_gauges(model: ir.Model) -> tuple[ir.Model, dict[str, str]]:
    """A graph that gives each tensor's largest finite magnitude, and the name of each such output."""
    model, gauges = under_opset(model, _FIRST_WITH_WHERE).clone(), {}
    names = Names.of_values(model)
    zero, infinity = (
        add_constant(model.graph, names.fresh("limit"), np.array(n, np.float32)) for n in (0, np.inf)
    )

    def add(
        op: str, *inputs: ir.Value, dtype: ir.DataType = ir.DataType.FLOAT, **attributes: int
    ) -> ir.Value:
        result = ir.Value(name=names.fresh(f"{inputs[0].name}_{op}"), type=ir.TensorType(dtype))
        model.graph.append(ir.node(op, inputs, attributes, outputs=[result]))
        return result

    for value in _floats(model):
        size = add("Abs", value)
        finite = add("Where", add("Less", size, infinity, dtype=ir.DataType.BOOL), size, zero)
        gauges[str(value.name)] = str(add("ReduceMax", finite, keepdims=0).name)
    return showing(model, set(gauges.values())), gauges
