"""A small engine assembled by hand, so that the runtime is tested without the compiler."""

import dataclasses

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from camshaft.core.dtypes import DType
from camshaft.core.index import Symbol
from camshaft.engine.blob import Blob
from camshaft.engine.contents import Check, Contents, Provenance, TensorInfo
from camshaft.engine.plan import Buffer, Launch, Plan, Port, Program, Space, Variant
from camshaft.engine.profile import Profile

SCALE = np.array([1, 2, 3, 4], np.float32)
BATCH = Symbol("batch", 0, 100)
MOST_BYTES = 100 * SCALE.nbytes


def inputs_of(batch, seed=0):
    random = np.random.default_rng([batch, seed])
    return {name: random.standard_normal((batch, 4), np.float32) for name in ("x", "bias")}


def expected(inputs):
    return inputs["x"] * SCALE + inputs["bias"]


def scale_and_add_model():
    x, bias, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", 4]) for n in ("x", "bias", "y")
    )
    nodes = [
        helper.make_node("Mul", ["x", "scale"], ["scaled"], "mul"),
        helper.make_node("Add", ["scaled", "bias"], ["y"], "add"),
    ]
    graph = helper.make_graph(nodes, "g", [x, bias], [y], [numpy_helper.from_array(SCALE, "scale")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def scale_and_add_plan(batch=BATCH, **changes):
    """Its kernels are those of `tests.runtime.cuda.fake_driver`."""
    plan = Plan(
        target="sm_90",
        profile=0,
        inputs=tuple(Port(name, DType.FLOAT32, (batch, 4)) for name in ("x", "bias")),
        outputs=(Port("y", DType.FLOAT32, (batch, 4)),),
        conditions=(),
        weights=(Blob(SCALE.tobytes()),),
        arena_bytes=256 + MOST_BYTES,
        counter_bytes=4,
        buffers=(
            Buffer(Space.INPUT, 0, MOST_BYTES),
            Buffer(Space.INPUT, 1, MOST_BYTES),
            Buffer(Space.WEIGHT, 0, SCALE.nbytes),
            Buffer(Space.ARENA, 256, MOST_BYTES),
            Buffer(Space.OUTPUT, 0, MOST_BYTES),
            Buffer(Space.COUNTERS, 0, 4),
        ),
        programs=(
            Program("scale", Blob(b"cubin of scale"), 128, 0, (batch,), 2, {}),
            Program("add", Blob(b"cubin of add"), 256, 100 << 10, (batch,), 2, {}),
        ),
        launches=(
            Launch(
                "pointwise",
                ("mul",),
                (0, 2, 3),
                batch,
                (Variant(2, 0, batch, (), "small"), Variant(None, 0, (batch + 7) // 8, (), "large")),
            ),
            Launch("pointwise", ("add",), (3, 1, 4), batch, (Variant(None, 1, batch, (5,), "split"),)),
        ),
        tuned_on=None,
    )
    return dataclasses.replace(plan, **changes)


def profile_of(batch, optimum):
    return Profile({"x": (batch, 4), "bias": (batch, 4)}, {batch.name: optimum})


def scale_and_add(**changes):
    """`y = x * SCALE + bias`, for batches from 0 to 100."""
    check = Check("cpu", "cpu", {"x": (3, 4), "bias": (3, 4)}, "generated", 2e-7, 1e-4)
    contents = Contents(
        precision="fp32",
        inputs=tuple(TensorInfo(name, DType.FLOAT32, ("batch", 4)) for name in ("x", "bias")),
        outputs=(TensorInfo("y", DType.FLOAT32, ("batch", 4)),),
        profiles=(profile_of(BATCH, 8),),
        portable=Blob(scale_and_add_model().SerializeToString()),
        plans=(scale_and_add_plan(),),
        provenance=Provenance({"camshaft": "0.1.0"}, "ab" * 32, (check,), {"sm_90": "there was no such GPU"}),
    )
    return dataclasses.replace(contents, **changes)
