"""RNN, GRU and LSTM, unrolled. Both directions advance together, as the batch of one matrix product.

Every step's product is the same kernel: it reads a stored state and adds nothing that depends on the time.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

from camshaft.compiler.ir.assumptions import require_equal
from camshaft.compiler.ir.compute import cast, clip, elementwise, equal, matmul, stored, where, widen
from camshaft.compiler.ir.primitives import Literal
from camshaft.compiler.ir.sources import full, iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, broadcast, concat, move_axis, narrow, select, unsqueeze, view
from camshaft.compiler.lowering.interpolation import per_element, steps_along
from camshaft.compiler.lowering.registry import LOWERINGS, Node, NoLowering, lowers
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim, bounds

_MOST_STEPS = 512
_STEPS_COPIED_TOGETHER = 8

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("Affine", "ScaledTanh", "HardSigmoid"), ("alpha", "beta")),
}

_Activation = tuple[str, dict[str, float]]


class _Layer:
    """A state is `[parts, directions, batch, hidden]`: the hidden state, then an LSTM's cell."""

    def __init__(self, node: Node) -> None:
        self.node, self.dtype = node, node[0].dtype
        self.sequence = self.time_major(node[0])
        self.length, batch, _ = self.sequence.shape
        self.steps = bounds(self.length)[1]
        self.directions, self.hidden = 1 + (node.get("direction") == "bidirectional"), node[2].shape[2]
        for weights in node[1], node[2]:
            require_equal(weights.shape[0], self.directions, "weights for each direction")
            require_equal(weights.shape[1], _GATES[node.op] * self.hidden, "weights for each gate")
        self.shape = (1 + (node.op == "LSTM"), self.directions, batch, self.hidden)
        self.activations = list(_activations(node, self.directions))

    def time_major(self, tensor: Tensor) -> Tensor:
        return move_axis(tensor, 1, 0) if self.node.get("layout") else tensor

    def time(self, step: Dim, direction: Dim) -> Dim:
        """When a step happens. It is also the step that happens at a time."""
        backward = 1 if self.node.get("direction") == "reverse" else direction
        return step + backward * (self.steps - 1 - 2 * step)

    def gate(self, gates: Tensor, number: int) -> Tensor:
        return widen(per_element(narrow(gates, -1, number * self.hidden, self.hidden), self.shape))

    def parameter(self, position: int, number: int) -> Tensor | int:
        """One gate's bias or peephole."""
        values = self.node.optional(position)
        return 0 if values is None else self.gate(unsqueeze(values, [1]), number)

    def recurrence(self, hidden: Tensor, first_gate: int, gates: int) -> Tensor:
        weights = narrow(self.node[2], 1, first_gate * self.hidden, gates * self.hidden)
        if hidden.op == Literal(0):
            return full((*hidden.shape[:2], weights.shape[1]), 0, self.dtype)
        return matmul(hidden, weights, 1, 1, self.node.allow_tf32)

    def activate(self, number: int, x: Tensor, clipped: bool = True) -> Tensor:
        if clipped and (limit := self.node.get("clip")) is not None:
            x = clip(x, -limit, limit)
        first, *others = self.activations[number :: len(_DEFAULT_ACTIVATIONS[self.node.op])]
        if not others or others == [first]:
            return _apply(self.node, first, x)
        is_first = equal(steps_along(self.shape, 1, DType.INT32), 0)
        return where(is_first, _apply(self.node, first, x), _apply(self.node, others[0], x))

    def initial_state(self) -> Tensor:
        given = (self.node.optional(5 + part) for part in range(1 + (self.node.op == "LSTM")))
        parts = (full((), 0, self.dtype) if state is None else self.time_major(state) for state in given)
        parts_at_size = [broadcast(part, (1, *self.shape[1:])) for part in parts]
        if all(part.op == Literal(0) for part in parts_at_size):
            return full(self.shape, 0, self.dtype)
        return concat(parts_at_size, 0)

    def run(self, advance: "_Cell") -> list[Tensor]:
        """The hidden state at each time, then each part of the last state."""
        node, lengths = self.node, self.node.optional(4)
        projected = matmul(self.sequence, node[1], 0, 1, node.allow_tf32)
        state, history = self.initial_state(), []
        ends: Tensor | Dim = self.length if lengths is None else along(lengths, 0, 2)
        for step in range(self.steps):
            new = cast(advance(self, self._at_step(projected, step), state), self.dtype)
            if not isinstance(ends, int):
                now = iota(
                    self.shape, functools.partial(lambda s, at: self.time(s, at[1]), step), DType.INT32
                )
                new = where(now < ends, new, state)
            state = stored(new)
            history.append(narrow(state, 0, 0, 1))
        outputs = self._in_time_order(history)
        if lengths is not None:
            outputs = where(steps_along(outputs.shape, 0, DType.INT32) < ends, outputs, 0)
            state = where(along(lengths, 0, 2) > 0, state, 0)
        finals = (self.time_major(select(state, 0, part)) for part in range(1 + (node.op == "LSTM")))
        return [move_axis(outputs, 2, 0) if node.get("layout") else outputs, *finals]

    def _at_step(self, projected: Tensor, step: int) -> Tensor:
        shape = (*self.shape[1:3], projected.shape[-1])
        return view(projected, shape, lambda at: (self.time(step, at[0]), at[1], at[0], at[2]), fill=0)

    def _in_time_order(self, history: list[Tensor]) -> Tensor:
        starts = range(0, self.steps, _STEPS_COPIED_TOGETHER)
        whole = concat([concat(history[at : at + _STEPS_COPIED_TOGETHER], 0) for at in starts], 0)
        return view(whole, (self.length, *self.shape[1:]), lambda at: (self.time(at[0], at[1]), *at[1:]))


