"""Works out which of a model's nodes each of ONNX Runtime's kernels covers. It keeps no record itself."""

import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from camshaft.graph.editing import MATRIX_OPS, fed_values, operands

_DECORATION = re.compile(r"^InsertedPrecisionFreeCast_|(_token_\d+|(_bn|_mul)?_nchwc|/\w+Fusion/?|_quant)+$")
"""What its rewrites add to the name of the node or the value that they started from."""
_MULTIPLIES = re.compile("Attention|Conv|Gemm|MatMul")
_EPILOGUES = frozenset({"Add", "Clip", "QuantizeLinear", "Relu", "Sum"})
_COPIES = frozenset({"ReorderInput", "ReorderOutput", "Transpose", "Cast"})
"""Those that it adds itself take over the names of the values that they only copy."""


def nodes_covered(model: ir.Model, kernels: Sequence[ir.Node]) -> list[tuple[str, ...]]:
    """For each of `kernels`, which are in the order that they run."""
    fed = fed_values(model)
    by_name = {node.name: node for node in model.graph}
    by_result = {value.name: node for node in model.graph for value in node.outputs if value.name}
    owners: dict[ir.Node, int] = {}
    for number, kernel in enumerate(kernels):
        stem = _stem(kernel)
        if kernel.op_type in _COPIES and kernel.name not in by_name:
            continue
        named = [by_name.get(kernel.name) or by_name.get(stem) or by_result.get(stem)]
        named += [by_result.get(_stem(value)) for value in kernel.outputs]
        for node in filter(None, named):
            owners.setdefault(node, number)

    # A kernel whose result was renamed may have swallowed what follows the node that it is named for.
    for node in model.graph:
        writer = max((owners[source] for source in _producers(node) if source in owners), default=None)
        if node not in owners and writer is not None:
            kernel = kernels[writer]
            is_renamed = not any(_stem(value) in by_result for value in kernel.outputs)
            if is_renamed and node.op_type in {*_EPILOGUES, kernel.attributes.get_string("activation")}:
                owners[node] = writer

    # Whatever else computes on the inputs is the start of a pattern, and was fused into its end.
    for node in reversed(model.graph):
        readers = [owners[reader] for reader in node.successors() if reader in owners]
        if node.op_type in MATRIX_OPS:
            readers = [reader for reader in readers if _MULTIPLIES.search(kernels[reader].op_type)]
        if node not in owners and readers and not fed.isdisjoint(node.outputs):
            owners[node] = min(readers)

    covered: list[list[str]] = [[] for _ in kernels]
    for node in model.graph:
        if node in owners:
            covered[owners[node]].append(str(node.name))
    return list(map(tuple, covered))


def _stem(named: ir.Node | ir.Value) -> str:
    return _DECORATION.sub("", str(named.name))


def _producers(node: ir.Node) -> Iterator[ir.Node]:
    return filter(None, (value.producer() for value in operands(node)))
