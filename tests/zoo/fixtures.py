"""The `tiny_model` fixture, which pyproject.toml loads for every test."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest


@dataclass(frozen=True)
class TinyModel:
    path: Path
    entry: Any
    network: Any

    def inputs(self, batch=1, seed=0):
        return self.entry.example_inputs(batch, seed)

    def reference(self, inputs):
        """PyTorch's outputs in FP32, by name."""
        from zoo.networks import as_tensors

        outputs = self.network(*as_tensors(inputs))
        return {name: output.numpy() for name, output in zip(self.entry.outputs, outputs, strict=True)}

    def distance(self, outputs, inputs):
        """How far `outputs`, a dict by name, are from PyTorch's for `inputs`."""
        found = [outputs[name] for name in self.entry.outputs]
        return self.entry.distance(found, list(self.reference(inputs).values()))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model("resnet50")` is the tiny version of a zoo model, exported once for all tests."""
    for package in ("torch", "transformers", "scipy"):
        pytest.importorskip(package, reason="needs the zoo extra")
    from zoo.catalogue import find
    from zoo.export import export
    from zoo.networks import seeded_network

    @functools.cache
    def exported(name, *, dynamo=False):
        entry = find(name, tiny=True)
        model = TinyModel(tmp_path_factory.mktemp("zoo") / f"{name}.onnx", entry, seeded_network(entry))
        export(entry, model.network, model.path, dynamo=dynamo)
        return model

    return exported
