"""Engines that hold stages, and the CPU's results to hold them to."""

import functools
import json

import numpy as np
import onnx
from PIL import Image

import camshaft
from camshaft.api import stages_of
from camshaft.vision.feeding import Feeder
from camshaft.vision.gpu.feeding import GpuFeeder, on_gpu
from camshaft.vision.predictor import Predictor
from camshaft.vision.samples import Frame, Sample
from tests.vision.test_preprocess import RAW


def engine_for(text, device, task=None, batches=(1, 4, 4), shapes=None, **recipe):
    """`text` is a graph whose inputs have the batch N."""
    stored = RAW | recipe | ({"task": task} if task else {})
    return _built(text, device, batches, shapes, json.dumps(stored))


@functools.cache
def _built(text, device, batches, shapes, recipe):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    ranges = {
        value.name: shapes
        or [(n, *(d.dim_value for d in value.type.tensor_type.shape.dim[1:])) for n in batches]
        for value in model.graph.input
    }
    where = {"device": "cuda"} if device == "cuda" else {"device": "cpu", "targets": ["sm_90"]}
    return camshaft.build(model, shapes=ranges, recipe=json.loads(recipe), tuning_seconds=0, **where)


def predictors(engine, device, recipe, adapter, **options):
    """With the data path on `device`, then on the CPU."""
    shapes = {tensor.name: engine.shape_range(tensor.name) for tensor in engine.inputs}
    plain = Feeder(engine.inputs, shapes, recipe, adapter, **options)
    fast = on_gpu(plain, stages_of(engine, device))
    assert isinstance(fast, GpuFeeder)
    return [Predictor(functools.partial(engine.run, device=device), feeder) for feeder in (fast, plain)]


def noise(height, width, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def samples_of(*sizes):
    return [Sample((Frame(f"image {n}", noise(*size, seed=n)),)) for n, size in enumerate(sizes)]
