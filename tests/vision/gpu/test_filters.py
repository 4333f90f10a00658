import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.vision.geometry import Geometry
from camshaft.vision.gpu.filters import taps
from camshaft.vision.preprocess import visible_pixels
from tests.vision.gpu.engines import noise

SIZES = st.tuples(st.integers(1, 90), st.integers(1, 90))


@pytest.mark.parametrize(
    ("interpolation", "levels"),
    [
        *((name, 0) for name in ("nearest", "box", "bilinear", "bicubic", "lanczos", "cv_nearest")),
        *((name, 1) for name in ("cv_linear", "cv_cubic", "cv_area")),  # OpenCV rounds along the way.
        ("cv_linear_float", 0.01),
    ],
)
@settings(max_examples=150)
@given(old=SIZES, new=SIZES)
def test_taps_give_what_the_library_gives(interpolation, levels, old, new):
    image = noise(*old)
    values = np.asarray(image, float)
    for axis in (1, 0):
        shrinks = new[0] <= old[0] and new[1] <= old[1]
        places, weights = taps(interpolation, old[axis], new[axis], range(new[axis]), only_shrinks=shrinks)
        values = np.einsum("nt...,nt->n...", values.swapaxes(0, axis)[places], weights).swapaxes(0, axis)
        if not interpolation.startswith("cv_") or (axis == 0 and interpolation != "cv_linear_float"):
            values = np.floor(values + 0.5).clip(0, 255)
    expected = visible_pixels(image, Geometry(old, new, (0, 0), new), interpolation)
    assert np.abs(values - expected).max() <= levels
