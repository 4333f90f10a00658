"""Profiles of small models' real plans, with dictated times."""

import dataclasses

import camshaft
from camshaft.analysis.profiling.ceilings import Ceilings
from camshaft.analysis.profiling.plans import plan_findings
from camshaft.analysis.profiling.profiler import make_report
from camshaft.api import contents_of
from camshaft.compiler.pipeline import CompileOptions, compile_for_emulator
from camshaft.graph.packing import unpack
from tests.precision.networks import IMAGES, residual

CEILINGS = Ceilings(1e9, {"float32": 1e10, "float16": 1e11})
MARKUP = '</script><img src=x onerror="document.title=1"><!--'
FORMULA = "=SUM(A1:A9)"


def planned(model=None, shapes=IMAGES, **options):
    """An engine's contents, with the plan for sm_90 but no cubins."""
    engine = camshaft.build(
        model or residual(), shapes=shapes, device="cpu", targets=[], check=False, **options
    )
    contents = contents_of(engine)
    portable = unpack(contents.portable, contents.portable_weights)
    plan = compile_for_emulator(portable, contents.profiles[0], 0, CompileOptions())
    return dataclasses.replace(contents, plans=(plan,))


def dictated(contents, times=lambda launch: 10.0 * (launch + 1), name="model.engine", **findings):
    """By default, the latency is the sum of the `times`, and a whole call takes twice as long."""
    (profile,), (plan,) = contents.profiles, contents.plans
    microseconds = {launch: times(launch) for launch in range(len(plan.launches))}
    total = sum(microseconds.values()) / 1e3
    measured = {"ceilings": CEILINGS, "latency_ms": total, "end_to_end_ms": 2 * total} | findings
    found = dataclasses.replace(plan_findings(contents, plan, profile.optimal, microseconds), **measured)
    return make_report(name, contents, profile.shapes_at(profile.optimal), found)


def with_awkward_names():
    model = residual()
    for node in model.graph.node:
        node.name = {"b": MARKUP, "c": FORMULA, "y": "__proto__"}.get(node.name, node.name)
    return model


def kernel_of(report, layer):
    (kernel,) = (kernel for kernel in report.kernels if kernel.layer == layer)
    return kernel
