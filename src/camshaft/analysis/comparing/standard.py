"""What an engine is compared with: a model in ONNX Runtime, or another engine."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

import onnx_ir as ir

from camshaft.analysis.comparing.capture import capture, open_runner
from camshaft.analysis.comparing.replay import Replay
from camshaft.builder.check.cases import Case
from camshaft.builder.check.reference import Reference, Refusal
from camshaft.builder.check.tolerances import tolerance_of_graph
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, ModelError, UnsupportedError
from camshaft.engine.contents import Contents, TensorInfo
from camshaft.graph.cleaning import flattened
from camshaft.graph.packing import unpack
from camshaft.graph.signature import inputs_of, outputs_of
from camshaft.precision.for_cpu import widen_bf16
from camshaft.runtime.binding import bind


class Standard:
    def __init__(self, reference: ir.Model | Contents, engine: Contents, device: str) -> None:
        """Another engine runs on `device`. Tensors that it does not store come from its graph, on the CPU."""
        self._other = reference if isinstance(reference, Contents) else None
        if isinstance(reference, Contents):
            self.model = unpack(reference.portable, reference.portable_weights)
        else:
            self.model = flattened(reference)
        _require_same_signature(engine, self.model)
        self.replay = Replay(self.model)
        self.values = self.replay.values
        widen_bf16(runnable := self.model.clone())
        try:
            self._reference = Reference(runnable)
        except Refusal as refusal:
            raise UnsupportedError(
                f"ONNX Runtime cannot load the reference: {refusal}.",
                "Export it with standard operators and FP32 tensors.",
            ) from refusal
        self.lineages = self._reference.lineages
        self._runner = None if self._other is None else open_runner(self._other, device)

    @property
    def is_model(self) -> bool:
        return self._other is None

    def close(self) -> None:
        if self._runner is not None:
            self._runner.close()

    def run(self, case: Case) -> tuple[dict[str, Array], dict[str, Array]]:
        """Its outputs with all that judging them needs, and the tensors that it stored."""
        with _rejection_explained(case):
            expected = self._reference.run(case.inputs)
        if self._other is None or self._runner is None:
            return expected, {}
        try:
            profile, sizes = bind(self._other, case.inputs)
        except InputError as error:
            raise InputError(
                f"The inputs do not suit the second engine. {error.cause}",
                "Give --shapes or --inputs that both engines take.",
            ) from error
        run = capture(self._other, self._runner, Case(case.inputs, profile, sizes, case.origin))
        return expected | run.outputs, run.stored

    def tensors(self, names: Collection[str], case: Case, stored: Mapping[str, Array]) -> dict[str, Array]:
        with _rejection_explained(case):
            return self.replay.completed(sorted(names), {**case.inputs, **stored})


def output_tolerance(engine: Contents) -> float:
    """That of the build's check."""
    model = unpack(engine.portable, engine.portable_weights)
    usual = tolerance_of_graph(model, engine.precision, engine.accuracy.distance_from_fp32 or 0.0)
    return max((check.tolerance for check in engine.provenance.checks), default=usual)


@contextlib.contextmanager
def _rejection_explained(case: Case) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise InputError(
            f"The reference rejects the {case.origin} inputs {case}: {refusal}.",
            "Give inputs that it runs on, with --inputs.",
        ) from refusal


def _require_same_signature(engine: Contents, model: ir.Model) -> None:
    """The reference may have further outputs."""
    remedy = "Compare the engine with the model that it was built from, or with another engine of that model."
    ours, theirs = _spelt(engine.inputs), _spelt(inputs_of(model))
    if ours != theirs:
        raise ModelError(
            f"The engine takes {_listed(ours)}, but the reference takes {_listed(theirs)}.", remedy
        )
    ours, theirs = _spelt(engine.outputs), _spelt(outputs_of(model))
    if not ours <= theirs:
        raise ModelError(
            f"The engine gives {_listed(ours)}, but the reference gives {_listed(theirs)}.", remedy
        )


def _spelt(tensors: Collection[TensorInfo]) -> set[str]:
    return {f"{info.name!r} ({info.dtype})" for info in tensors}


def _listed(tensors: set[str]) -> str:
    return ", ".join(sorted(tensors)) or "nothing"
