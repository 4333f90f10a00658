"""Small ONNX graphs, written as expressions and held as plain data, so that naming one needs no ONNX."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from camshaft.core.dtypes import DType

if TYPE_CHECKING:
    import onnx

Operand = str | float | Sequence[int]
"""A value's name. A float becomes an FP32 constant, and integers an INT64 one."""
_OPSET = 18


class Graph:
    """`graph.Add(x, 1.0)` writes an Add node and returns its result, and so for every operator."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.inputs: dict[str, tuple[DType, tuple[int | str, ...]]] = {}
        self._constants: dict[str, float | Sequence[int]] = {}
        self._nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self._outputs: list[str] = []

    @property
    def name(self) -> str:
        """Equal names compute the same, so an engine's kernels are never put to another graph's use."""
        content = repr((self.inputs, self._constants, self._nodes, self._outputs))
        return f"{self.title} {hashlib.sha256(content.encode()).hexdigest()[:12]}"

    def input(self, name: str, dtype: DType, *axes: int | str) -> str:
        self.inputs[name] = dtype, axes
        return name

    def output(self, **values: str) -> None:
        self._nodes += [("Identity", [value], [name], {}) for name, value in values.items()]
        self._outputs += values

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self._node, op)

    def _node(self, op: str, *operands: Operand, results: int = 1, **attributes: Any) -> str | list[str]:
        names = [f"{op}{len(self._nodes)}_{number}" for number in range(results)]
        self._nodes.append((op, list(map(self._named, operands)), names, attributes))
        return names if results > 1 else names[0]

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants[name := f"constant{len(self._constants)}"] = operand
        return name

    def model(self) -> onnx.ModelProto:
        from onnx import helper, numpy_helper, shape_inference

        def spelt(value: Any) -> Any:
            return helper.np_dtype_to_tensor_dtype(value.numpy) if isinstance(value, DType) else value

        graph = helper.make_graph(
            [
                helper.make_node(op, inputs, outputs, **{key: spelt(value) for key, value in options.items()})
                for op, inputs, outputs, options in self._nodes
            ],
            self.title,
            [helper.make_tensor_value_info(name, spelt(t), axes) for name, (t, axes) in self.inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in self._outputs],
            [
                numpy_helper.from_array(np.array(v, np.float32 if isinstance(v, float) else np.int64), name)
                for name, v in self._constants.items()
            ],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
        return shape_inference.infer_shapes(model, strict_mode=True)
