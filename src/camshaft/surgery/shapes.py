"""The types and shapes of a model's inner tensors, without running it."""

import contextlib
import functools

import onnx
import onnx_ir as ir

from camshaft.compiler.lowering.model import lower_model
from camshaft.core.errors import Error, ModelError
from camshaft.core.index import Dim, Symbol
from camshaft.engine.profile import Profile
from camshaft.graph.cleaning import flattened
from camshaft.graph.inference import holds_maps, skeleton
from camshaft.surgery.files import with_standard_operators

Axes = list[int | str | None]

_LARGEST_BATCH = 1 << 16


class Shapes:
    """ONNX's inference, helped by the compiler's, which can follow any arithmetic on sizes."""

    def __init__(self, model: ir.Model) -> None:
        self._model = with_standard_operators(model)
        graph = self._model.graph
        self._axis_names = {
            str(n) for v in graph.inputs for n in v.shape or () if not isinstance(n, int) and n.value
        }
        proto = skeleton(self._model, graph, graph.inputs, graph.initializers.values(), [])
        try:
            inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        except onnx.shape_inference.InferenceError:
            inferred = proto.graph
        self._types = {info.name: info.type for info in (*inferred.input, *inferred.value_info)}

    def declare(self, value: ir.Value) -> None:
        """Give the value what an input or an output must state."""
        kind = self._types.get(str(value.name))
        if value.type is None and kind is not None and not holds_maps(kind):
            value.type = ir.serde.deserialize_type_proto_for_type(kind)
        if value.type is None:
            raise ModelError(
                f"The type of {value.name!r} is unknown: it follows an operator that ONNX does not define.",
                "Choose another tensor, or declare this one's type in the model's value_info.",
            )
        if value.shape is None and (axes := self.of(str(value.name))) is not None:
            value.shape = ir.Shape(axes)

    def of(self, name: str, *, assuming_a_batch: bool = True) -> Axes | None:
        """The compiler needs a range for a dynamic batch, so without one it helps only static models."""
        kind = self._types.get(name)
        axes: Axes | None = None
        if kind is not None and kind.tensor_type.HasField("shape"):
            axes = [self._axis(dim) for dim in kind.tensor_type.shape.dim]
        is_static = all(
            value.shape is not None and value.shape.is_static() for value in self._model.graph.inputs
        )
        if (axes is None or None in axes) and (is_static or assuming_a_batch):
            return self._lowered.get(name, axes)
        return axes

    def _axis(self, dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return int(dim.dim_value)
        return str(dim.dim_param) if dim.dim_param in self._axis_names else None

    @functools.cached_property
    def _lowered(self) -> dict[str, Axes]:
        """Empty if an axis other than the batch is dynamic."""
        shapes: dict[str, tuple[Dim, ...]] = {}
        labels: dict[Dim, str | None] = {}
        for value in self._model.graph.inputs:
            if value.shape is None or not all(isinstance(n, int) for n in value.shape[1:]):
                return {}
            shapes[str(value.name)] = tuple(_extent(n, value, labels) for n in value.shape)
        with contextlib.suppress(Error):
            profile = Profile(shapes, {str(symbol): 1 for symbol in labels})
            lowered = lower_model(flattened(self._model), profile).shapes
            return {
                name: [n if isinstance(n, int) else labels.get(n) for n in s] for name, s in lowered.items()
            }
        return {}


def _extent(axis: int | ir.SymbolicDim, owner: ir.Value, labels: dict[Dim, str | None]) -> Dim:
    if isinstance(axis, int):
        return axis
    symbol = Symbol(axis.value or f"{owner.name}'s batch", 1, _LARGEST_BATCH)
    labels[symbol] = axis.value
    return symbol
