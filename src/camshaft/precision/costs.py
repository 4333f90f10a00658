"""What 8 bits would save a layer, by a model of a GPU's time that needs no GPU."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from camshaft.graph.editing import SHAPE_READERS, op_of, operand
from camshaft.precision.layers import Layer

Shapes = Mapping[str, tuple[int, ...]]
"""Of the graph's tensors, by name, at the size that matters most."""

# Per microsecond. They come from an H100, and only their ratio matters.
_HALF_MULTIPLY_ADDS = 3e8
_BYTES = 2.5e6
_VECTOR_BYTES = 16
_SMALLEST_ASYNCHRONOUS_COPY = 4
_FEW_CHANNELS = 32
"""A convolution over fewer reads a copy that is padded to whole vectors."""
_PRODUCTS = frozenset(
    {"Attention", "Conv", "ConvInteger", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "MatMul"}
    | {"MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul"}
)


def savings(layers: Iterable[Layer], shapes: Shapes) -> dict[str, float]:
    """Microseconds that 8 bits save over 16, by layer. Negative where they are slower."""
    saved: dict[str, float] = {}
    readers: dict[ir.Value, list[Layer]] = defaultdict(list)
    for layer in layers:
        if _is_depthwise(layer) or not {layer.source.name, layer.result.name} <= shapes.keys():
            # Without tensor cores, bytes only add conversions. Without a shape, it is on the host.
            saved[layer.name] = -math.inf
        else:
            saved[layer.name] = _microseconds(layer, shapes, 2) - _microseconds(layer, shapes, 1)
            readers[layer.source].append(layer)
    for source, sharing in readers.items():
        if _is_also_stored_wide(source, sharing):
            for layer in sharing:
                saved[layer.name] -= math.prod(shapes[str(source.name)]) / _BYTES / len(sharing)
    return saved


def multiply_adds(node: ir.Node, shapes: Shapes) -> int:
    """Of a convolution, a matrix product or attention. Zero for any other node, or an unknown shape."""
    if node.op_type not in _PRODUCTS:
        return 0
    tensors = (node.inputs[0], operand(node, 3 if node.op_type.startswith("Q") else 1), node.outputs[0])
    left, right, result = (None if value is None else shapes.get(str(value.name)) for value in tensors)
    if left is None or right is None or result is None:
        return 0
    match node.op_type:
        case "Conv" | "ConvInteger" | "QLinearConv" | "DeformConv":
            return math.prod(result + right[1:])
        case "ConvTranspose":
            return math.prod(left + right[1:])
        case "Attention":
            return (math.prod(left) + math.prod(result)) * right[-2]
        case "Einsum":
            terms = node.attributes.get_string("equation", "").replace(" ", "").partition("->")[0].split(",")
            extents = {
                k: n
                for term, shape in zip(terms, (left, right), strict=False)
                for k, n in _labelled(term, shape)
            }
            return math.prod(extents.values())
    return math.prod(result) * left[0 if node.attributes.get_int("transA", 0) else -1]


def _labelled(term: str, shape: tuple[int, ...]) -> Iterable[tuple[str, int]]:
    """Each axis of an Einsum's operand with its letter, or under `...` with its place from the right."""
    before, _, after = term.partition("...")
    unnamed = [str(place) for place in range(len(shape) - len(before) - len(after), 0, -1)]
    return zip([*before, *unnamed, *after], shape, strict=True)


def _is_depthwise(layer: Layer) -> bool:
    return layer.groups > 1 and layer.weights.shape[1] == 1


def _is_also_stored_wide(source: ir.Value, sharing: list[Layer]) -> bool:
    others = set(source.consumers()).difference(layer.node for layer in sharing)
    can_read_bytes = {*SHAPE_READERS, "Add"} if sharing[0].is_convolution else SHAPE_READERS
    return source.producer() is not None and (
        source.is_graph_output() or any(op_of(node) not in can_read_bytes for node in others)
    )


def _microseconds(layer: Layer, shapes: Shapes, itemsize: int) -> float:
    sources, results = (math.prod(shapes[str(value.name)]) for value in (layer.source, layer.result))
    _, channels, taps = layer.filters.shape
    is_padded = layer.groups == 1 and taps > 1 and channels < _FEW_CHANNELS
    vector = _VECTOR_BYTES if is_padded else math.gcd(_VECTOR_BYTES, channels * itemsize)
    slowdown = _VECTOR_BYTES / vector * (2 if vector < _SMALLEST_ASYNCHRONOUS_COPY else 1)
    multiplying = results * channels * taps * slowdown * itemsize / 2 / _HALF_MULTIPLY_ADDS
    # The result's type is the next layer's choice.
    return max(multiplying, ((sources + layer.weights.size) * itemsize + results) / _BYTES)
