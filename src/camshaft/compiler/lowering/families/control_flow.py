"""If, Loop and Scan. A plan has no branches, so they are decided or unrolled at build time."""

from collections.abc import Sequence

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import ShapeMismatch, count_of
from camshaft.compiler.ir.compute import cast, where
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.sources import extents, full
from camshaft.compiler.ir.symbolic import NotSymbolic, simplified, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.lowering.registry import Body, Node, NoLowering, Value, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds, maximum

_MOST_TURNS = 512


def _decided(condition: Tensor) -> bool | None:
    condition = simplified(condition)
    return bool(condition.op.value) if isinstance(condition.op, Literal) else None


def _flag(value: Value) -> Tensor:
    assert isinstance(value, Tensor)
    return views.reshape(value, ())


def _either(condition: Tensor, chosen: Value, otherwise: Value) -> Tensor:
    if isinstance(chosen, tuple) or isinstance(otherwise, tuple) or chosen.shape != otherwise.shape:
        raise NoLowering("the shape of an output is decided at run time")
    return where(condition, chosen, otherwise)


@lowers("If")
def if_then_else(node: Node) -> list[Value]:
    condition = _flag(node[0])
    then, otherwise = (node.get(f"{name}_branch") for name in ("then", "else"))
    if (taken := _decided(condition)) is not None:
        outputs: list[Value] = (then if taken else otherwise)(())
        return outputs
    # No kernel can fault, so both branches may run and the condition choose between their results.
    try:
        return [_either(condition, *pair) for pair in zip(then(()), otherwise(()), strict=True)]
    except ShapeMismatch:
        raise NoLowering("a branch suits only some of the input sizes") from None


@lowers("Loop")
def loop(node: Node) -> list[Value]:
    body: Body = node.get("body")
    limit = _trip_limit(node)
    going = _flag(node.optional(1) or full((), True, DType.BOOL))
    carried = [value for value in node.inputs[2:] if value is not None]
    turns: list[list[Value]] = []
    taken = full((), 0, DType.INT32)
    while limit is None or len(turns) < bounds(limit)[1]:
        if limit is not None:
            going = going & (extents([limit], ()) > len(turns))
        if _decided(going) is False:
            break
        if len(turns) == _MOST_TURNS or (limit is None and going.known is Known.FROM_DATA):
            raise NoLowering(f"it may take more than {_MOST_TURNS} turns")
        again, *results = body([full((), len(turns), DType.INT64), full((), True, DType.BOOL), *carried])
        updated, scanned = results[: len(carried)], results[len(carried) :]
        # Turns after the last still run, and what they compute is dropped.
        sure = _decided(going)
        carried = updated if sure else [_either(going, *pair) for pair in zip(updated, carried, strict=True)]
        turns.append(scanned)
        taken = taken + cast(going, DType.INT32)
        going = going & _flag(again) if node.optional(1) else going
    if len(node.wanted) == len(carried):
        return carried
    stacks = [
        _stacked([turn[output] for turn in turns], 0) for output in range(len(node.wanted) - len(carried))
    ]
    length = _length(taken, len(turns))
    return [*carried, *(views.narrow(stack, 0, 0, length) for stack in stacks)]


def _trip_limit(node: Node) -> Dim | None:
    limit = node.sizes(0)
    # Exporters give a `while` the largest integer as its limit.
    return None if limit is None or bounds(limit[0])[0] > 2**31 - 2 else maximum(limit[0], 0)


def _length(taken: Tensor, most: int) -> Dim:
    try:
        return sizes_in(taken)[0]
    except NotSymbolic:
        return count_of(taken, most)


def _stacked(values: Sequence[Value], axis: int) -> Tensor:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if not tensors or any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise NoLowering("the shape of an output is decided at run time")
    return views.concat([views.unsqueeze(tensor, [axis]) for tensor in tensors], axis)


@lowers("Scan")
def scan(node: Node) -> list[Value]:
    if node.opset < 9:
        raise NoLowering("it is the batched Scan of opset 8")
    body: Body = node.get("body")
    count = node.get("num_scan_inputs")
    state: list[Value] = list(node.tensors[:-count])
    inputs = [
        views.move_axis(tensor, axis, 0)
        for tensor, axis in zip(node.tensors[-count:], node.get("scan_input_axes", (0,) * count), strict=True)
    ]
    length = inputs[0].shape[0]
    if not isinstance(length, int) or length > _MOST_TURNS:
        raise NoLowering(f"its length is not a fixed number of at most {_MOST_TURNS}")
    backward = node.get("scan_input_directions", (0,) * count)
    turns = []
    for turn in range(length):
        slices = (
            views.select(t, 0, length - 1 - turn if back else turn)
            for t, back in zip(inputs, backward, strict=True)
        )
        results = body([*state, *slices])
        state = results[: len(state)]
        turns.append(results[len(state) :])
    zeros = (0,) * (len(node.wanted) - len(state))
    layouts = zip(node.get("scan_output_axes", zeros), node.get("scan_output_directions", zeros), strict=True)
    stacks = (
        _stacked([turn[output] for turn in (turns[::-1] if back else turns)], axis)
        for output, (axis, back) in enumerate(layouts)
    )
    return [*state, *stacks]
