"""What `camshaft profile` prints."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from camshaft.analysis.profiling.matching import Match, Side
from camshaft.analysis.profiling.report import Kernel, Report
from camshaft.cli.printing import format_shapes, print_table
from camshaft.core.shapes import format_shape
from camshaft.runtime.units import format_bytes

T = TypeVar("T")

_LONGEST_NAME = 48
_NONE = "-"


def print_profile(report: Report, top: int) -> None:
    print_table(_facts(report).items())
    numbered, title = list(enumerate(report.kernels)), "Kernels, in the order that they run"
    if report.summary.kernel_ms is not None:
        numbered.sort(key=lambda pair: -pair[1].timing.microseconds if pair[1].timing else float("-inf"))
        title = "Kernels, the slowest first"
    _print_rows(title, [_kernel_row(*pair) for pair in numbered], top)
    _print_notes(report.notes)


def print_comparison(baseline: Report, report: Report, matches: Sequence[Match], top: int) -> None:
    before, after = _facts(baseline), _facts(report)
    facts = [(key, before.get(key, _NONE), after.get(key, _NONE)) for key in after | before]
    print_table([("", "Baseline", "This profile"), *facts])
    rows = [
        {
            "Layer": _shortened(match.layer),
            "Baseline": _side(match.baseline),
            "This profile": _side(match.current),
            "Change (us)": _optional("{:+,.1f}".format, match.change),
        }
        for match in sorted(matches, key=lambda match: -abs(match.change or 0))
    ]
    _print_rows("Layers, the most changed first", rows, top)
    _print_notes([*(f"Baseline: {note}" for note in baseline.notes), *report.notes])


def _facts(report: Report) -> dict[str, str]:
    summary, fates = report.summary, Counter(node.fate for node in report.nodes)
    in_all = "" if summary.kernel_ms is None else f", {summary.kernel_ms:.3f} ms in all"
    facts = {
        "Engine": f"{report.name} ({report.precision})",
        "Device": report.device,
        "Shapes": format_shapes(report.shapes),
        "Latency": _optional("{:.3f} ms".format, summary.latency_ms),
        "Throughput": _optional("{:,.1f} images/s".format, summary.images_per_second),
        "Kernels": f"{len(report.kernels)}{in_all}",
        "Nodes": f"{fates['kernel']} in kernels, {fates['host']} on the host, {fates['folded']} folded away",
        "Weights": format_bytes(summary.weight_bytes),
        "Arena": _optional(format_bytes, summary.arena_bytes),
    }
    if used := summary.utilisation:
        facts["GPU busy"] = _optional("{:.0%} of a call, copies included".format, used.busy)
        facts["Of its peaks"] = f"{used.arithmetic:.0%} arithmetic, {used.bandwidth:.0%} bandwidth"
    return {key: value for key, value in facts.items() if value != _NONE}


def _kernel_row(number: int, kernel: Kernel) -> dict[str, str]:
    timing, others = kernel.timing, len(kernel.nodes) - 1
    return {
        "#": str(number),
        "Layer": _shortened(kernel.layer) + (f" +{others}" if others > 0 else ""),
        "Type": kernel.kind,
        "Precision": kernel.precision or _NONE,
        "Output": format_shape(kernel.outputs[0].shape) if kernel.outputs else _NONE,
        "Memory": format_bytes(kernel.nbytes),
        "Time (us)": f"{timing.microseconds:,.1f}" if timing else _NONE,
        "Share": f"{timing.share:.1%}" if timing else _NONE,
        "TFLOP/s": _rate(timing.operations_per_second, 1e12, timing.of_peak_operations) if timing else _NONE,
        "GB/s": _rate(timing.bytes_per_second, 1e9, timing.of_peak_bytes) if timing else _NONE,
    }


def _print_rows(title: str, rows: list[dict[str, str]], top: int) -> None:
    if not rows:
        return
    shown = rows[: top or None]
    columns = [key for key in shown[0] if any(row[key] != _NONE for row in shown)]
    print_table([columns, *([row[key] for key in columns] for row in shown)], title)
    if len(shown) < len(rows):
        print(f"  and {len(rows) - len(shown)} more, which --top 0 lists")


def _print_notes(notes: Sequence[str]) -> None:
    if notes:
        print_table(([note] for note in notes), "Notes")


def _side(side: Side) -> str:
    if not side.kernels:
        return _NONE
    return ("" if side.microseconds is None else f"{side.microseconds:,.1f} us ") + "+".join(side.precisions)


def _rate(per_second: float | None, unit: float, of_peak: float | None) -> str:
    if per_second is None:
        return _NONE
    rate = per_second / unit
    return f"{rate:,.{0 if rate >= 10 else 2}f}" + ("" if of_peak is None else f" ({of_peak:.0%})")


def _optional(spell: Callable[[T], str], value: T | None) -> str:
    return _NONE if value is None else spell(value)


def _shortened(name: str) -> str:
    """Exporters' names differ most at their ends."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
