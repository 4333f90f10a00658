"""Outputs decoded through a digest against the same outputs decoded on the CPU."""

import dataclasses
import math

import numpy as np
import pytest

from camshaft.api import stages_of
from camshaft.core.errors import Error, InputError, ModelError, OptionError
from camshaft.vision.tasks.classification import Classifier
from camshaft.vision.tasks.detection.detr import Detr
from camshaft.vision.tasks.detection.yolo import YoloV8, Yolox
from camshaft.vision.tasks.segmentation.adapters import Segmenter
from tests.vision.gpu.engines import engine_for, noise, predictors, samples_of
from tests.vision.test_preprocess import recipe

SHAPE = (1, 3, 16, 16)
SIZES = [(9, 13), (20, 7), (16, 16)]
CELLS = 6  # At strides of 8, 16 and 32.


def network(*shapes):
    """Each output is some of the input's values."""
    outputs, body, start = [], ["flat = Flatten(x)", "one = Constant<value_ints=[1]>()"], 0
    for n, shape in enumerate(shapes):
        end, sizes = start + math.prod(shape), ", ".join(map(str, shape))
        outputs.append(f"float[N, {sizes}] y{n}")
        body += [
            f"start{n} = Constant<value_ints=[{start}]>()  end{n} = Constant<value_ints=[{end}]>()",
            f"shape{n} = Constant<value_ints=[0, {sizes}]>()",
            f"part{n} = Slice(flat, start{n}, end{n}, one)  y{n} = Reshape(part{n}, shape{n})",
        ]
        start = end
    return f"(float[N, 3, 16, 16] x) => ({', '.join(outputs)}) {{{' '.join(body)}}}"


def decoded(adapter, shapes, device, digested=True, built_for=None, **settings):
    """Each sample's prediction, with its digest and without."""
    engine = engine_for(network(*shapes), device, (built_for or adapter).stored())
    predictor = predictors(engine, device, recipe(SHAPE, **{"scale": 1 / 255} | settings), adapter)[0]
    results = list(predictor.map(samples_of(*SIZES), lambda result: result))
    assert [result.digest is not None for result in results] == [digested] * len(SIZES)
    return [
        [adapter.decode(own, None) for own in (result, dataclasses.replace(result, digest=None))]
        for result in results
    ]


@pytest.mark.parametrize("top_k", [1, 16, 17])
def test_best_classes_even_with_ties(device, top_k):
    pairs = decoded(
        Classifier(top_k=top_k), [(300, 1)], device, built_for=Classifier(), interpolation="nearest"
    )
    for found, expected in pairs:
        assert found == expected
        assert len(found.top) == top_k


DETECTORS = {
    "sigmoid": (Detr(threshold=0.6, max_detections=30), [(20, 5), (20, 4)]),
    "softmax": (Detr(threshold=0.2, softmax=True), [(20, 5), (20, 4)]),
    "offsets": (Yolox(threshold=0.1), [(CELLS, 9)]),
    "pixels": (Yolox(threshold=0.1, decoded=True), [(CELLS, 9)]),
    "yolov8": (YoloV8(threshold=0.3), [(9, CELLS)]),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_boxes(device, name):
    for found, expected in decoded(*DETECTORS[name], device, interpolation="cv_linear_float"):
        assert [item.index for item in found.objects] == [item.index for item in expected.objects] != []
        numbers = ([(item.score, *item.box) for item in side.objects] for side in (found, expected))
        np.testing.assert_allclose(*numbers, atol=1e-4)


@pytest.mark.parametrize("resize", ["stretch", "letterbox_centred"])
def test_class_maps_at_each_images_own_size(device, resize):
    pairs = decoded(Segmenter(), [(3, 16, 12)], device, resize=resize, interpolation="cv_linear_float")
    for (found, expected), size in zip(pairs, SIZES, strict=True):
        assert (found.classes.shape, found.classes.dtype) == (size, expected.classes.dtype)
        assert len(np.unique(expected.classes)) == 3
        assert (found.classes == expected.classes).mean() > 0.99  # Equal scores may round apart.


@pytest.mark.parametrize(
    ("case", "settings", "error", "message"),
    [
        ((Classifier(), [(300, 1)]), {"scale": 1e38}, InputError, "not finite"),
        (DETECTORS["sigmoid"], {"scale": 1e38}, InputError, "not finite"),
        (DETECTORS["offsets"], {"scale": 0.05}, ModelError, "not all probabilities"),
        (DETECTORS["yolov8"], {"scale": 0.05}, ModelError, "not all probabilities"),
        ((Segmenter(), [(3, 16, 12)]), {"scale": 1e38}, InputError, "not finite"),
        ((Segmenter(), [(3, 16, 12)]), {"resize": "shorter_side"}, OptionError, "crops"),
        ((Segmenter(), [(16, 16, 3)]), {}, ModelError, "classes last"),
    ],
)
def test_unsound_outputs_get_the_cpus_error(device, case, settings, error, message):
    with pytest.raises(error, match=message):
        decoded(*case, device, digested=False, **settings)


ANY_SIZE = "(float[N, 3, H, W] x) => (float[N, K] y) {y = Flatten(x)}"


def best_of_any_size(device, smallest):
    """The best 16 of 27 scores, where 12 are usual, on `device` and on the CPU; and the engine's stages."""
    shapes = ((1, 3, smallest, smallest), (1, 3, 2, 2), (1, 3, 3, 3))
    engine = engine_for(
        ANY_SIZE, device, Classifier(top_k=16).stored(), shapes=shapes, resize="bounded", size=3, max_size=3
    )
    found, expected = (engine.predict(noise(3, 3), where)[0].top for where in (device, "cpu"))
    return found, expected, [name.split()[0] for name in stages_of(engine, device).by_name]


def test_more_scores_than_usual_are_all_ranked(device):
    found, expected, stages = best_of_any_size(device, smallest=2)
    assert (found, len(found), stages) == (expected, 16, ["resample", "top-k"])


def test_a_stage_that_cannot_be_built_is_left_to_the_cpu(device, caplog):
    found, expected, stages = best_of_any_size(device, smallest=1)
    assert (found, stages) == (expected, ["resample"])
    assert "The top-k step will run on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("task", "message"), [("classification", "not a table"), ({"kind": ["detr"]}, "no task named")]
)
def test_a_malformed_task_is_stored_and_then_explained(task, message):
    engine = engine_for(network((4,)), "emulator", task)
    assert engine.recipe["task"] == task
    with pytest.raises(Error, match=message):
        engine.predict(noise(3, 3), "cpu")
