"""Computes values of an engine's graph on the CPU, from the nearest ones that the engine itself stored."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from camshaft.builder.check.reference import Reference
from camshaft.core.dtypes import Array
from camshaft.graph.cutting import cut_out, main_values
from camshaft.graph.editing import all_values, op_of, operands
from camshaft.precision.conversion import widen_halves

_EXACT = frozenset(
    """Abs And ArgMax ArgMin Cast Ceil Clip Concat Equal Expand Flatten Floor Gather GatherElements Greater
    GreaterOrEqual Identity Less LessOrEqual Max MaxPool Min Neg Not Or ReduceMax ReduceMin Relu Reshape Round
    Sign Slice Split Squeeze Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
"""From equal operands, every runtime gets equal results."""


class Segment:
    """The nodes between some known values and some wanted ones. Raises `Refusal`."""

    def __init__(self, part: ir.Model) -> None:
        self.inputs = [str(value.name) for value in part.graph.inputs]
        self.dtypes = {value.dtype for value in all_values(part)}
        self.operators = {op_of(node) for node in part.graph}
        widen_halves(part)  # As in a kernel, half types are only a way to store FP32.
        self._reference = Reference(part)
        # A decision on the engine's very numbers has no close calls: ONNX says how even a tie goes.
        exact = _exact_nodes(part)
        self.lineages = {
            name: dataclasses.replace(lineage, decisions=(), direct=None)
            if all(node.name in exact for node in lineage.decisions)
            else lineage
            for name, lineage in self._reference.lineages.items()
        }

    def run(self, known: Mapping[str, Array]) -> dict[str, Array]:
        return self._reference.run({name: known[name] for name in self.inputs})


class Replay:
    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.values = main_values(model)

    def segment(self, wanted: Sequence[str], known: Mapping[str, Array]) -> Segment:
        """It computes `wanted` afresh, even those that are `known`."""
        cuts = {self.values[name] for name in known.keys() - set(wanted) if name in self.values}
        part = cut_out(self.model, [self.values[name] for name in wanted], cuts)
        for value in part.graph.inputs:
            array = known[str(value.name)]
            value.type = value.type or ir.TensorType(ir.DataType.from_numpy(array.dtype))
            value.shape = ir.Shape(array.shape)
        return Segment(part)

    def completed(self, wanted: Collection[str], known: Mapping[str, Array]) -> dict[str, Array]:
        """`wanted`, each as it is known or else as it follows from what is. Raises `Refusal`."""
        missing = [name for name in wanted if name not in known]
        computed = self.segment(missing, known).run(known) if missing else {}
        return {name: known[name] if name in known else computed[name] for name in wanted}


def _exact_nodes(part: ir.Model) -> set[str | None]:
    """The names of those that no rounding precedes."""
    exact: set[str | None] = set()
    for node in part.graph:
        makers = [(value, value.producer()) for value in operands(node)]
        follows_exact = all(maker is None or maker.name in exact or not _is_float(v) for v, maker in makers)
        narrows = (
            op_of(node) == "Cast"
            and _is_float(node.outputs[0])
            and node.outputs[0].dtype != ir.DataType.FLOAT
        )
        if follows_exact and op_of(node) in _EXACT and not narrows and node.attributes.get_int("sorted") != 0:
            exact.add(node.name)
    return exact


def _is_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()
