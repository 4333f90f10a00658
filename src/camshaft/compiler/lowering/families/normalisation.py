"""Normalisations. Their statistics are never held in a half type."""

from collections.abc import Sequence

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import cast, elementwise, equal, mean, reduce, where, widen
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, broadcast, reshape, view
from camshaft.compiler.lowering.families.casts import dtype_attribute
from camshaft.compiler.lowering.families.reductions import norm
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core.dtypes import DType


def _inverse_root_mean_square(node: Node, source: Tensor, axes: Sequence[int]) -> Tensor:
    return 1 / elementwise("sqrt", mean(source * source, axes) + node.get("epsilon", 1e-5))


def _standardised(node: Node, source: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """`source` with no mean and unit variance over `axes`, then the mean and the factor that did it."""
    source = widen(source)
    centre = mean(source, axes)
    centred = source - centre
    factor = _inverse_root_mean_square(node, centred, axes)
    return centred * factor, centre, factor


def _affine(source: Tensor, gain: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    result = source * broadcast(cast(gain, source.dtype), source.shape)
    if bias is not None:
        result += broadcast(cast(bias, source.dtype), source.shape)
    return cast(result, dtype)


@lowers("BatchNormalization")
def batch_normalization(node: Node) -> Tensor:
    if node.get("training_mode") or any(node.wanted[1:]):
        raise NoLowering("it is in training mode")
    image = widen(node[0])
    gain, bias, centre, variance = (cast(tensor, image.dtype) for tensor in node.tensors[1:])
    scale = gain / elementwise("sqrt", variance + node.get("epsilon", 1e-5))
    if node.get("spatial", 1):  # Else, in opsets 7 and 8, each has the shape of one sample.
        centre, scale, bias = (along(vector, 1, max(image.rank, 2)) for vector in (centre, scale, bias))
    return cast((image - centre) * scale + bias, node[0].dtype)


@lowers("LayerNormalization")
def layer_normalization(node: Node) -> list[Tensor]:
    source = node[0]
    result, *statistics = _standardised(node, source, range(node.axis(-1), source.rank))
    stash = dtype_attribute(node, "stash_type") or DType.FLOAT32
    return [_affine(result, node[1], node.optional(2), source.dtype), *(cast(s, stash) for s in statistics)]


@lowers("RMSNormalization")
def rms_normalization(node: Node) -> Tensor:
    source = widen(node[0])
    factor = _inverse_root_mean_square(node, source, range(node.axis(-1), source.rank))
    return _affine(source * factor, node[1], None, node[1].dtype)


@lowers("InstanceNormalization")
def instance_normalization(node: Node) -> Tensor:
    image = node[0]
    result, _, _ = _standardised(node, image, range(2, image.rank))
    return _affine(result, along(node[1], 1, image.rank), along(node[2], 1, image.rank), image.dtype)


@lowers("GroupNormalization")
def group_normalization(node: Node) -> Tensor:
    image, groups = node[0], node.get("num_groups")
    batch, channels, *extents = image.shape
    require_equal(channels % groups, 0, f"channels that make {groups} equal groups")
    grouped = reshape(image, (batch, groups, channels // groups, *extents))
    result, _, _ = _standardised(node, grouped, range(2, grouped.rank))
    # Before opset 21 a whole group shared its gain and bias.
    shape = (groups, channels // groups if node.opset >= 21 else 1, *[1] * len(extents))
    return reshape(
        _affine(result, reshape(node[1], shape), reshape(node[2], shape), image.dtype), image.shape
    )


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Tensor:
    source = widen(node[0])
    axes = [from_front(axis, source.rank) for axis in node.get("axes", (0, 2, 3)) or range(source.rank)]
    centred = source - mean(source, axes)
    deviation = elementwise("sqrt", mean(centred * centred, axes))
    return cast(centred / (deviation + node.get("epsilon", 1e-9)), node[0].dtype)


@lowers("LpNormalization")
def lp_normalization(node: Node) -> Tensor:
    source = widen(node[0])
    length = norm(source, node.get("p", 2), [node.axis(-1)])
    return cast(where(equal(length, 0), 0, source / length), node[0].dtype)


@lowers("LRN")
def local_response_normalization(node: Node) -> Tensor:
    image, size = widen(node[0]), node.get("size")
    neighbours = view(
        image, (*image.shape, size), lambda at: (at[0], at[1] + at[-1] - (size - 1) // 2, *at[2:-1]), fill=0
    )
    energy = reduce(neighbours * neighbours, "add", [-1], keep=False)
    base = energy * (node.get("alpha", 1e-4) / size) + node.get("bias", 1.0)
    return cast(image * elementwise("pow", base, -node.get("beta", 0.75)), node[0].dtype)
