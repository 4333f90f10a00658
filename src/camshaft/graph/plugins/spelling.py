"""Reads one plugin node, and writes the nodes that replace it in the model's own opset."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.core.errors import ModelError, UnsupportedError
from camshaft.graph.editing import Names, operand

Operand = ir.Value | Array | float | Sequence[int]
"""Floats become FP32 constants, and integers INT64 ones."""

_OLDEST_OPSET = 11
_AXES_ARE_AN_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18}


class Plugin:
    """`plugin.Add(x, 1.0)` writes an Add node and returns its result, and so for every operator."""

    def __init__(self, node: ir.Node, opset: int, names: Names) -> None:
        if opset < _OLDEST_OPSET:
            raise UnsupportedError(
                f"Node {node.name!r} ({node.op_type}) is in a model of opset {opset}.",
                f"Export the model with opset {_OLDEST_OPSET} or later.",
            )
        self._node, self._opset, self._names = node, opset, names
        self.nodes: list[ir.Node] = []

    def invalid(self, fault: str) -> ModelError:
        return ModelError(
            f"Node {self._node.name!r} ({self._node.op_type}) {fault}.",
            "Export the model again, or mend the tool that added the node.",
        )

    def inputs(self, *names: str) -> list[ir.Value]:
        """The required inputs."""
        given = [operand(self._node, position) for position in range(len(names))]
        if None in given:
            raise self.invalid(f"lacks its input {names[given.index(None)]}")
        return [value for value in given if value is not None]

    def optional(self, position: int) -> ir.Value | None:
        return operand(self._node, position)

    def number(self, name: str, default: float | None = None) -> float:
        (value,) = self._numbers(name, 1, default)
        return float(value)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.number(name, default))

    def pair(self, name: str, default: int) -> list[int]:
        return [int(value) for value in self._numbers(name, 2, default)]

    def _numbers(self, name: str, count: int, default: float | None) -> Array:
        """Plugin attributes have no schema, so tools write a number as an int, a float or a list of one."""
        attribute = self._node.attributes.get(name)
        if attribute is None and default is None:
            raise self.invalid(f"lacks its attribute {name}")
        values = np.asarray(default if attribute is None else attribute.value).ravel()
        if values.dtype.kind not in "iuf" or values.size not in (1, count):
            raise self.invalid(f"needs {'a number' if count == 1 else 'two numbers'} as its attribute {name}")
        return np.broadcast_to(values, count)

    def __getattr__(self, op: str) -> Callable[..., ir.Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.write(op, *operands, **attributes)[0]

    def write(self, op: str, *operands: Operand, results: int = 1, **attributes: Any) -> Sequence[ir.Value]:
        if "axes" in attributes and self._opset >= _AXES_ARE_AN_INPUT_FROM[op]:
            operands = (*operands, attributes.pop("axes"))
        node = ir.node(op, [self._value(each) for each in operands], attributes, num_outputs=results)
        node.name = self._names.fresh(f"{self._node.name}/{op}_{len(self.nodes)}")
        for value in node.outputs:
            value.name = self._names.fresh(f"{node.name}_output")
        self.nodes.append(node)
        return node.outputs

    def _value(self, given: Operand) -> ir.Value:
        if isinstance(given, ir.Value):
            return given
        array = np.asarray(given, np.float32 if isinstance(given, float) else None)
        return self.Constant(value=ir.tensor(array))

    def cast(self, value: ir.Value, dtype: ir.DataType | None = None) -> ir.Value:
        """To FP32 unless a type is given, which suits a value whose type could not be inferred."""
        dtype = dtype or ir.DataType.FLOAT
        if value.dtype == dtype:
            return value
        result = self.Cast(value, to=int(dtype))
        result.dtype = dtype
        return result

    def sum(self, *terms: Operand) -> ir.Value:
        return functools.reduce(self.Add, terms[1:], self._value(terms[0]))

    def pick(self, value: ir.Value, position: int, axis: int = 0) -> ir.Value:
        """One element of `axis`, which is dropped."""
        return self.Gather(value, position, axis=axis)

    def extents(self, value: ir.Value, rank: int) -> list[ir.Value]:
        """Its sizes, as scalars."""
        shape = self.Shape(value)
        return [self.pick(shape, axis) for axis in range(rank)]

    def vector(self, *sizes: ir.Value | int) -> ir.Value:
        return self.Concat(
            *([n] if isinstance(n, int) else self.Unsqueeze(n, axes=[0]) for n in sizes), axis=0
        )

    def reshape(self, value: ir.Value, *sizes: ir.Value | int) -> ir.Value:
        return self.Reshape(value, self.vector(*sizes))

    def steps(self, count: ir.Value, trailing_axes: int = 0) -> ir.Value:
        """0 to `count - 1`, with axes of one after it."""
        steps = self.Range(0, count, 1)
        return self.Unsqueeze(steps, axes=[*range(1, 1 + trailing_axes)]) if trailing_axes else steps
