"""Engines built from models, for the tests that run them from end to end."""

import dataclasses
import json

import numpy as np
import pytest

import camshaft
from camshaft.compiler import pipeline
from camshaft.engine.blob import Blob
from tests.compiler.depths import assert_matches


@pytest.fixture
def fake_gpu(cuda, monkeypatch):
    """The fake driver, with builds that put each kernel's definition where its cubin would be."""

    def compile_model(model, profile, *, profile_index, target, options, gpu):
        plan = pipeline.compile_for_emulator(model, profile, profile_index, options)
        programs = [
            dataclasses.replace(p, cubin=Blob(json.dumps(p.definition).encode())) for p in plan.programs
        ]
        return dataclasses.replace(plan, programs=tuple(programs))

    monkeypatch.setattr(pipeline, "compile_model", compile_model)
    cuda.capabilities = [(9, 0)]
    return cuda


@pytest.fixture(params=["emulator", "fake_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "fake_gpu":
        request.getfixturevalue("fake_gpu")
    return "emulator" if request.param == "emulator" else "cuda"


def build(model, device, **options):
    return camshaft.build(model, device="cpu" if device == "emulator" else device, **options)


def assert_as_on_cpu(engine, inputs, device, tolerance=1e-5):
    actual, expected = engine.run(inputs, device), engine.run(inputs, "cpu")
    assert list(actual) == list(expected)
    for name in [name for name, array in expected.items() if array.dtype == object]:
        np.testing.assert_array_equal(actual.pop(name), expected.pop(name), strict=True)
    assert_matches(actual, expected, tolerance)
