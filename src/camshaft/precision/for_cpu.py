"""Respells a portable graph so that ONNX Runtime can run it, and in real INT8. The results are the same."""

import numpy as np
import onnx_ir as ir

from camshaft.graph.cleaning import tidy
from camshaft.graph.editing import (
    MATRIX_OPS,
    Names,
    add_constant,
    all_values,
    constant,
    op_of,
    operand,
    operands,
    replace_with_identity,
    set_operand,
)
from camshaft.precision.conversion import convert
from camshaft.precision.ports import ports_of

_MIDDLE = 128
_WEIGHTS_AND_ZERO = {
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
}


def respelt_for_cpu(portable: ir.Model) -> ir.Model | None:
    """A copy that has the same weights under the same names, or None if the graph suits as it is."""
    model = portable.clone()
    changed = [widen_bf16(model), avoid_saturation(model), _make_unsigned(model)]
    return model if any(changed) else None


def widen_bf16(model: ir.Model) -> bool:
    """ONNX Runtime has hardly any BF16 kernels. As on a GPU, products' operands are still rounded."""
    full, half = ir.DataType.FLOAT, ir.DataType.BFLOAT16
    if not any(value.dtype == half for value in all_values(model)):
        return False
    for products in (False, True):  # Each pass leaves Casts between the two kinds.
        nodes = (node for node in model.graph if (op_of(node) in MATRIX_OPS) == products)
        chosen = (node for node in nodes if op_of(node) != "Cast" and ports_of(node, model, full, half))
        convert(model, dict.fromkeys(chosen, full), half, copy_constants=False)
    return True


def avoid_saturation(model: ir.Model) -> bool:
    """Without VNNI, unsigned times signed bytes saturate. Where its guard fails, weights lose the sign."""
    graph, names = model.graph, Names.of_values(model)
    exposed = [node for node in graph if _escapes_the_guard(node, model.opset_imports.get("", 0))]
    for node in exposed:
        middle = add_constant(graph, names.fresh("middle"), np.array(_MIDDLE, np.int32))
        for index in _WEIGHTS_AND_ZERO[node.op_type]:
            signed = operand(node, index) or add_constant(graph, names.fresh("zero"), np.array(0, np.int8))
            wide = ir.node("Cast", [signed], {"to": ir.DataType.INT32.value})
            moved = ir.node("Add", [wide.outputs[0], middle])
            unsigned = ir.node("Cast", moved.outputs, {"to": ir.DataType.UINT8.value})
            for step in (wide, moved, unsigned):
                step.outputs[0].name = names.fresh(f"{node.name}_unsigned")
            graph.insert_before(node, [wide, moved, unsigned])
            set_operand(node, index, unsigned.outputs[0])
    return bool(exposed)


def _escapes_the_guard(node: ir.Node, opset: int) -> bool:
    """It misses QLinearMatMul-21, and cannot convert a constant that several nodes read."""
    if node.op_type not in _WEIGHTS_AND_ZERO:
        return False
    settings = [value for index in _WEIGHTS_AND_ZERO[node.op_type] if (value := operand(node, index))]
    data = operand(node, 2) or operands(node)[0]  # Its zero point has its type, and is surer to be typed.
    if (data.dtype, settings[0].dtype) != (ir.DataType.UINT8, ir.DataType.INT8):
        return False
    return (node.op_type == "QLinearMatMul" and opset >= 21) or any(len(v.uses()) > 1 for v in settings)


def _make_unsigned(model: ir.Model) -> bool:
    """On x86, its 8-bit kernels take unsigned activations, and fuse a product only with a rounding."""
    graph, names = model.graph, Names.of_values(model)
    found = {node: readers for node in graph if (readers := _signed_readers(node)) is not None}
    for quantiser, readers in found.items():
        zero = add_constant(graph, names.fresh(f"{quantiser.name}_zero"), np.array(_MIDDLE, np.uint8))
        for node in (quantiser, *readers):
            if op_of(node) != "MaxPool":
                node.replace_input_with(2, zero)
            if op_of(node) != "DequantizeLinear":
                node.outputs[0].type = ir.TensorType(ir.DataType.UINT8)
        source, result = quantiser.inputs[0], quantiser.outputs[0]
        if source is not None and (relu := source.producer()) is not None and op_of(relu) == "Relu":
            uses, clipped = (
                list(result.uses()),
                ir.Value(name=names.fresh(f"{result.name}_relu"), type=result.type),
            )
            quantiser.replace_input_with(0, relu.inputs[0])
            graph.insert_after(quantiser, ir.node("Clip", [result, zero], outputs=[clipped], name=relu.name))
            for reader, index in uses:
                reader.replace_input_with(index, clipped)
        for reader in (reader for node in readers for reader in node.successors()):
            _split_off_bias(reader, names)
    tidy(model)
    return bool(found)


def _split_off_bias(node: ir.Node, names: Names) -> None:
    """A Gemm with an FP32 bias would not be fused."""
    bias = operand(node, 2)
    if (
        op_of(node) != "Gemm"
        or bias is None
        or bias.producer()
        or node.attributes.get_float("beta", 1.0) != 1
    ):
        return
    result = node.outputs[0]
    product = ir.Value(name=names.fresh(f"{result.name}_product"), type=result.type)
    assert node.graph is not None
    unbiased = ir.node("Gemm", node.inputs[:2], dict(node.attributes), outputs=[product], name=node.name)
    node.graph.insert_before(node, unbiased)
    replace_with_identity(node, product)
    node.op_type = "Add"
    set_operand(node, 1, bias)


def _signed_readers(quantiser: ir.Node) -> list[ir.Node] | None:
    """The pools and expansions that read a symmetric INT8 tensor, if nothing else does."""
    if (
        op_of(quantiser) != "QuantizeLinear"
        or not _is_symmetric(quantiser)
        or "output_dtype" in quantiser.attributes
    ):
        return None
    readers, pending = [], [quantiser.outputs[0]]
    while pending:
        value = pending.pop()
        for node in value.consumers():
            if op_of(node) == "MaxPool":
                pending.append(node.outputs[0])
            elif (
                op_of(node) != "DequantizeLinear" or not _is_symmetric(node) or node.graph is not value.graph
            ):
                return None
            readers.append(node)
        if value.is_graph_output():
            return None
    return readers


def _is_symmetric(node: ir.Node) -> bool:
    scale, zero = constant(operand(node, 1)), constant(operand(node, 2))
    if scale is None or zero is None or zero.dtype != np.int8 or zero.shape:
        return False
    return bool(zero == 0 and scale > 0)
