"""The emulator notices the faults that it is there to catch."""

import dataclasses

import numpy as np
import pytest

from camshaft.compiler.emulator.runner import emulate
from camshaft.core.errors import DeviceError
from camshaft.engine.plan import Space
from tests.compiler.depths import Case, parse

INPUTS = {"x": np.ones((4, 8), np.float32)}


@pytest.fixture
def plan():
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w)  b = MatMul(a, w)  y = MatMul(b, w) }"
    plan = Case(parse(text, w=(8, 8))).plan()
    assert np.isfinite(emulate(plan, INPUTS, {})["y"]).all()
    return plan


def test_reading_memory_that_nothing_wrote_gives_nan(plan):
    first, second, third = plan.launches
    assert np.isnan(
        emulate(dataclasses.replace(plan, launches=(second, first, third)), INPUTS, {})["y"]
    ).all()


def test_writing_outside_a_buffer_is_an_error(plan):
    short = (
        dataclasses.replace(b, nbytes=b.nbytes - 4) if b.space is Space.ARENA else b for b in plan.buffers
    )
    with pytest.raises(DeviceError, match="writes outside its buffers"):
        emulate(dataclasses.replace(plan, buffers=tuple(short)), INPUTS, {})
