"""The report of `camshaft profile`."""

import dataclasses
from collections.abc import Mapping

from camshaft.analysis.profiling.accounting import account_for_nodes, leading_node
from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.findings import HOST, Findings
from camshaft.analysis.profiling.plans import plan_findings
from camshaft.analysis.profiling.report import FORMAT_VERSION, Kernel, Report, Summary, Timing, Utilisation
from camshaft.analysis.timing import Budget
from camshaft.core.dtypes import Array
from camshaft.core.errors import OptionError
from camshaft.engine.contents import Contents
from camshaft.runtime.binding import Shapes, bind, host_array
from camshaft.runtime.context import Context
from camshaft.runtime.devices import CPU, find_gpu
from camshaft.runtime.installation import needs_builder

_WORRYING_GAP = 0.1


def profile_run(
    name: str, contents: Contents, context: Context, inputs: Mapping[str, Array], budget: Budget
) -> Report:
    """Measured on the context's device."""
    inputs = {key: host_array(key, array) for key, array in inputs.items()}
    if gpu := find_gpu(context.device):
        with needs_builder("Profiling on a GPU"):
            from camshaft.analysis.profiling.gpu import gpu_findings

        findings = gpu_findings(contents, context, gpu, inputs, budget)
    elif context.device == CPU:
        from camshaft.analysis.profiling.cpu import cpu_findings

        findings = cpu_findings(contents, context, inputs, budget)
    else:
        raise OptionError(
            "The emulator's times say nothing about a GPU's.",
            "Profile on cuda or cpu, or list the kernels without times with --target.",
        )
    return make_report(name, contents, {key: array.shape for key, array in inputs.items()}, findings)


def profile_plan(name: str, contents: Contents, target: str, inputs: Mapping[str, Array]) -> Report:
    """The kernels for a GPU that need not be present, without times."""
    profile, sizes = bind(contents, inputs)
    plans = {plan.target: plan for plan in contents.plans if plan.profile == profile}
    if target not in plans:
        others = f", or use --target {' or '.join(plans)}" if plans else ""
        raise OptionError(
            f"The engine has no GPU code for {target}.", f"Build it again with `--target {target}`{others}."
        )
    findings = dataclasses.replace(
        plan_findings(contents, plans[target], sizes, {}),
        notes=(f"Nothing was run, so there are no times. To measure them, profile on an {target} GPU.",),
    )
    return make_report(name, contents, {key: array.shape for key, array in inputs.items()}, findings)


def make_report(name: str, contents: Contents, shapes: Shapes, findings: Findings) -> Report:
    shapes = {info.name: tuple(shapes[info.name]) for info in contents.inputs}
    batch = next((shape[0] for shape in shapes.values() if shape), 1)
    nodes = account_for_nodes(contents, findings.kernels)
    operators = {node.name: node.op for node in nodes}
    total = sum(filter(None, findings.microseconds))
    kernels = tuple(
        dataclasses.replace(
            kernel,
            nodes=tuple(name for name in kernel.nodes if name in operators),
            layer=leading_node(kernel, operators),
            timing=None if time is None else _timing(kernel, time, total, findings.ceilings),
        )
        for kernel, time in zip(findings.kernels, findings.microseconds, strict=True)
    )
    summary = Summary(
        latency_ms=findings.latency_ms,
        end_to_end_ms=findings.end_to_end_ms,
        images_per_second=_ratio(batch * 1e3, findings.latency_ms),
        kernel_ms=None if findings.latency_ms is None else total / 1e3,
        utilisation=_utilisation(findings, total / 1e3),
        weight_bytes=findings.weight_bytes,
        arena_bytes=findings.arena_bytes,
    )
    return Report(
        format_version=FORMAT_VERSION,
        name=name,
        device=findings.device,
        precision=contents.precision,
        shapes=shapes,
        batch=batch,
        summary=summary,
        ceilings=findings.ceilings,
        notes=findings.notes + _notes(contents, kernels, summary),
        kernels=kernels,
        nodes=nodes,
    )


def _timing(kernel: Kernel, microseconds: float, total: float, ceilings: Ceilings | None) -> Timing:
    operations = _ratio(kernel.operations * 1e6, microseconds) if kernel.operations else None
    nbytes = _ratio(kernel.nbytes * 1e6, microseconds)
    return Timing(
        microseconds=microseconds,
        share=microseconds / total if total else 0,
        operations_per_second=operations,
        bytes_per_second=nbytes,
        of_peak_operations=_ratio(operations, ceilings.rate(kernel.arithmetic)) if ceilings else None,
        of_peak_bytes=_ratio(nbytes, ceilings.bytes_per_second) if ceilings else None,
    )


def _utilisation(findings: Findings, kernel_ms: float) -> Utilisation | None:
    ceilings, kernels = findings.ceilings, findings.kernels
    if ceilings is None or not findings.latency_ms:
        return None
    seconds, busy = findings.latency_ms / 1e3, _ratio(kernel_ms, findings.end_to_end_ms)
    return Utilisation(
        busy=None if busy is None else min(busy, 1),
        arithmetic=sum(kernel.operations / ceilings.rate(kernel.arithmetic) for kernel in kernels) / seconds,
        bandwidth=sum(kernel.nbytes for kernel in kernels) / ceilings.bytes_per_second / seconds,
    )


def _notes(contents: Contents, kernels: tuple[Kernel, ...], summary: Summary) -> tuple[str, ...]:
    notes = []
    if contents.accuracy.is_speed_only:
        notes.append("This engine was built without calibration, for timing alone: its results are wrong.")
    if (covered := _ratio(summary.kernel_ms, summary.latency_ms)) is None:
        return tuple(notes)
    if any(kernel.kind == HOST for kernel in kernels):
        notes.append(
            f"The GPU's kernels take {covered:.0%} of the latency. The rest is copies and the nodes that run "
            "on the host, which are not timed one by one."
        )
    elif abs(covered - 1) > _WORRYING_GAP:
        notes.append(
            f"The kernels' times add up to {covered:.0%} of the latency. Very short kernels are hard to "
            "time, and other work on the device disturbs both figures."
        )
    return tuple(notes)


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
