"""The GPU's preprocessing against the CPU's."""

import dataclasses
import gc
import itertools
import threading
import weakref

import numpy as np
import pytest

import camshaft
from camshaft.api import stages_of
from camshaft.core.dtypes import DType
from camshaft.core.errors import InputError
from camshaft.engine.contents import TensorInfo
from camshaft.vision.adapter import Adapter
from camshaft.vision.gpu.stages import Stage
from camshaft.vision.recipe import IMAGENET, fit_recipe
from camshaft.vision.samples import Sample
from camshaft.vision.tasks.change import ChangeDetector
from tests.vision.gpu.engines import engine_for, noise, predictors, samples_of
from tests.vision.test_preprocess import RAW, recipe

SHAPE = (1, 3, 6, 8)
NEGATE = "(float[N, 3, 6, 8] x) => (float[N, 3, 6, 8] y) {y = Neg(x)}"
SIZES = [(15, 23), (4, 5), (6, 8), (15, 23), (31, 9)]


def both_ways(engine, device, chosen, samples, adapter=None):
    return (
        list(predictor.map(samples, lambda result: (result.outputs[0], result.geometries)))
        for predictor in predictors(engine, device, chosen, adapter or Adapter())
    )


def assert_alike(engine, device, chosen, samples, levels=0, adapter=None):
    found, expected = both_ways(engine, device, chosen, samples, adapter)
    assert len(found) == len(samples)
    for (values, geometries), (right, right_geometries) in zip(found, expected, strict=True):
        assert (geometries, values.dtype) == (right_geometries, right.dtype)
        np.testing.assert_allclose(values, right, rtol=0, atol=levels)


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"interpolation": "bicubic"}, 0),
        ({"interpolation": "nearest", "resize": "tao"}, 0),
        ({"interpolation": "bilinear", "resize": "shorter_side", "size": 9, **IMAGENET}, 1e-5),
        ({"interpolation": "lanczos", "resize": "letterbox_centred", "mean": 9}, 0),
        (
            {"interpolation": "cv_linear", "resize": "letterbox", "pad": (1, 2, 114), "channel_order": "bgr"},
            1,
        ),
        ({"interpolation": "cv_linear_float"}, 0.01),
    ],
)
def test_one_engines_kernels_serve_any_recipe(device, settings, levels):
    assert_alike(engine_for(NEGATE, device), device, recipe(SHAPE, **settings), samples_of(*SIZES), levels)


def test_grey_bytes_with_channels_last_in_a_fixed_batch(device):
    text = "(uint8[N, 6, 8, 1] x) => (float[N, 6, 8, 1] y) {y = Cast<to=1>(x)}"
    engine = engine_for(text, device, batches=(3, 3, 3))
    assert_alike(engine, device, recipe((1, 6, 8, 1), DType.UINT8), samples_of(*SIZES[:4]))


def test_pairs_of_images(device):
    text = "(float[N, 3, 6, 8] a, float[N, 3, 6, 8] b) => (float[N, 3, 6, 8] y) {y = Sub(a, b)}"
    engine = engine_for(text, device, {"kind": "change"})
    first, second, third = (sample.images[0] for sample in samples_of(*SIZES[:3]))
    pairs = [Sample((first, second)), Sample((third, first))]
    assert_alike(engine, device, recipe(SHAPE), pairs, adapter=ChangeDetector())


def test_images_that_keep_their_proportions(device):
    shapes, settings = (
        ((1, 3, 4, 4), (1, 3, 6, 6), (4, 3, 9, 9)),
        {"resize": "bounded", "size": 6, "max_size": 9},
    )
    text = "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) {y = Neg(x)}"
    engine = engine_for(text, device, shapes=shapes, **settings)
    bounded = fit_recipe(RAW | settings, TensorInfo("x", DType.FLOAT32, shapes[1]), shapes)
    assert_alike(engine, device, bounded, samples_of((8, 10), (4, 5), (20, 10)))
    with pytest.raises(InputError, match="takes 3x4x4 to 3x9x9, but image 0 gives it 3x1x9"):
        assert_alike(engine, device, bounded, samples_of((2, 24)))


@pytest.mark.parametrize("limits", [{"taps_down": 5}, {"lines": 20}, {"bytes": 4096}])
def test_images_beyond_the_kernels_limits_give_the_same(device, monkeypatch, limits):
    most = Stage.most
    monkeypatch.setattr(Stage, "most", lambda stage, axis: limits.get(axis) or most(stage, axis))
    engine, sizes = engine_for(NEGATE, device), [(15, 23), (19, 30), (19, 31), (20, 30), (40, 50)]
    chosen = recipe(SHAPE, resize="letterbox_centred")
    assert_alike(engine, device, chosen, samples_of(*sizes))
    feeder = predictors(engine, device, chosen, Adapter())[0].feeder
    lengths = [len(batch.samples) for batch in feeder.batches(samples_of(*sizes[1:2] * 4))]
    assert lengths == {"taps_down": [4], "lines": [1, 1, 1, 1], "bytes": [2, 2]}[next(iter(limits))]


def test_unreadable_images_are_counted_or_stop_the_work(device, tmp_path):
    engine, samples = engine_for(NEGATE, device), [*samples_of((4, 5)), Sample((tmp_path / "absent.jpg",))]
    skipping = predictors(engine, device, recipe(SHAPE), Adapter(), skip_unreadable=True)[0]
    assert list(skipping.map(samples, lambda result: str(result.sample))) == ["image 0"]
    assert [error.path.name for error in skipping.feeder.unreadable] == ["absent.jpg"]
    with pytest.raises(InputError, match=r"absent\.jpg"):
        list(predictors(engine, device, recipe(SHAPE), Adapter())[0].map(samples, str))


def test_stages_are_saved_checked_where_the_network_is_and_used_by_predict(device, tmp_path):
    engine_for(NEGATE, device).save(tmp_path / "model.engine")
    engine, image = camshaft.load(tmp_path / "model.engine"), noise(11, 13)
    (stage,) = stages_of(engine, device).by_name.values()
    assert bool(stage.contents.provenance.checks) == (device == "cuda")
    assert not stages_of(engine, "cpu").by_name
    bare = camshaft.Engine(dataclasses.replace(engine._contents, stages={}))
    (found,), (expected,) = engine.predict(image, device), bare.predict(image, device)
    np.testing.assert_array_equal(found.outputs["y"], expected.outputs["y"])
    assert all(stage._contexts for stage in engine._stages.values())


def test_a_feeder_and_its_buffers_go_without_the_collector(device):
    predictor = predictors(engine_for(NEGATE, device), device, recipe(SHAPE), Adapter())[0]
    feeder = weakref.ref(predictor.feeder)
    gc.disable()
    try:
        assert list(predictor.map(samples_of((4, 5)), lambda result: str(result.sample))) == ["image 0"]
        del predictor
        assert feeder() is None
    finally:
        gc.enable()


def test_an_interruption_leaves_no_threads(device):
    def interrupt(_):
        raise KeyboardInterrupt

    predictor = predictors(engine_for(NEGATE, device), device, recipe(SHAPE), Adapter())[0]
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        list(predictor.map(itertools.cycle(samples_of((4, 5))), interrupt, quick=True))
    assert set(threading.enumerate()) <= before
