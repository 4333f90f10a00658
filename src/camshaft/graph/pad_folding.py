"""Makes a Pad with zeros the padding of the convolution that follows it."""

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.graph.editing import constant, op_of, operand


def fold_pads(model: ir.Model) -> None:
    for conv in model.graph.all_nodes():
        if op_of(conv) != "Conv" or conv.attributes.get_string("auto_pad", "NOTSET") not in (
            "NOTSET",
            "VALID",
        ):
            continue
        image, weights = conv.inputs[:2]
        if image is None or weights is None or weights.shape is None:
            continue
        pad = image.producer()
        if pad is None or op_of(pad) != "Pad" or not _pads_with_zeros(pad):
            continue
        amounts = _amounts(pad, len(weights.shape))
        if amounts is None or amounts[:, :2].any() or (amounts < 0).any():
            continue
        pads = amounts[:, 2:].ravel() + np.array(conv.attributes.get_ints("pads") or 0)
        conv.attributes.pop("auto_pad", None)
        conv.attributes["pads"] = ir.AttrInt64s("pads", pads.tolist())
        conv.replace_input_with(0, pad.inputs[0])


def _pads_with_zeros(pad: ir.Node) -> bool:
    if pad.attributes.get_string("mode", "constant") != "constant":
        return False
    if operand(pad, 2) is None:
        return pad.attributes.get_float("value", 0.0) == 0
    fill = constant(operand(pad, 2))
    return fill is not None and not fill.any()


def _amounts(pad: ir.Node, rank: int) -> Array | None:
    """Two rows, before and after, with a column per axis. None unless they are constant."""
    given = (
        np.array(pad.attributes["pads"].as_ints()) if "pads" in pad.attributes else constant(operand(pad, 1))
    )
    axes = np.arange(rank) if operand(pad, 3) is None else constant(operand(pad, 3))
    if given is None or axes is None or given.size != 2 * axes.size:
        return None
    amounts = np.zeros((2, rank), np.int64)
    amounts[:, axes] = given.reshape(2, -1)
    return amounts
