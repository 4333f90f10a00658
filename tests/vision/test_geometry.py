import cv2
import numpy as np
import pytest
from PIL import Image

from camshaft.vision.geometry import Geometry
from camshaft.vision.preprocess import prepare
from camshaft.vision.samples import Frame
from tests.vision.test_preprocess import recipe


@pytest.mark.parametrize("resize", ["stretch", "shorter_side", "tao", "letterbox", "letterbox_centred"])
def test_what_the_network_sees_maps_back_onto_the_image(resize):
    mask = np.zeros((30, 50), np.uint8)
    mask[10:22, 18:31] = 1
    chosen = recipe((1, 1, 300, 200), resize=resize, interpolation="nearest")
    (seen,), geometry = prepare(Frame("", Image.fromarray(mask)), chosen)
    ys, xs = np.nonzero(seen)
    box = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    np.testing.assert_allclose(geometry.boxes_to_original(box), [18, 10, 31, 22], atol=0.13)
    fractions = box / [200, 300, 200, 300]
    np.testing.assert_allclose(
        geometry.boxes_to_original([fractions], normalised=True)[0], [18, 10, 31, 22], atol=0.13
    )
    np.testing.assert_array_equal(geometry.map_to_original(seen, "nearest"), mask)
    np.testing.assert_array_equal(geometry.map_to_original(seen[::2, ::2], "linear") > 0.5, mask)


def test_linear_maps_are_opencvs():
    values = np.random.default_rng(0).random((2, 5, 7), np.float32)
    found = Geometry.of(recipe(), 23, 31).map_to_original(values, "linear")
    np.testing.assert_allclose(found, [cv2.resize(plane, (31, 23)) for plane in values], atol=1e-5)


def test_what_lies_outside_is_clipped_or_filled():
    boxed = Geometry.of(recipe(resize="letterbox_centred"), 4, 8)
    assert boxed.boxes_to_original([[-2, 0, 20, 16]]).tolist() == [[0, 0, 8, 4]]
    assert boxed.boxes_to_original(np.zeros((0, 4))).shape == (0, 4)
    cropped = Geometry.of(recipe(resize="shorter_side"), 4, 8)
    assert cropped.map_to_original(np.ones((2, 2), int), "nearest", 9)[0].tolist() == [9, 9, 1, 1, 1, 1, 9, 9]
