import threading
import time

import numpy as np
import pytest

from camshaft.core.dtypes import DType
from camshaft.engine.contents import TensorInfo
from camshaft.vision import predictor as module
from camshaft.vision.predictor import Predictor
from tests.vision.test_preprocess import recipe


def make(run, **sizes):
    return Predictor(run, TensorInfo("x", DType.FLOAT32, None), recipe(), **sizes)


def first_values(inputs):
    return {"y": inputs["x"][:, 0, 0, 0]}


@pytest.mark.parametrize(("smallest", "last"), [(1, 2), (3, 3), (4, 4)])
def test_every_image_comes_back_once_and_in_order(monkeypatch, smallest, last):
    monkeypatch.setattr(module, "prepare", lambda number, _: time.sleep(0.01 * (number % 2 == 0)) or number)
    sizes = []

    def run(inputs):
        sizes.append(len(inputs["x"]))
        return first_values(inputs)

    predictor = make(run, batch_size=4, smallest_batch=smallest)
    batches = list(predictor.predict(range(18)))
    assert np.concatenate([batch.outputs["y"] for batch in batches]).tolist() == list(range(18))
    assert sizes[1:] == [4, 4, 4, 4, last]
    assert predictor.images == 18


def test_decoding_runs_ahead_of_the_network_but_not_far(monkeypatch):
    decoded = []
    next_batch_ready = threading.Event()

    def prepare(number, _):
        decoded.append(number)
        if number == 7:
            next_batch_ready.set()
        return number

    def run(inputs):
        if inputs["x"].any():
            assert next_batch_ready.wait(10)
            time.sleep(0.2)
        return first_values(inputs)

    monkeypatch.setattr(module, "prepare", prepare)
    next(make(run, batch_size=4, smallest_batch=1).predict(range(10_000)))
    assert 8 <= len(decoded) <= 40
