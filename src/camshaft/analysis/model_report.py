"""What an ONNX model holds, and everything that cannot run on a GPU. Needs no GPU."""

import dataclasses
from collections import Counter
from typing import Any

from camshaft.analysis.engine_report import describe_tensors
from camshaft.builder.profiles import ShapeChoice, make_profiles
from camshaft.compiler.pipeline import find_blockers
from camshaft.core.errors import OptionError
from camshaft.core.files import PathLike
from camshaft.graph.cleaning import clean
from camshaft.graph.loading import load_model
from camshaft.graph.signature import inputs_of, outputs_of


def describe_model(path: PathLike, shapes: ShapeChoice | None) -> dict[str, Any]:
    """`blockers` is None, and `not_examined` says why, if the model needs shapes and none were given."""
    model = load_model(path)
    inputs = inputs_of(model)
    operators = Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.all_nodes())
    report: dict[str, Any] = {
        "kind": "model",
        "opsets": {domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        "producer": f"{model.producer_name or ''} {model.producer_version or ''}".strip() or None,
        "inputs": describe_tensors(inputs),
        "outputs": describe_tensors(outputs_of(model)),
        "operators": dict(operators.most_common()),
    }
    try:
        (profile,) = make_profiles(inputs, shapes)
    except OptionError as error:
        if shapes:
            raise
        return report | {"blockers": None, "not_examined": str(error)}
    blockers = [dataclasses.asdict(blocker) for blocker in find_blockers(clean(model), profile)]
    return report | {"blockers": blockers, "not_examined": None}
