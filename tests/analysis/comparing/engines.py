"""Small engines, ways to plant faults in them, and a comparison without the command line."""

import contextlib
import dataclasses

import numpy as np

from camshaft.analysis.comparing.capture import open_runner
from camshaft.analysis.comparing.comparer import Batch, Comparer, Tolerances
from camshaft.builder.check.cases import given_cases
from camshaft.compiler.lowering.registry import LOWERINGS
from camshaft.engine.blob import Blob
from camshaft.engine.plan import Space
from camshaft.graph.loading import load_model
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision.networks import named_by_result

SHAPES = {"x": [(n, 16, 4, 4) for n in (1, 2, 3)]}
INPUTS = {"x": noise(2, 16, 4, 4)}


def network():
    """Its one Tanh is in the middle of its third kernel."""
    text = """g (float[N,16,4,4] x) => (float[N,8] y) {
        a = Conv(x, w1)  a1 = Relu(a)  b = Conv<pads=[1,1,1,1]>(a1, w2)  b1 = Relu(b)
        c = Conv(b1, w3)  bent = Tanh(c)  joined = Add(bent, a1)  c1 = Relu(joined)
        d = Conv(c1, w4)  d1 = Sigmoid(d)  mean = GlobalAveragePool(d1)  flat = Flatten(mean)
        y = Gemm<transB=1>(flat, w5) }"""
    pointwise = dict.fromkeys(("w1", "w3", "w4"), (16, 16, 1, 1))
    return named_by_result(parse(text, w2=(16, 16, 3, 3), w5=(8, 16), **pointwise))


def plant(monkeypatch, op, fault):
    """From now on the compiler passes the operator's result through `fault`."""
    lowering = LOWERINGS["", op]
    monkeypatch.setitem(LOWERINGS, ("", op), lambda node: fault(lowering(node)))


def with_plan(contents, device):
    """An engine for the emulator has none until it runs."""
    if contents.plans:
        return contents
    with open_runner(contents, device).loaded(INPUTS, 0, contents.profiles[0].optimal) as machine:
        return dataclasses.replace(contents, plans=(machine.sized.plan,))


def with_damaged_weights(contents, node, damage):
    """The largest weight of the kernel that covers `node`, as bytes, after `damage`."""
    (plan,) = contents.plans
    launch = next(launch for launch in plan.launches if node in launch.nodes and launch.kind == "matmul")
    buffers = (plan.buffers[number] for number in launch.buffers)
    place = max((b for b in buffers if b.space is Space.WEIGHT), key=lambda b: b.nbytes).place
    content = np.frombuffer(plan.weights[place].read(), np.uint8).copy()
    damage(content)
    weights = (*plan.weights[:place], Blob(content.tobytes()), *plan.weights[place + 1 :])
    return dataclasses.replace(contents, plans=(dataclasses.replace(plan, weights=weights),))


def findings_on(contents, model, inputs, device="emulator", **tolerances):
    comparer = Comparer(contents, load_model(model), device, Tolerances(**tolerances))
    with contextlib.closing(comparer):
        return comparer.compare(map(Batch, given_cases(contents, inputs))).findings


def blamed_nodes(findings):
    return findings.kernels[findings.first_wrong_kernel.kernel].nodes


def with_status(findings, status):
    return [tensor.name for tensor in findings.tensors if tensor.own.status == status]
