"""What the precision editor shows and saves. It never writes to the model itself."""

import hashlib
import threading
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from camshaft.analysis.profiling.report import Report
from camshaft.core.errors import FileError, OptionError
from camshaft.core.files import PathLike, as_path
from camshaft.graph.cleaning import clean
from camshaft.graph.editing import fed_values, operands, sources
from camshaft.graph.inference import infer, skeleton
from camshaft.graph.loading import load_model
from camshaft.precision.constraints import file_beside, read_constraints, write_constraints
from camshaft.precision.conversion import widen_halves
from camshaft.precision.layers import find_layers, is_quantised
from camshaft.precision.overrides import match_overrides, names_matching

_FLOATS = ("fp32", "fp16", "bf16")
_BYTES = ("int8", "fp8")
_LONGEST_ATTRIBUTE = 80


class ConflictError(FileError):
    """The file has changed since the page read it."""


class Editor:
    """Shows the model as a build sees it: cleaned, so that every node shown can take a precision."""

    def __init__(self, path: PathLike, profile: Report | None = None) -> None:
        model = clean(load_model(path))
        self.file = file_beside(path)
        self._name = as_path(path, "a model").name
        self._names = dict.fromkeys(str(node.name) for node in model.graph)
        self._choices = _choices(model)
        self._graph = _describe(model, self._choices)
        self._times = None if profile is None else _times(profile, self._names)
        self._lock = threading.Lock()

    def state(self) -> dict[str, Any]:
        """As JSON values, with the file as it is now."""
        with self._lock:
            revision = self._revision()
            written = read_constraints(self.file) if self.file.exists() else {}
        stale = [pattern for pattern in written if not names_matching(pattern, self._names)]
        current = {pattern: written[pattern] for pattern in written if pattern not in stale}
        precisions = match_overrides(current, self._names, ())
        return self._graph | {
            "name": self._name,
            "file": self.file.name,
            "revision": revision,
            "precisions": {n: kind for n, kind in precisions.items() if kind in self._choices.get(n, ())},
            "stale": stale,
            "times": self._times,
        }

    def save(self, precisions: Mapping[str, str], revision: str) -> str:
        """Replace the file if it is still at `revision`, and return its new one."""
        for name, precision in precisions.items():
            if precision not in self._choices.get(name, ()):
                raise OptionError(
                    f"The model has no layer {name!r} that can be {precision}.", "Reload the page."
                )
            if name != name.strip():
                raise OptionError(
                    f"A precision cannot be saved for {name!r}, whose name has space around it.",
                    "Rename the node in the model.",
                )
        if set(_BYTES) <= set(precisions.values()):
            raise OptionError("One engine cannot mix int8 and fp8 layers.", "Use one of them throughout.")
        with self._lock:
            if revision != self._revision():
                raise ConflictError(
                    f"{self.file.name} was changed by something else.",
                    "Reload the page to see it, and set these precisions again.",
                )
            write_constraints(
                self.file, {name: precisions[name] for name in self._names if name in precisions}
            )
            return self._revision()

    def _revision(self) -> str:
        try:
            return hashlib.sha256(self.file.read_bytes()).hexdigest()
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise FileError(
                f"Cannot read {self.file}: {error.strerror}.", "Check its permissions."
            ) from error


def _choices(model: ir.Model) -> dict[str, tuple[str, ...]]:
    """The precisions that each node can be given."""
    widen_halves(widened := model.clone())
    products = () if is_quantised(model) else find_layers(widened)

    def has_floats(node: ir.Node) -> bool:
        return any(v.dtype is None or v.dtype.is_floating_point() for v in (*operands(node), *node.outputs))

    return {
        str(node.name): _FLOATS + (_BYTES if node.name in products else ())
        for node in model.graph
        if has_floats(node)
    }


def _describe(model: ir.Model, choices: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """Arithmetic on constants and shapes is left out: it runs in no kernel, and would bury the rest."""
    graph, fed = model.graph, fed_values(model)
    inferred = infer(skeleton(model, graph, graph.inputs, graph.initializers.values(), []))
    shown = [node for node in graph if not fed.isdisjoint(node.outputs)]
    numbers = {value: number for number, node in enumerate(shown) for value in node.outputs}

    def operand(value: ir.Value) -> dict[str, Any]:
        shape = value.shape
        if shape is None and value.name in inferred:
            shape = ir.serde.deserialize_type_proto_for_shape(inferred[value.name])
        return {
            "dtype": "" if value.dtype is None else value.dtype.numpy().name,
            "shape": None if shape is None else [_extent(extent) for extent in shape],
        }

    nodes = [
        {
            "name": node.name,
            "op": node.op_type,
            "choices": choices.get(str(node.name), ()),
            "sources": sorted({numbers[value] for value in sources(node) if value in numbers}),
            "engine_inputs": [value.name for value in sources(node) if value in graph.inputs],
            "engine_outputs": [value.name for value in node.outputs if value.is_graph_output()],
            "inputs": [operand(value) for value in operands(node) if value.const_value is None],
            "weights": [operand(value) for value in operands(node) if value.const_value is not None],
            "outputs": [operand(value) for value in node.outputs],
            "attributes": {name: _attribute(attribute) for name, attribute in node.attributes.items()},
        }
        for node in shown
    ]
    return {"nodes": nodes, "hidden": len(graph) - len(shown)}


def _extent(extent: int | ir.SymbolicDim) -> int | str:
    if isinstance(extent, int):
        return extent
    return "?" if extent.value is None or extent.value.startswith("unk__") else extent.value


def _attribute(attribute: ir.Attr) -> str:
    if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR):
        return attribute.type.name.lower()
    value = attribute.value
    return (", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))[
        :_LONGEST_ATTRIBUTE
    ]


def _times(profile: Report, names: Mapping[str, None]) -> dict[str, float]:
    """Each kernel's microseconds, under the node that it is known by."""
    times: dict[str, float] = {}
    for kernel in profile.kernels:
        if kernel.timing and kernel.layer in names:
            times[kernel.layer] = times.get(kernel.layer, 0) + kernel.timing.microseconds
    if not times:
        raise OptionError(
            f"The profile of {profile.name} has no times for this model's nodes.",
            "Give a measured profile of an engine that was built from this model.",
        )
    return times
