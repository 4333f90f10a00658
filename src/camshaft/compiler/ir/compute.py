"""Builds tensors that compute: elementwise functions, reductions and matrix products."""

from collections.abc import Iterable

from camshaft.compiler.ir import primitives as p
from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.scalar import FUNCTIONS, identity_of
from camshaft.compiler.ir.sources import extents, folded, full, value_of
from camshaft.compiler.ir.tensor import Operand, Tensor
from camshaft.compiler.ir.views import broadcast, broadcast_shape, squeeze, unsqueeze
from camshaft.core.dtypes import DType
from camshaft.core.index import Expr
from camshaft.core.shapes import volume

_TENSOR_CORE_TYPES = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.INT8, DType.FLOAT8)
_SUMMED_IN = {DType.INT8: DType.INT32, DType.FLOAT8: DType.FLOAT32}


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """A number or a size as a scalar of `dtype`. A tensor must have that type already."""
    if isinstance(operand, Tensor):
        assert operand.dtype is dtype, f"{operand} is not of type {dtype}"
        return operand
    return cast(extents([operand], ()), dtype) if isinstance(operand, Expr) else full((), operand, dtype)


def elementwise(function: str, *operands: Operand) -> Tensor:
    """One of `scalar.FUNCTIONS`, broadcasting. Numbers and sizes take the tensors' type."""
    conditions = operands[:1] if function == "where" else ()
    values = operands[len(conditions) :]
    dtype = next(value.dtype for value in values if isinstance(value, Tensor))
    inputs = [as_tensor(c, DType.BOOL) for c in conditions] + [as_tensor(v, dtype) for v in values]
    return _map(function, inputs, DType.BOOL if FUNCTIONS[function].compares else dtype)


def _map(function: str, inputs: list[Tensor], dtype: DType) -> Tensor:
    shape = broadcast_shape(*(source.shape for source in inputs))
    literals = [full((), s.op.value, s.dtype) for s in inputs if isinstance(s.op, p.Literal)]
    if len(literals) == len(inputs):
        exact = Tensor(
            p.Map(function), tuple(literals), (), dtype if function == "cast" else dtype.arithmetic
        )
        return full(shape, value_of(exact).astype(dtype.arithmetic.numpy).item(), dtype)
    return folded(Tensor(p.Map(function), tuple(broadcast(source, shape) for source in inputs), shape, dtype))


def cast(source: Tensor, dtype: DType) -> Tensor:
    return source if source.dtype is dtype else _map("cast", [source], dtype)


def reinterpret(source: Tensor, dtype: DType) -> Tensor:
    """The same bits as another type of the same width."""
    integer = DType(f"int{8 * dtype.itemsize}")
    if source.dtype.is_float:
        source = folded(Tensor(p.Map(f"{source.dtype}_to_bits"), (source,), source.shape, integer))
    if dtype.is_float:
        return folded(Tensor(p.Map(f"{dtype}_from_bits"), (cast(source, integer),), source.shape, dtype))
    return cast(source, dtype)


def widen(source: Tensor) -> Tensor:
    """A half tensor as FP32, so that what is computed from it cannot be stored in 16 bits."""
    return cast(source, source.dtype.arithmetic)


def stored(source: Tensor) -> Tensor:
    """`source`, written to memory rather than fused into what reads it."""
    return _map("store", [source], source.dtype)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    return elementwise("where", condition, chosen, otherwise)


def equal(left: Operand, right: Operand) -> Tensor:
    return elementwise("equal", left, right)


def logical_not(source: Tensor) -> Tensor:
    return elementwise("xor", source, True)


def maximum(left: Operand, right: Operand) -> Tensor:
    return elementwise("max", left, right)


def minimum(left: Operand, right: Operand) -> Tensor:
    return elementwise("min", left, right)


def clip(source: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(source, low), high)


def reduce(source: Tensor, combine: str, axes: Iterable[int], keep: bool = True) -> Tensor:
    """Folds `axes` with one of `scalar.COMBINERS`. They stay, with an extent of one, if `keep`."""
    if source.dtype is DType.BOOL:
        return reduce(cast(source, DType.INT32), combine, axes, keep) > 0
    axes = sorted({axis % source.rank for axis in axes})
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.shape))
    if 0 in source.shape:
        result = full(shape, identity_of(combine, source.dtype), source.dtype)
    elif shape == source.shape:
        result = source
    else:
        wide = tuple(axis for axis in axes if source.shape[axis] != 1)
        result = folded(Tensor(p.Reduce(combine, wide), (source,), shape, source.dtype))
    return result if keep else squeeze(result, axes)


def mean(source: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    axes = list(axes)
    count = volume(source.shape[axis] for axis in axes)
    return cast(reduce(widen(source), "add", axes, keep) / count, source.dtype)


def matmul(left: Tensor, right: Tensor, batch_axes: int, depth_axes: int, tf32: bool = False) -> Tensor:
    """`[batch, rows, depth]` times `[batch, columns, depth]`. Batch axes broadcast.

    INT8 and FP8 give 32-bit sums.
    """
    dtype = _SUMMED_IN.get(left.dtype, left.dtype)
    batch = broadcast_shape(left.shape[:batch_axes], right.shape[:batch_axes])
    rows, columns = (t.shape[batch_axes : t.rank - depth_axes] for t in (left, right))
    depths = zip(*(t.shape[t.rank - depth_axes :] for t in (left, right)), strict=True)
    depth = tuple(require_equal(a, b, "operands of the same depth") for a, b in depths)
    shape = batch + rows + columns
    if 0 in shape + depth:
        return full(shape, 0, dtype)
    if left.dtype not in _TENSOR_CORE_TYPES or volume(depth) == 1:
        left, right, rows_end = cast(left, dtype), cast(right, dtype), batch_axes + len(rows)
        products = unsqueeze(left, range(rows_end, len(shape))) * unsqueeze(
            right, range(batch_axes, rows_end)
        )
        return reduce(products, "add", range(len(shape), products.rank), keep=False)
    tf32 = tf32 and left.dtype is DType.FLOAT32

    def prepared(operand: Tensor, middle: tuple[int | Expr, ...]) -> Tensor:
        # Folding a weight here repacks it with its depth innermost.
        operand = elementwise("tf32", operand) if tf32 else folded(operand)
        return broadcast(operand, batch + middle + depth)

    op = p.MatMul(batch_axes, len(rows), depth_axes, tf32)
    return folded(Tensor(op, (prepared(left, rows), prepared(right, columns)), shape, dtype))
