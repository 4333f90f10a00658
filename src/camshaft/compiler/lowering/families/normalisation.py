"""Normalisations."""

from camshaft.compiler.ir.compute import cast, elementwise, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers


@lowers("BatchNormalization")
def batch_normalization(node: Node) -> Tensor:
    if node.get("training_mode") or not node.get("spatial", 1):
        raise NoLowering("it is not a per-channel inference normalisation")
    image = widen(node[0])
    gain, bias, mean, variance = (cast(tensor, image.dtype) for tensor in node.tensors[1:])
    scale = gain / elementwise("sqrt", variance + node.get("epsilon", 1e-5))
    mean, scale, bias = (along(vector, 1, max(image.rank, 2)) for vector in (mean, scale, bias))
    return cast((image - mean) * scale + bias, node[0].dtype)
