"""Attention and rotary position embeddings."""

import functools
import math

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, elementwise, equal, reduce, where, widen
from camshaft.compiler.ir.sources import full, iota
from camshaft.compiler.ir.tensor import Operand, Tensor
from camshaft.compiler.lowering.families.casts import dtype_attribute
from camshaft.compiler.lowering.families.linear import product
from camshaft.compiler.lowering.families.softmax import softmax
from camshaft.compiler.lowering.registry import Node, NoLowering, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim
from camshaft.core.shapes import Coordinates, Shape


def _split_heads(source: Tensor, heads: int | None) -> Tensor:
    """`[batch, heads, sequence, depth]`, from that or from `[batch, sequence, heads * depth]`."""
    if source.rank == 4:
        return source
    require_equal(source.rank, 3, "inputs of three or four axes")
    if not heads:
        raise NoLowering("it does not say how many heads it has")
    batch, length, width = source.shape
    return views.move_axis(views.reshape(source, (batch, length, heads, width // heads)), 2, 1)


def _join_heads(source: Tensor, rank: int) -> Tensor:
    batch, heads, length, depth = source.shape
    return (
        source if rank == 4 else views.reshape(views.move_axis(source, 1, 2), (batch, length, heads * depth))
    )


def _for_each_head(source: Tensor, heads: Dim) -> Tensor:
    """Keys or values, repeated for the query heads that share them."""
    require_equal(heads % source.shape[1], 0, "query heads that share its key heads evenly")
    sharing = heads // source.shape[1]
    return views.view(
        source, views.replaced(source.shape, 1, heads), lambda at: views.replaced(at, 1, at[1] // sharing)
    )


@lowers("Attention")
def attention(node: Node) -> list[Tensor]:
    queries = _split_heads(node[0], node.get("q_num_heads"))
    keys, values = (_split_heads(node[position], node.get("kv_num_heads")) for position in (1, 2))
    if node.optional(4) is not None:
        keys, values = views.concat([node[4], keys], 2), views.concat([node[5], values], 2)
    _, heads, _, depth = queries.shape

    scores = product(queries, views.move_axis(_for_each_head(keys, heads), 2, 3), node.allow_tf32)
    scale = node.get("scale")
    scaled = widen(scores)
    scaled *= 1 / elementwise("sqrt", full((), 1, scaled.dtype) * depth) if scale is None else scale
    cap = node.get("softcap", 0.0)
    capped = elementwise("tanh", scaled / cap) * cap if cap > 0 else scaled
    bias = _bias(node, scores.shape, scaled.dtype)
    masked = capped if bias is None else capped + bias
    in_doubles = dtype_attribute(node, "softmax_precision") is DType.FLOAT64
    weights = cast(softmax(cast(masked, DType.FLOAT64) if in_doubles else masked, [3]), values.dtype)
    result = product(weights, _for_each_head(values, heads), node.allow_tf32)

    if bias is not None and _can_mask_whole_rows(node):
        # A query with no key gives zeros. Its NaNs stay in its own row, so they can be replaced last.
        blind = equal(reduce(bias, "max", [-1]), -math.inf)
        result, weights = where(blind, 0, result), where(blind, 0, weights)
    stage = (scaled, capped, masked, weights)[node.get("qk_matmul_output_mode", 0)]
    return [cast(_join_heads(result, node[0].rank), queries.dtype), keys, values, cast(stage, queries.dtype)]


def _can_mask_whole_rows(node: Node) -> bool:
    return (
        node.optional(3) is not None or node.optional(6) is not None or node.get("left_window_size", -1) >= 0
    )


def _bias(node: Node, shape: Shape, dtype: DType) -> Tensor | None:
    """What every kind of mask adds to scores of `shape`, which it broadcasts to."""
    mask, allowed, bias = node.optional(3), _allowed_by_position(node, *shape[2:]), full((), 0, dtype)
    if mask is not None:
        mask = views.reshape(mask, (1,) * (4 - mask.rank) + mask.shape)
        missing = shape[3] - mask.shape[3] if node.opset >= 24 else 0  # Before that it broadcasts.
        require(missing, "a mask no longer than its keys")
        if mask.dtype is DType.BOOL:
            allowed.append(views.pad(mask, (0, 0, 0, 0), (0, 0, 0, missing), False))
        else:
            bias = views.pad(cast(mask, dtype), (0, 0, 0, 0), (0, 0, 0, missing), -math.inf)
    if allowed:
        return where(functools.reduce(Tensor.__and__, allowed), bias, -math.inf)
    return None if mask is None else bias


def _allowed_by_position(node: Node, query_count: Dim, key_count: Dim) -> list[Tensor]:
    past, lengths, conditions = node.optional(4), node.optional(6), []
    earlier_keys: Operand = 0 if past is None else past.shape[2]
    if lengths is not None:
        lengths = cast(views.along(lengths, 0, 4), DType.INT32)
        earlier_keys = lengths - query_count
        conditions.append(iota((key_count,), lambda at: at[0], DType.INT32) < lengths)
    ahead = iota((query_count, key_count), lambda at: at[1] - at[0], DType.INT32) - earlier_keys
    left, right = (
        node.get("left_window_size", -1),
        0 if node.get("is_causal") else node.get("right_window_size", -1),
    )
    if left >= 0:
        conditions.append(cast(ahead, DType.INT64) >= -left)
    if right >= 0:
        conditions.append(cast(ahead, DType.INT64) <= right)
    return conditions


@lowers("RotaryEmbedding")
def rotary_embedding(node: Node) -> Tensor:
    source, positions = _split_heads(node[0], node.get("num_heads")), node.optional(3)
    batch, _, length, depth = source.shape
    width, interleaved = node.get("rotary_embedding_dim") or depth, node.get("interleaved")
    half = require_equal(width // 2, node[1].shape[-1], "one angle for each pair that it rotates")
    require_equal(width, 2 * half, "an even number of features to rotate")
    require(depth - width, "no more features to rotate than a head has")

    def pair_and_side(at: Coordinates) -> tuple[Dim, Dim]:
        feature = at[3] % width
        return (feature // 2, feature % 2) if interleaved else (feature % half, feature // half)

    def partner(at: Coordinates) -> Coordinates:
        pair, side = pair_and_side(at)
        return *at[:3], 2 * pair + 1 - side if interleaved else pair + (1 - side) * half

    def looked_up(table: Tensor) -> Tensor:
        if positions is None:
            table = views.broadcast(table, (batch, length, half))
            return views.view(table, source.shape, lambda at: (at[0], at[2], pair_and_side(at)[0]))
        rows = views.unsqueeze(positions, [1, 3])
        return views.gather(table, source.shape, lambda at: (rows, pair_and_side(at)[0]))

    signs = cast(iota(source.shape, lambda at: 2 * pair_and_side(at)[1] - 1, DType.INT32), source.dtype)
    rotated = source * looked_up(node[1]) + views.view(source, source.shape, partner) * signs * looked_up(
        node[2]
    )
    if width != depth:
        rotated = where(iota((depth,), lambda at: at[0], DType.INT32) < width, rotated, source)
    return _join_heads(rotated, node[0].rank)
