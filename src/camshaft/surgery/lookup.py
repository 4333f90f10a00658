"""Matches the names and shapes that a user types to a model's tensors."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from camshaft.core.errors import OptionError
from camshaft.core.phrases import first_few
from camshaft.core.shapes import format_shape
from camshaft.graph.cutting import main_values

Names = str | Iterable[str]


def find_tensors(model: ir.Model, names: Names) -> list[ir.Value]:
    """A node's name stands for its results, and a pattern for the results that it fits."""
    values = main_values(model)
    results = {name: [value] for name, value in values.items() if value.producer()}
    by_node = {str(node.name): [value for value in node.outputs if value.name] for node in model.graph}
    return _find(
        names, by_node | {name: [value] for name, value in values.items()}, results, "tensor or node"
    )


def find_among(values: Iterable[ir.Value], names: Names, kind: str) -> list[ir.Value]:
    known = {str(value.name): [value] for value in values}
    return _find(names, known, known, kind)


def require_fitting(value: ir.Value, shape: Sequence[int]) -> None:
    own = value.shape
    if own is not None and (
        len(own) != len(shape)
        or any(isinstance(n, int) and n != size for n, size in zip(own, shape, strict=True))
    ):
        raise OptionError(
            f"The shape {format_shape(shape)} does not suit {value.name!r}, which is {own}.",
            "Keep the sizes that the model fixes.",
        )


def _find(
    names: Names, exact: Mapping[str, list[ir.Value]], patterned: Mapping[str, list[ir.Value]], kind: str
) -> list[ir.Value]:
    found: list[ir.Value] = []
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise OptionError(f"A name cannot be {name!r}.", "Give a string, or a list of strings.")
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
        fitting = exact.get(name) or [
            v for key in patterned if pattern.fullmatch(key) for v in patterned[key]
        ]
        if not fitting:
            near = difflib.get_close_matches(name, exact, n=1)
            remedy = f"Did you mean {near[0]!r}?" if near else f"It has {first_few(map(repr, patterned))}."
            raise OptionError(f"The model has no {kind} named {name!r}.", remedy)
        found += fitting
    return list(dict.fromkeys(found))
