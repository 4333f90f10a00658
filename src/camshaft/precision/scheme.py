"""A choice of precision for every node, and the graph that spells it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from camshaft.precision.calibration.ranges import Ranges
from camshaft.precision.conversion import convert, widen_halves
from camshaft.precision.layers import find_layers
from camshaft.precision.modes import FP32, Precision
from camshaft.precision.ports import ports_of
from camshaft.precision.quantisation import quantise
from camshaft.precision.selection import select_nodes


@dataclass(frozen=True)
class Portable:
    model: ir.Model
    reasons: dict[str, str]
    """Why each node that has more bits than were asked for has them."""


@dataclass(frozen=True)
class Scheme:
    model: ir.Model
    """Cleaned. It is never changed."""
    floats: ir.DataType
    """The type of whatever is not pinned, wherever that is safe."""
    pins: Mapping[str, ir.DataType] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)
    eight_bit: frozenset[str] = frozenset()
    """The layers that have `precision`."""
    precision: Precision = FP32
    insisted: frozenset[str] = frozenset()
    """Those of them that the user named."""
    ranges: Ranges = field(default_factory=Ranges)
    for_cpu: bool = False

    def lifted(self, names: Collection[str], reason: str) -> Scheme:
        """With these nodes one step higher: out of 8 bits, or else in FP32."""
        widened = dict.fromkeys((name for name in names if name not in self.eight_bit), ir.DataType.FLOAT)
        return dataclasses.replace(
            self,
            pins={**self.pins, **widened},
            reasons={**self.reasons, **dict.fromkeys(names, reason)},
            eight_bit=self.eight_bit.difference(names),
        )

    def in_fp32(self) -> Scheme:
        return Scheme(self.model, ir.DataType.FLOAT)

    def only_rounding(self, layers: Collection[str]) -> Scheme:
        """With these layers in 8 bits and all else in FP32, to see what they alone cost."""
        return dataclasses.replace(self, floats=ir.DataType.FLOAT, pins={}, eight_bit=frozenset(layers))

    def realise(self) -> Portable:
        model = self.model.clone()
        if self.pins or self.floats != ir.DataType.FLOAT16:  # Else a model's own half types already suit.
            widen_halves(model)
        if self.eight_bit:
            layers = [layer for name, layer in find_layers(model).items() if name in self.eight_bit]
            quantise(model, layers, self.ranges, self.precision, kept_wide=self.pins, for_cpu=self.for_cpu)
        choices: dict[ir.Node, ir.DataType] = {}
        reasons: dict[str, str] = {}
        if self.floats != ir.DataType.FLOAT:
            nodes, reasons = select_nodes(model, self.floats, self.pins)
            choices = dict.fromkeys(nodes, self.floats)
        for node in model.graph:
            dtype = self.pins.get(str(node.name), ir.DataType.FLOAT)
            if dtype != ir.DataType.FLOAT and ports_of(node, model, dtype):
                choices[node] = dtype
        if choices:
            convert(model, choices)
        return Portable(model, {**reasons, **self.reasons})
