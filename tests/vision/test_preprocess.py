import cv2
import numpy as np
import pytest
from PIL import Image

from camshaft.core.dtypes import DType
from camshaft.core.errors import OptionError
from camshaft.engine.contents import TensorInfo
from camshaft.vision import preprocess
from camshaft.vision.recipe import fit_recipe, overlay

RAW = {"resize": "stretch", "interpolation": "bicubic", "scale": 1, "mean": 0, "std": 1}


def recipe(shape=(1, 3, 16, 16), dtype=DType.FLOAT32, **settings):
    return fit_recipe(RAW | settings, TensorInfo("x", dtype, shape), [shape] * 3)


def prepare(path, recipe):
    return preprocess.prepare(path, recipe).values


@pytest.fixture
def noise(tmp_path):
    path = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 47, 3), np.uint8)).save(path)
    return path


@pytest.mark.parametrize(
    ("settings", "resized", "corner"),
    [
        ({}, (16, 16), (0, 0)),
        ({"size": [20, 24]}, (24, 20), (4, 2)),
        ({"resize": "shorter_side"}, (25, 16), (4, 0)),
        ({"resize": "shorter_side", "size": 20}, (31, 20), (8, 2)),
        ({"resize": "tao"}, (75, 48), (30, 16)),
    ],
)
def test_geometry(noise, settings, resized, corner):
    whole = np.asarray(Image.open(noise).resize(resized, Image.Resampling.BICUBIC))
    left, top = corner
    expected = whole[top : top + 16, left : left + 16].transpose(2, 0, 1)
    np.testing.assert_array_equal(prepare(noise, recipe(**settings)), expected)


def test_values_follow_the_channel_order_and_layout(tmp_path):
    Image.new("RGB", (5, 9), (255, 51, 0)).save(tmp_path / "a.png")
    chosen = recipe((1, 8, 6, 3), channel_order="BGR", scale="1/255", mean=[0.5, 0.1, 0], std=[0.5, 0.1, 2])
    np.testing.assert_allclose(prepare(tmp_path / "a.png", chosen), np.tile([-1, 1, 0.5], (8, 6, 1)), 1e-6)


def test_a_one_channel_input_gets_grey(tmp_path):
    Image.new("RGB", (5, 9), (255, 0, 0)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(prepare(tmp_path / "a.png", recipe((1, 1, 4, 4))), np.full((1, 4, 4), 76))


def test_a_thin_strip_gives_its_centre(tmp_path):
    strip = np.zeros((1, 60000), np.uint8)
    strip[:, 29990:30010] = 200
    Image.fromarray(strip).save(tmp_path / "strip.png")
    assert (prepare(tmp_path / "strip.png", recipe((1, 3, 224, 224), resize="tao")) == 200).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 20}, "images of 3x20x20, but the input x takes 3x16x16"),
        ({"layout": "nhwc"}, "but the input x takes"),
        ({"size": 8}, "below the crop"),
        ({"resize": "tao", "size": 20}, "no meaning"),
        ({"resize": "shorter_side", "size": [20, 30]}, "one number"),
        ({"pad": 114}, "pad has no meaning"),
        ({"resize": "bounded", "size": 20}, "needs a size, and a max_size"),
        ({"mean": [0, 0]}, "2 values"),
        ({"scale": "1/255", "mean": 127.5}, "scale must be 1"),
        ({"dtype": DType.UINT8, "scale": "1/255"}, "is uint8"),
    ],
)
def test_a_recipe_that_cannot_be_meant_is_refused(settings, message):
    with pytest.raises(OptionError, match=message):
        recipe(**settings)


def test_a_size_goes_with_its_way_of_resizing():
    stored = {"resize": "shorter_side", "size": 256}
    assert overlay(stored, {"resize": "stretch"}) == {"resize": "stretch"}
    assert overlay(stored, {"resize": "shorter_side"}) == stored


@pytest.mark.parametrize(
    ("name", "flag", "dtype"),
    [
        ("cv_nearest", cv2.INTER_NEAREST, np.uint8),
        ("cv_linear", cv2.INTER_LINEAR, np.uint8),
        ("cv_linear_float", cv2.INTER_LINEAR, np.float32),
        ("cv_cubic", cv2.INTER_CUBIC, np.uint8),
        ("cv_area", cv2.INTER_AREA, np.uint8),
    ],
)
def test_opencvs_filters(noise, name, flag, dtype):
    expected = cv2.resize(cv2.imread(str(noise)).astype(dtype), (16, 16), interpolation=flag)
    chosen = recipe((1, 16, 16, 3), interpolation=name, channel_order="bgr")
    np.testing.assert_array_equal(prepare(noise, chosen), expected)


@pytest.mark.parametrize(
    ("settings", "rows", "padding"),
    [
        ({"resize": "letterbox", "pad": 114}, slice(0, 10), [52, 52, 52]),
        ({"resize": "letterbox_centred", "pad": [10, 12, 14]}, slice(3, 13), [0, 1, 2]),
        ({"resize": "bounded", "size": 800, "max_size": 1333}, slice(0, 10), [0, 0, 0]),
    ],
)
def test_padding(noise, settings, rows, padding):
    expected = np.full((16, 16, 3), padding, np.float32)
    expected[rows] = (
        np.asarray(Image.open(noise).resize((16, 10), Image.Resampling.BICUBIC), float) - 10
    ) / 2
    np.testing.assert_array_equal(
        prepare(noise, recipe((1, 16, 16, 3), mean=10, std=2, **settings)), expected
    )
