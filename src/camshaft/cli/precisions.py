"""The part of `camshaft inspect` that tells each layer's precision, and what it cost."""

from collections import Counter
from typing import Any

from camshaft.cli.printing import print_table
from camshaft.core.phrases import first_few

_PRODUCTS = ("Conv", "Gemm", "MatMul", "Einsum")
_NAMES_SHOWN = 3


def accuracy_facts(report: dict[str, Any]) -> dict[str, Any]:
    counts = Counter(layer["precision"] for layer in report["layers"])
    calibration, distance = report["accuracy"]["calibration"], report["accuracy"]["distance_from_fp32"]
    return {
        "Layers": ", ".join(f"{count} {precision}" for precision, count in counts.most_common()),
        "In 8 bits": report["quantized_share"] and f"{report['quantized_share']:.1%} of the multiply-adds",
        "Calibration": calibration and _calibration(calibration),
        "From FP32": distance is not None and f"relative error {distance:.2g} on calibration samples",
    }


def print_precisions(report: dict[str, Any], every_layer: bool) -> None:
    """Without `every_layer`, only the products whose precision is not the engine's."""
    usual = "fp32" if report["precision"] == "tf32" else report["precision"]
    rows = [
        (layer["name"], layer["op"], layer["precision"], layer["reason"] or "")
        for layer in report["layers"]
        if every_layer or (layer["op"].endswith(_PRODUCTS) and layer["precision"] != usual)
    ]
    if rows:
        print_table(rows, "Layers" if every_layer else "Products in another precision (--layers lists all)")
    if budget := report["accuracy"]["budget"]:
        steps = [
            (f"{step['drop']:.2f} points", f"{step['latency_ms']:.3f} ms", _lifted(step["lifted"]))
            for step in budget["steps"]
        ]
        title = (
            f"Budget of {budget['max_drop']:g} points, by {budget['measure']}; timed on {budget['device']}"
        )
        print_table(steps, f"{title}; the last step is this engine")


def _calibration(calibration: dict[str, Any]) -> str:
    if calibration["source"] == "noise":
        return "NONE: this engine is for measuring speed only, and its results are wrong"
    if calibration["method"] is None:
        return "from a cache that camshaft did not write"
    return f"{calibration['method']}, on {calibration['samples']} samples"


def _lifted(names: list[str]) -> str:
    return f"lifted: {first_few(names, _NAMES_SHOWN) or 'nothing'}"
