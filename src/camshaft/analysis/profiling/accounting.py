"""What became of each of a model's nodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from camshaft.analysis.profiling.findings import HOST
from camshaft.analysis.profiling.report import Kernel, Node
from camshaft.engine.contents import Contents
from camshaft.graph.editing import MATRIX_OPS, QUANTISERS, fed_values
from camshaft.graph.packing import unpack

CLEANED = "it became a constant or part of another layer's weights, or has no effect"
CONSTANT = "it depends only on constants and shapes"
SIMPLIFIED = "it needs no work of its own: it only renames data, repeats another node or is part of a pattern"

_MINOR_OPS = {*QUANTISERS, "Cast", "Concat", "Expand", "Flatten", "Reshape", "Slice", "Split", "Squeeze"}
_MINOR_OPS |= {"Transpose", "Unsqueeze"}
_ORDERING = {"CumSum", "NonMaxSuppression", "NonZero", "TopK"}
_ARITHMETIC = {"Add", "Div", "Mul", "Sub"}


def account_for_nodes(contents: Contents, kernels: Sequence[Kernel]) -> tuple[Node, ...]:
    """The nodes of the portable graph in order, and then those that it does without."""
    model = unpack(contents.portable, contents.portable_weights)
    fed, layers = fed_values(model), {layer.name: layer for layer in contents.layers}
    covering = defaultdict(list)
    for number, kernel in enumerate(kernels):
        for name in kernel.nodes:
            covering[name].append(number)
    nodes = []
    for node in model.graph:
        name, layer = str(node.name), layers.get(str(node.name))
        if numbers := tuple(covering[name]):
            on_host = kernels[numbers[0]].kind == HOST
            precision, reason = (layer.precision, layer.reason) if layer else (None, None)
            nodes.append(
                Node(name, node.op_type, "host" if on_host else "kernel", numbers, precision, reason)
            )
        else:
            reason = CONSTANT if fed.isdisjoint(node.outputs) else SIMPLIFIED
            nodes.append(Node(name, node.op_type, "folded", reason=reason))
    return (*nodes, *(Node(name, op, "folded", reason=CLEANED) for name, op in contents.folded.items()))


def leading_node(kernel: Kernel, operators: Mapping[str, str]) -> str:
    """A product if it computes one, else the node that says most about what it does."""

    def obscurity(name: str) -> int:
        op = operators[name]
        if op in MATRIX_OPS:
            return 0 if kernel.operations else 4  # Without operations, it only lays out the operand.
        return 0 if op in _ORDERING else 3 if op in _MINOR_OPS else 2 if op in _ARITHMETIC else 1

    return min((name for name in kernel.nodes if name in operators), key=obscurity, default=kernel.name)