_Cell = Callable[[_Layer, Tensor, Tensor], Tensor]
"""The next state, from the projected input and the state."""


def _activations(node: Node, directions: int) -> Iterator[_Activation]:
    """Each takes the parameters that it has from the front of their lists."""
    count = len(_DEFAULT_ACTIVATIONS[node.op]) * directions
    names = (node.get("activations") or _DEFAULT_ACTIVATIONS[node.op] * directions)[:count]
    require_equal(len(names), count, "activations for each direction")
    waiting = {name: list(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    for given in names:
        name = next((name for name in _PARAMETERS if name.lower() == given.lower()), None)
        if name is None:
            raise NoLowering(f"its activation is {given!r}")
        yield (
            name,
            {parameter: waiting[parameter].pop(0) for parameter in _PARAMETERS[name] if waiting[parameter]},
        )


def _apply(node: Node, activation: _Activation, x: Tensor) -> Tensor:
    name, parameters = activation
    alpha, beta = parameters.get("alpha", 1), parameters.get("beta", 0 if name == "Affine" else 1)
    if name in ("Affine", "ScaledTanh"):  # These two are not operators.
        return x * alpha + beta if name == "Affine" else elementwise("tanh", x * beta) * alpha
    result = LOWERINGS["", name](dataclasses.replace(node, op=name, inputs=(x,), attributes=parameters))
    assert isinstance(result, Tensor)
    return result


def _sums(layer: _Layer, inputs: Tensor, recurrence: Tensor, number: int) -> Tensor:
    biases = layer.parameter(3, number) + layer.parameter(3, _GATES[layer.node.op] + number)
    return layer.gate(inputs, number) + layer.gate(recurrence, number) + biases


def _plain_cell(layer: _Layer, inputs: Tensor, state: Tensor) -> Tensor:
    return layer.activate(0, _sums(layer, inputs, layer.recurrence(select(state, 0, 0), 0, 1), 0))


def _gated_cell(layer: _Layer, inputs: Tensor, state: Tensor) -> Tensor:
    resets_last = layer.node.get("linear_before_reset")
    recurrence = layer.recurrence(select(state, 0, 0), 0, 3 if resets_last else 2)
    update, reset = (layer.activate(0, _sums(layer, inputs, recurrence, number)) for number in range(2))
    if resets_last:
        remembered = reset * (layer.gate(recurrence, 2) + layer.parameter(3, 5))
    else:
        kept = select(cast(reset * widen(state), layer.dtype), 0, 0)
        remembered = layer.gate(layer.recurrence(kept, 2, 1), 0) + layer.parameter(3, 5)
    candidate = layer.activate(1, layer.gate(inputs, 2) + layer.parameter(3, 2) + remembered)
    return (1 - update) * candidate + update * widen(state)


def _memory_cell(layer: _Layer, inputs: Tensor, state: Tensor) -> Tensor:
    recurrence = layer.recurrence(select(state, 0, 0), 0, 4)

    def gate(number: int, cell: Tensor) -> Tensor:
        sums = _sums(layer, inputs, recurrence, number)
        return layer.activate(0, sums + cell * layer.parameter(7, number) if layer.node.optional(7) else sums)

    cell = layer.gate(select(state, 0, 1), 0)
    admit = gate(0, cell)
    forget = 1 - admit if layer.node.get("input_forget") else gate(2, cell)
    cell = forget * cell + admit * layer.activate(1, _sums(layer, inputs, recurrence, 3))
    hidden = gate(1, cell) * layer.activate(2, cell, clipped=False)
    return where(equal(steps_along(layer.shape, 0, DType.INT32), 0), hidden, cell)


@lowers("RNN", "GRU", "LSTM")
def recurrent(node: Node) -> list[Tensor]:
    layer = _Layer(node)
    if not 1 <= layer.steps <= _MOST_STEPS:
        raise NoLowering(f"it would unroll to {layer.steps} steps, and the most is {_MOST_STEPS}")
    return layer.run({"RNN": _plain_cell, "GRU": _gated_cell, "LSTM": _memory_cell}[node.op])
