"""A node that is in no kernel is reported as folded away, so a lost name would pass for a fusion."""

import onnx
import pytest

import camshaft
from tests.analysis.profiles import dictated, planned
from tests.analysis.profiling.test_profiler import measured

# BatchNormalization is absent: it does fold, into the weights before it.
WORK = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Softmax"}
WORK |= {"GroupNormalization", "InstanceNormalization", "LayerNormalization"}
MODELS = ["resnet18", "convnext_t", "vit_b16", "swin_t", "segformer_b0", "detr_r50"]


def working_nodes(path):
    """Those that depend on the inputs' values."""
    graph = onnx.load(path).graph
    fed, names = {value.name for value in graph.input}, set()
    for node in graph.node:
        if node.op_type != "Shape" and not fed.isdisjoint(node.input):
            fed.update(node.output)
            names |= {node.name} if node.op_type in WORK else set()
    assert names
    return names


def left_out(report, path):
    return working_nodes(path) - {node.name for node in report.nodes if node.fate == "kernel"}


@pytest.mark.parametrize("name", MODELS)
def test_all_real_work_is_in_a_plans_kernels(name, tiny_model):
    model = tiny_model(name)
    report = dictated(planned(model.path, model.entry.shapes(2), precision="fp16"))
    assert left_out(report, model.path) == set()


@pytest.mark.parametrize("name", MODELS)
def test_all_real_work_is_in_the_cpus_kernels(name, tiny_model):
    model = tiny_model(name)
    engine = camshaft.build(model.path, shapes=model.entry.shapes(2), device="cpu", targets=[], check=False)
    assert left_out(measured(engine, "cpu"), model.path) == set()
