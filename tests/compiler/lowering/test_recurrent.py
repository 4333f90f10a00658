"""RNN, GRU and LSTM against ONNX Runtime."""

import pytest

from camshaft.compiler.pipeline import find_blockers
from tests.compiler.depths import RUNNING_DEPTHS, Case, parse

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, direction="forward", extra="", times=(4, 4, 4), everything=False, dtype="float"):
    """With `everything`, it has lengths, initial states and peepholes."""
    count, rows, parts = 1 + (direction == "bidirectional"), GATES[op] * 5, 1 + (op == "LSTM")
    weights = {"w": (count, rows, 3), "r": (count, rows, 5), "b": (count, 2 * rows), "p": (count, 15)}
    states = ["h", "c"][:parts] if everything else []
    given = [
        f"{dtype}[T,N,3] x",
        *["int32[N] lengths"] * everything,
        *(f"{dtype}[{count},N,5] {s}" for s in states),
    ]
    operands = ["x, w, r, b", *["lengths"] * everything, *states, *["p"] * (everything and op == "LSTM")]
    results = ["y", "last", "cell"][: 1 + parts]
    declared = [f"{dtype}[T,{count},N,5] y", *(f"{dtype}[{count},N,5] {name}" for name in results[1:])]
    text = f"""g ({", ".join(given)}) => ({", ".join(declared)}) {{
        {", ".join(results)} =
            {op}<hidden_size=5, direction="{direction}"{extra}>({", ".join(operands)}) }}"""
    shapes = {"x": [(time, n, 3) for time, n in zip(times, (1, 2, 6), strict=True)]}
    shapes |= {state: [(count, n, 5) for n in (1, 2, 6)] for state in states}
    shapes |= {"lengths": [(1,), (2,), (6,)]} if everything else {}
    return Case(parse(text, **weights), shapes, tolerance=1e-5 if dtype == "float" else 4e-3)


MIXED = ', activations=["HardSigmoid","Softsign","Sigmoid","ScaledTanh"], '
MIXED += "activation_alpha=[0.3,1.5], activation_beta=[0.4,0.7]"
CASES = {
    "rnn": lambda: layer("RNN", "bidirectional", ', activations=["Relu","Tanh"]', everything=True),
    "gru": lambda: layer("GRU", "bidirectional", MIXED, everything=True),
    "gru_as_pytorch_exports_it": lambda: layer("GRU", "reverse", ", linear_before_reset=1", times=(1, 2, 3)),
    "lstm": lambda: layer("LSTM", "bidirectional", ", clip=0.8", everything=True),
    "lstm_of_any_length": lambda: layer("LSTM", "bidirectional", times=(1, 3, 9)),
    "lstm_half": lambda: layer("LSTM", extra=", input_forget=1", dtype="float16"),
}


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, depth):
    CASES[name]().check(depth)


def test_a_step_of_both_directions_is_two_launches():
    shorter, longer = (layer("LSTM", "bidirectional", times=(time,) * 3).plan() for time in (4, 7))
    assert len(longer.launches) - len(shorter.launches) == 2 * 3
    assert len(longer.programs) - len(shorter.programs) == 3


def test_a_very_long_sequence_is_not_unrolled():
    case = layer("GRU", times=(1, 10, 5000))
    (blocker,) = find_blockers(case.model, case.profile)
    assert "5000 steps" in blocker.reason
