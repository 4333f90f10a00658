"""Chooses the nodes that take a half type.

Kernels compute in FP32 registers whatever a tensor's type, so no node stays FP32 for the accuracy
of its own arithmetic. A node stays FP32 when a half type lacks the range or the digits for its
operands or results.
"""

from collections.abc import Collection, Iterable

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import (
    MATRIX_OPS,
    QUANTISERS,
    SHAPE_READERS,
    constant,
    fed_values,
    op_of,
    operand,
    operands,
)
from camshaft.precision.ports import Ports, ports_of

_LARGEST_ROUNDING_ERROR = 2e-3
"""The share of itself that a subnormal constant may be rounded by."""
_STATISTICS = frozenset(
    {"Abs", "Pow", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare", "Sqrt"}
)
_BOUNDED = frozenset(
    {"Attention", "BatchNormalization", "Cos", "Erf", "GroupNormalization", "HardSigmoid"}
    | {"InstanceNormalization", "LayerNormalization", "Log", "RMSNormalization", "Sigmoid", "Sign", "Sin"}
    | {"Softmax", "Tanh"}
)
_GROWING = frozenset({"CumSum", "Exp", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"})
_POSITIONS = {"Cos": 0, "DeformConv": 2, "GridSample": 1, "NonMaxSuppression": 0, "RoiAlign": 1, "Sin": 0}
"""The operand of each that holds them."""
_READ_FROM_MEMORY = frozenset(
    {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization"}
    | {"LayerNormalization", "MaxPool", "ReduceMean", "Resize"}
)
_FEWEST_WEIGHTS = 1024
_BYTES = (ir.DataType.BOOL, ir.DataType.INT8, ir.DataType.UINT8)


def select_nodes(
    model: ir.Model, dtype: ir.DataType, pinned: Collection[str] = ()
) -> tuple[list[ir.Node], dict[str, str]]:
    """The nodes of the main graph to convert to `dtype`, and by name, why others are not.

    The bodies of If and Loop stay as they are.
    """
    fed = fed_values(model)
    ports = {node: ports_of(node, model, dtype) for node in model.graph}
    unfit = [node for node in model.graph if _has_unfit_constant(node, ports[node], dtype)]
    growing = [node for node in model.graph if _grows(node) and not fed.isdisjoint(operands(node))]
    growing += [
        reader for node in growing if _is_square(node) for reader in node.successors()
    ]  # Even a product.
    has_products = any(op_of(node) in MATRIX_OPS for node in model.graph)
    kept = {
        f"a constant does not fit {dtype.numpy().name}": _with_neighbours(unfit, fed),
        "sums and powers outgrow a half type": _with_neighbours(growing, fed),
        "coordinates and angles need more digits": _coordinates(model),
        "counts and sizes must be exact": _after_widening_casts(model, fed),
        "no product follows, so nothing is gained": _last_steps(model) if has_products else set(),
    }
    quantised = _quantised(model)

    chosen: dict[ir.Node | None, None] = {}
    reasons = {}
    for node, its_ports in ports.items():
        if its_ports is None or node in quantised or node.name in pinned or fed.isdisjoint(operands(node)):
            continue
        if reason := next((reason for reason, nodes in kept.items() if node in nodes), None):
            reasons[str(node.name)] = reason
        # A node with no float result, such as a comparison, gains nothing from a Cast before it.
        elif its_ports.outputs or any(value.producer() in chosen for value in operands(node)):
            chosen[node] = None
    nodes = [node for node in chosen if node is not None]
    return _without_islands(nodes, bool(quantised)) if has_products else nodes, reasons


def _without_islands(nodes: list[ir.Node], among_bytes: bool) -> list[ir.Node]:
    """Drop each connected group with no matrix product and no weights: its Casts would buy nothing.

    Between 8-bit layers, they also pay where a group's tensors must be stored.
    """
    chosen, gainful = set(nodes), MATRIX_OPS | _READ_FROM_MEMORY if among_bytes else MATRIX_OPS
    frontier = [node for node in nodes if op_of(node) in gainful or _reads_weights(node)]
    reached = set(frontier)
    while frontier:
        node = frontier.pop()
        for value in (*operands(node), *node.outputs):
            if value.dtype == ir.DataType.FLOAT and value.const_value is None:
                found = chosen.intersection((value.producer(), *value.consumers())) - reached
                reached |= found
                frontier.extend(found)
    return [node for node in nodes if node in reached]


def _reads_weights(node: ir.Node) -> bool:
    return any(v.const_value is not None and v.const_value.size >= _FEWEST_WEIGHTS for v in operands(node))


def _has_unfit_constant(node: ir.Node, ports: Ports | None, dtype: ir.DataType) -> bool:
    op = op_of(node)
    if op == "ConstantOfShape" and "value" in node.attributes:
        fill = node.attributes["value"].as_tensor().numpy()
        return fill.dtype == np.float32 and _overflows(_peak(fill), dtype)
    for index in ports.inputs if ports else ():
        array = constant(node.inputs[index])
        if array is None:
            continue
        peak = _peak(array)
        # A limit beyond the type's range is as good as infinite.
        if op != "Clip" and _overflows(peak, dtype):
            return True
        # A bias may vanish unnoticed. A factor or an epsilon may not.
        is_factor = op in ("Mul", "Div") or (op in MATRIX_OPS and index < 2)
        is_epsilon = op not in MATRIX_OPS and array.size == 1
        if (is_factor or is_epsilon) and peak < 1 and _vanishes(peak, dtype):
            return True
    return False


def _peak(array: Array) -> float:
    """The largest finite magnitude."""
    peak = float(max(array.max(initial=0), -array.min(initial=0)))
    return peak if np.isfinite(peak) else _peak(array[np.isfinite(array)])


def _overflows(magnitude: float, dtype: ir.DataType) -> bool:
    return magnitude > float(dtype.max)


def _vanishes(magnitude: float, dtype: ir.DataType) -> bool:
    error = abs(float(dtype.numpy().type(magnitude)) - magnitude)
    return magnitude < float(dtype.tiny) and error > _LARGEST_ROUNDING_ERROR * magnitude


def _with_neighbours(unfit: Iterable[ir.Node], fed: set[ir.Value]) -> set[ir.Node]:
    """The nodes, the statistics that they read, and what follows until values are ordinary again."""
    kept = set(unfit)
    earlier, later = list(kept), list(kept)
    while earlier:
        for value in operands(earlier.pop()):
            producer = value.producer()
            if producer is not None and producer not in kept and _is_statistic(producer):
                kept.add(producer)
                earlier.append(producer)
    followed = set(later)
    while later:
        node = later.pop()
        if _restores_range(node, fed):
            continue
        for value in node.outputs:
            for reader in value.consumers() if value.dtype == ir.DataType.FLOAT else ():
                if reader not in followed and op_of(reader) not in MATRIX_OPS:
                    followed.add(reader)
                    later.append(reader)
    return kept | followed


def _grows(node: ir.Node) -> bool:
    """Whether its result may be orders of magnitude larger than its operands."""
    if op_of(node) == "Pow":
        exponent = constant(node.inputs[1])
        return exponent is None or bool((exponent > 1).any())
    return op_of(node) in _GROWING or _is_square(node)


def _is_square(node: ir.Node) -> bool:
    def unsigned(value: ir.Value) -> ir.Value:
        producer = value.producer()
        return unsigned(operands(producer)[0]) if producer and op_of(producer) in ("Abs", "Neg") else value

    return (
        op_of(node) in ("Einsum", "Mul")
        and len(node.inputs) == 2
        and len(set(map(unsigned, operands(node)))) == 1
    )


def _coordinates(model: ir.Model) -> set[ir.Node]:
    """All that computes a position in an image, or an angle, since the last product."""
    kept: set[ir.Node] = set()
    values = [operand(node, _POSITIONS[op]) for node in model.graph if (op := op_of(node)) in _POSITIONS]
    while values:
        value = values.pop()
        node = value.producer() if value is not None and value.dtype == ir.DataType.FLOAT else None
        if node is not None and node not in kept and op_of(node) not in MATRIX_OPS:
            kept.add(node)
            values += operands(node)
    # RoiAlign's boxes have the type of its image.
    return kept | {
        node for node in model.graph if op_of(node) in _POSITIONS.keys() - {"GridSample", "DeformConv"}
    }


def _last_steps(model: ir.Model) -> set[ir.Node]:
    """What lies between the last products and the outputs, such as the decoding of boxes."""
    last: set[ir.Node] = set()
    for node in reversed(model.graph):
        readers = (reader for reader in node.successors() if op_of(reader) not in SHAPE_READERS)
        if op_of(node) not in MATRIX_OPS | {"Attention"} and last.issuperset(readers):
            last.add(node)
    return last


def _is_statistic(node: ir.Node) -> bool:
    return op_of(node) in _STATISTICS or _is_square(node)


def _restores_range(node: ir.Node, fed: set[ir.Value]) -> bool:
    """Whether the node is bounded, or normalises one tensor by another."""
    op = op_of(node)
    if op in ("Div", "Mul") and fed.issuperset(operands(node)):
        inverts = (op_of(value.producer()) in ("Div", "Pow", "Reciprocal") for value in operands(node))
        return op == "Div" or any(inverts)
    return op in _BOUNDED


def _after_widening_casts(model: ir.Model, fed: set[ir.Value]) -> set[ir.Node]:
    """Arithmetic on counts, indices and sizes, and the FP32 regions of a model that is already half.

    Both begin at a Cast to FP32. They take in the first node that also reads other data, because
    rounding a size before it is used would undo the point.
    """
    kept: set[ir.Node] = set()
    wide: set[ir.Value] = set()
    for node in model.graph:
        floats = [value for value in operands(node) if value.dtype == ir.DataType.FLOAT]
        if op_of(node) == "Cast" and not floats:
            if operands(node)[0].dtype not in (*_BYTES, ir.DataType.DOUBLE):
                kept.add(node)
                wide.add(node.outputs[0])
        elif op_of(node) not in MATRIX_OPS and not wide.isdisjoint(floats):
            kept.add(node)
            data = fed.intersection(floats)
            # What is computed from a size, such as attention's 1/sqrt(d), is an ordinary factor.
            if wide.issuperset(data) and (data or op_of(node) not in ("Sqrt", "Pow", "Reciprocal")):
                wide.update(node.outputs)
    return kept


def _quantised(model: ir.Model) -> set[ir.Node]:
    """A Cast beside a Q/DQ node would hide from a runtime that the layer is an 8-bit one."""
    quantisers = [node for node in model.graph if op_of(node) in QUANTISERS]
    return {*quantisers, *(reader for node in quantisers for reader in node.successors())}
