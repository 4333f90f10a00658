"""TensorRT's plugin nodes, on the CPU back end and as kernels, against plain NumPy."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

import camshaft
from camshaft.core.errors import ModelError, UnsupportedError
from camshaft.graph.cleaning import clean
from camshaft.graph.loading import load_model
from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches
from tests.graph import plugin_references as references


@dataclass
class Sample:
    """One plugin node. An input whose first axis is 2 long has a dynamic batch, unless it is `frozen`."""

    op: str
    inputs: dict
    expected: tuple
    attributes: dict = field(default_factory=dict)
    frozen: tuple = ()
    domain: str = ""

    @property
    def fed(self):
        return {name: array for name, array in self.inputs.items() if name not in self.frozen}

    @property
    def outputs(self):
        return {f"y{number}": array for number, array in enumerate(self.expected)}

    @property
    def shapes(self):
        return {name: [(n, *a.shape[1:]) for n in (1, 2, 3)] for name, a in self.fed.items() if len(a) == 2}

    def model(self, opset=11):
        def describe(name, array):
            shape = ["N" if len(array) == 2 else len(array), *array.shape[1:]]
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

        node = helper.make_node(
            self.op, self.inputs, self.outputs, "plugin", None, self.domain, **self.attributes
        )
        graph = helper.make_graph(
            [node],
            "g",
            [describe(*pair) for pair in self.fed.items()],
            [describe(*pair) for pair in self.outputs.items()],
            [onnx.numpy_helper.from_array(self.inputs[name], name) for name in self.frozen],
        )
        opsets = [helper.make_opsetid(domain, opset) for domain in {"", self.domain}]
        return helper.make_model(graph, ir_version=8, opset_imports=opsets)

    def case(self):
        return Case(ir.to_proto(clean(load_model(self.model()))), self.shapes)


def uniform(seed, low, high, *shape):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def attention(frozen=("shapes", "starts"), integers=np.int64, dtype=np.float32):
    inputs = {
        "value": uniform(0, -1, 1, 2, 27, 2, 8).astype(dtype),
        "shapes": np.array([[4, 5], [2, 3], [1, 1]], integers),
        "starts": np.array([0, 20, 26], integers),
        "locations": uniform(1, -0.4, 1.4, 2, 5, 2, 3, 2, 2).astype(dtype),
        "weights": uniform(2, 0, 1, 2, 5, 2, 3, 2).astype(dtype),
    }
    expected = (references.deformable_attention(*inputs.values()),)
    return Sample("MultiscaleDeformableAttnPlugin_TRT", inputs, expected, {}, frozen, "nvidia")


def convolution(groups):
    inputs = {
        "x": uniform(0, -1, 1, 2, 8, 5, 6),
        "offset": uniform(1, -2, 2, 2, 12 * groups, 3, 4),
        "mask": uniform(2, 0, 1, 2, 6 * groups, 3, 4),
        "weight": uniform(3, -1, 1, 6, 8 // groups, 2, 3),
    }
    attributes = {"stride": [2, 1], "padding": [1, 1], "dilation": [1, 2]}
    attributes |= {"group": groups, "deformable_group": groups}
    expected = (references.modulated_convolution(**inputs, **attributes),)
    return Sample("ModulatedDeformConv2d", inputs, expected, attributes, ("weight",))


def corners(*shape):
    low = uniform(0, -0.1, 0.5, *shape, 2)
    return np.concatenate([low, low + uniform(1, 0.3, 0.7, *shape, 2)], -1)


def efficient(anchored=False, **changes):
    attributes = {"score_threshold": 0.5, "iou_threshold": 0.3, "max_output_boxes": 6, "background_class": -1}
    attributes |= {"score_activation": int(anchored), "box_coding": int(anchored)} | changes
    inputs = {"boxes": corners(2, 12), "scores": uniform(2, -1, 1, 2, 12, 3)}
    inputs["scores"][1, 0, 0] = 0.5
    inputs |= {"anchors": uniform(3, 1, 3, 1, 12, 4)} if anchored else {}
    expected = references.efficient_nms(**inputs, **attributes)
    return Sample("EfficientNMS_TRT", inputs, expected, attributes | {"plugin_version": "1"})


def batched(scale=1, **changes):
    attributes = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 3, "topK": 4, "keepTopK": 7}
    attributes |= {"scoreThreshold": 0.4, "iouThreshold": 0.3, "isNormalized": 1, "clipBoxes": 1} | changes
    boxes = corners(2, 12, 1 if attributes["shareLocation"] else 3) * scale
    inputs = {"boxes": boxes, "scores": uniform(2, 0, 1, 2, 12, 3)}
    return Sample("BatchedNMSDynamic_TRT", inputs, references.batched_nms(**inputs, **attributes), attributes)


SAMPLES = {
    "attention": attention,
    "attention_with_shapes_as_data": lambda: attention((), np.int32),
    "convolution": lambda: convolution(1),
    "convolution_in_groups": lambda: convolution(2),
    "efficient_anchored": lambda: efficient(anchored=True),
    "efficient_more_slots_than_boxes": lambda: efficient(max_output_boxes=40, background_class=1),
    "efficient_agnostic": lambda: efficient(class_agnostic=1),
    "batched": batched,
    "batched_in_pixels": lambda: batched(
        5, shareLocation=0, isNormalized=0, clipBoxes=0, backgroundLabelId=0, topK=30, keepTopK=15
    ),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", SAMPLES)
def test_on_the_cpu(name, opset):
    sample = SAMPLES[name]()
    engine = camshaft.build(sample.model(opset), shapes=sample.shapes, device="cpu")
    assert_matches(engine.run(sample.fed, device="cpu"), sample.outputs, 1e-5)


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", SAMPLES)
def test_as_kernels(name, depth):
    sample = SAMPLES[name]()
    assert_matches(sample.case().runner(depth)(sample.fed), sample.outputs, 1e-5)


@pytest.mark.parametrize(
    ("name", "launches"), [("attention", 1), ("attention_with_shapes_as_data", 1), ("convolution", 2)]
)
def test_samples_are_taken_in_one_kernel(name, launches):
    assert len(SAMPLES[name]().case().plan().launches) == launches


def test_a_second_plugin_learns_its_type_from_the_first():
    sample = attention(dtype=np.float16)
    model = sample.model(17)
    first = model.graph.node[0]
    first.output[0] = "attended"
    model.graph.node.extend([helper.make_node("Tile", ["attended", "repeats"], ["tiled"]), first])
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 6, 1, 1]), "repeats"))
    model.graph.node[-1].input[0], model.graph.node[-1].output[0] = "tiled", "y0"
    again = sample.inputs | {"value": np.tile(sample.expected[0], (1, 6, 1, 1))}
    actual = camshaft.build(model, shapes=sample.shapes, device="cpu").run(sample.fed, device="cpu")
    assert_matches(actual, {"y0": references.deformable_attention(*again.values())}, 5e-3)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"keepTopK": None}, "lacks its attribute keepTopK"),
        ({"topK": 0}, "positive topK"),
        ({"topK": "4"}, "a number"),
    ],
)
def test_a_faulty_node_is_named(changes, fault):
    sample = batched()
    sample.attributes |= changes
    with pytest.raises(ModelError, match=f"'plugin'.*{fault}"):
        load_model(sample.model())


def test_an_old_opset_is_refused():
    with pytest.raises(UnsupportedError, match="opset 11 or later"):
        load_model(batched().model(10))
