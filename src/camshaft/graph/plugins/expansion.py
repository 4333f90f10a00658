"""Replaces each plugin node of a model with the standard operators that compute the same."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from camshaft.graph.editing import Names, name_nodes, operands, roots
from camshaft.graph.inference import infer_types
from camshaft.graph.plugins.deformable import deformable_attention, modulated_convolution
from camshaft.graph.plugins.spelling import Plugin
from camshaft.graph.plugins.suppression import batched_nms, efficient_nms

_EXPANSIONS: dict[str, Callable[[Plugin], Sequence[ir.Value]]] = {
    "BatchedNMSDynamic_TRT": batched_nms,
    "EfficientNMS_TRT": efficient_nms,
    "ModulatedDeformConv2d": modulated_convolution,
    "MultiscaleDeformableAttnPlugin_TRT": deformable_attention,
}
"""By operator alone: TensorRT ignores the domain, so exporters put them in any."""
_DEFAULT_OPSET = 17


def expand_plugins(model: ir.Model) -> bool:
    """Whether there were any. The model must be sorted."""
    found = [
        (root, node)
        for root in roots(model)
        for node in root.all_nodes()
        if node.op_type in _EXPANSIONS and node.op_identifier() not in model.functions
    ]
    if not found:
        return False
    names = Names.of_values(model)
    for root, node in found:
        opset = root.opset_imports.setdefault("", model.opset_imports.setdefault("", _DEFAULT_OPSET))
        if any(value.type is None for value in operands(node)):
            infer_types(model)  # It stopped at an earlier plugin.
        plugin = Plugin(node, opset, names)
        results = _EXPANSIONS[node.op_type](plugin)
        if len(node.outputs) > len(results):
            raise plugin.invalid(f"cannot have {len(node.outputs)} outputs")
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(
            node.graph, node, [node], plugin.nodes, node.outputs, results[: len(node.outputs)]
        )
    name_nodes(model)
    return True
