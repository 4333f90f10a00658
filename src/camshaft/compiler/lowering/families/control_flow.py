"""If, Loop and Scan. A plan has no branches, so they are decided or unrolled at build time."""

from collections.abc import Sequence

from camshaft.compiler.ir import views
from camshaft.compiler.ir.assumptions import ShapeMismatch, count_of, speculation
from camshaft.compiler.ir.compute import cast, where
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.sources import extents, full
from camshaft.compiler.ir.symbolic import NotSymbolic, simplified, sizes_in
from camshaft.compiler.ir.tensor import Known, Tensor
from camshaft.compiler.lowering.registry import Body, Node, NoLowering, Value, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds, maximum, minimum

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
    branches = (_run(branch, (), is_certain=False) for branch in (then, otherwise))
    return [_either(condition, *pair) for pair in zip(*branches, strict=True)]


def _run(body: Body, inputs: Sequence[Value], is_certain: bool) -> list[Value]:
    try:
        with speculation(needed=not is_certain):
            return body(inputs)
    except ShapeMismatch as mismatch:
        if is_certain:
            raise
        raise NoLowering(f"a part of it that may not run needs {mismatch}") from None


@lowers("Loop")
def loop(node: Node) -> list[Value]:
    """Every turn that may be taken is, and the results of the last that should have been are chosen."""
    limit = _trip_limit(node)
    wanted = again = _flag(node.optional(1) or full((), True, DType.BOOL))
    state = results = [value for value in node.inputs[2:] if value is not None]
    turns: list[list[Value]] = []
    taken = full((), 0, DType.INT32)
    while _decided(again) is not False and (limit is None or len(turns) < bounds(limit)[1]):
        if len(turns) == _MOST_TURNS or (limit is None and again.known is Known.FROM_DATA):
            raise NoLowering(f"it may take more than {_MOST_TURNS} turns")
        wanted = simplified(wanted & again)
        going = wanted if limit is None else wanted & (extents([limit], ()) > len(turns))
        is_certain = bool(_decided(going))
        arguments = [full((), len(turns), DType.INT64), full((), True, DType.BOOL), *state]
        condition, *outputs = _run(node.get("body"), arguments, is_certain)
        again, state, scanned = _flag(condition), outputs[: len(state)], outputs[len(state) :]
        results = (
            state if is_certain else [_either(going, *pair) for pair in zip(state, results, strict=True)]
        )
        turns.append(scanned)
        taken = simplified(taken + cast(going, DType.INT32))
    stacks = [_stacked([turn[n] for turn in turns], 0) for n in range(len(node.wanted) - len(results))]
    if stacks:
        length = (
            minimum(limit, len(turns))
            if limit is not None and _decided(wanted)
            else _length(taken, len(turns))
        )
        stacks = [views.narrow(stack, 0, 0, length) for stack in stacks]
    return [*results, *stacks]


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
