"""Engines built from models, for the tests that run them from end to end."""

import pytest

import camshaft

DEVICES = ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)]


def build(model, device, **options):
    return camshaft.build(model, device="cpu" if device == "emulator" else device, **options)
