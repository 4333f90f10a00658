"""Operators that rearrange, cut and join tensors, and those that read or make shapes."""

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.sources import constant, extents
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import ceil_div, never_negative, total
from camshaft.core.shapes import Shape, volume


@lowers("Constant")
def constant_node(node: Node) -> Tensor:
    ((form, value),) = node.attributes.items()
    if form not in ("value", "value_float", "value_floats", "value_int", "value_ints"):
        raise NoLowering(f"it holds a {form}")
    return constant(value, DType.FLOAT32 if "float" in form else DType.INT64 if "int" in form else None)


@lowers("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value = constant(node.get("value")) if "value" in node.attributes else constant(0, DType.FLOAT32)
    return views.broadcast(views.reshape(value, ()), node.sizes(0) or ())


@lowers("Shape")
def shape(node: Node) -> Tensor:
    return extents(node[0].shape[node.get("start") : node.get("end")])


@lowers("Size")
def size(node: Node) -> Tensor:
    return extents([volume(node[0].shape)], ())


@lowers("Reshape")
def reshape(node: Node) -> Tensor:
    source, wanted = node[0], node.sizes(1) or []
    if not node.get("allowzero"):
        wanted = [source.shape[axis] if extent == 0 else extent for axis, extent in enumerate(wanted)]
    for axis, extent in enumerate(wanted):
        if not isinstance(extent, int):
            # At run time a size of 0 or -1 would mean something else.
            may_be_empty = node.get("allowzero") or source.shape[axis : axis + 1] == (extent,)
            require(extent - (not may_be_empty), "a positive size for each axis of its new shape")
    if -1 in wanted:
        others = volume(extent for extent in wanted if extent != -1)
        require(others - 1, "no empty axis beside an inferred one")
        wanted[wanted.index(-1)] = volume(source.shape) // others
    return views.reshape(source, wanted)


@lowers("Flatten")
def flatten(node: Node) -> Tensor:
    source, axis = node[0], node.get("axis", 1)
    return views.reshape(source, (volume(source.shape[:axis]), volume(source.shape[axis:])))


@lowers("Squeeze")
def squeeze(node: Node) -> Tensor:
    source, axes = node[0], node.ints(1, "axes")
    if axes:
        return views.squeeze(source, [from_front(axis, source.rank) for axis in axes])
    if not all(isinstance(extent, int) or never_negative(extent - 2) for extent in source.shape):
        raise NoLowering("it names no axes, so its rank depends on a size that may be 1")
    return views.squeeze(source, [axis for axis, extent in enumerate(source.shape) if extent == 1])


@lowers("Unsqueeze")
def unsqueeze(node: Node) -> Tensor:
    return views.unsqueeze(node[0], node.ints(1, "axes") or [])


@lowers("Transpose")
def transpose(node: Node) -> Tensor:
    return views.transpose(node[0], node.get("perm", range(node[0].rank)[::-1]))


@lowers("DepthToSpace")
def depth_to_space(node: Node) -> Tensor:
    (batch, channels, height, width), side = _image_shape(node), node.get("blocksize")
    depth = channels // side**2
    if node.get("mode", "DCR") == "DCR":
        blocks = views.move_axis(views.reshape(node[0], (batch, side, side, depth, height, width)), 3, 1)
    else:
        blocks = views.reshape(node[0], (batch, depth, side, side, height, width))
    return views.reshape(
        views.transpose(blocks, (0, 1, 4, 2, 5, 3)), (batch, depth, height * side, width * side)
    )


@lowers("SpaceToDepth")
def space_to_depth(node: Node) -> Tensor:
    (batch, channels, height, width), side = _image_shape(node), node.get("blocksize")
    blocks = views.reshape(node[0], (batch, channels, height // side, side, width // side, side))
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return views.reshape(
        views.transpose(blocks, order), (batch, channels * side**2, height // side, width // side)
    )


def _image_shape(node: Node) -> Shape:
    require_equal(node[0].rank, 4, "an input of four axes")
    return node[0].shape


@lowers("Expand")
def expand(node: Node) -> Tensor:
    return views.broadcast(node[0], views.broadcast_shape(node[0].shape, tuple(node.sizes(1) or ())))


@lowers("Concat")
def concat(node: Node) -> Tensor:
    return views.concat(node.tensors, node.axis())


@lowers("Split")
def split(node: Node) -> list[Tensor]:
    source, axis, count = node[0], node.axis(), len(node.wanted)
    extent, lengths = source.shape[axis], node.sizes(1, "split")
    if not lengths:
        chunk = ceil_div(extent, count)
        lengths = [chunk] * (count - 1) + [extent - chunk * (count - 1)]
        require(lengths[-1], f"an axis long enough for {count} parts")
    require_equal(total(lengths), extent, "parts that add up to its axis")
    return [views.narrow(source, axis, total(lengths[:part]), length) for part, length in enumerate(lengths)]
