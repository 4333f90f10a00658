import logging
import struct
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from camshaft.compiler.emulator import EmulatedRunner
from camshaft.core.errors import FileError, InputError, OptionError
from camshaft.precision.calibration.methods import METHODS, limit_by
from camshaft.precision.calibration.statistics import Statistics
from camshaft.precision.modes import FP8, INT8
from tests.compiler.depths import parse
from tests.graph.models import noise
from tests.precision.networks import TOKENS, build, error, precisions, report, residual, samples, transformer

IMAGE = (3, 16, 16)


def seen(values):
    statistics = Statistics(channel_axis=1)
    for part in np.array_split(values, 3):
        statistics.add(part)
    return statistics


def with_sigmoids(model):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Relu", "Sigmoid")
    return model


def same_engine(first, second):
    return bytes(first._contents.portable.read()) == bytes(second._contents.portable.read())


def test_statistics_stream():
    values = noise(30, 4, 50) * np.float32([1, 2, 3, 1e-20])[:, None]
    found = seen(values)
    np.testing.assert_allclose(found.means, values.mean(axis=(0, 2)), rtol=1e-4)
    np.testing.assert_array_equal(found.peaks, np.abs(values).max(axis=(0, 2)))


def test_each_method_finds_what_it_would_on_the_values_themselves():
    values = np.random.default_rng(0).laplace(size=(1000, 300)).astype(np.float32)
    limits = {method: limit_by(method, seen(values), INT8) for method in METHODS}

    def squared_error(limit):
        return np.square(np.clip(np.rint(values * 127 / limit), -127, 127) * limit / 127 - values).mean()

    assert limits["minmax"] == np.abs(values).max()
    assert limits["percentile"] == pytest.approx(np.percentile(np.abs(values), 99.99), rel=0.01)
    assert squared_error(limits["mse"]) < 1.02 * min(map(squared_error, np.linspace(5, limits["minmax"], 60)))
    values[0, 0] = 100
    assert 5 < limit_by("entropy", seen(values), INT8) < 20
    assert limit_by("mse", seen(values), FP8) > 90  # Its small values lose nothing to a wide range.


def test_the_best_method_on_held_out_samples_wins(caplog):
    caplog.set_level(logging.INFO)
    data = noise(40, *IMAGE)
    data[0, 0, 0, 0] = 300
    engine = build(calibration=[data])
    assert report(engine)["accuracy"]["calibration"]["method"] in ("percentile", "entropy")
    assert (
        error(engine, residual())
        < error(build(calibration=[data], calibration_method="min-max"), residual()) / 2
    )
    assert all(method in caplog.text for method in METHODS)


def test_every_form_of_data_gives_the_same_engine(tmp_path):
    data = noise(12, *IMAGE)
    (tmp_path / "set").mkdir()
    np.savez(tmp_path / "all.npz", x=data)
    for number, part in enumerate(np.split(data, 3)):
        np.savez(tmp_path / "set" / f"{number}.npz", x=part.astype(np.float64), label=np.zeros(4))
    (tmp_path / "set" / "._0.npz").write_bytes(b"a resource fork")
    forms = [{"x": data}, (sample[None] for sample in data), str(tmp_path / "all.npz"), tmp_path / "set"]
    first, *others = (build(calibration=form, calibration_method="mse", check=False) for form in forms)
    assert all(same_engine(first, other) for other in others)


def test_a_fixed_batch_is_filled_from_any_batches():
    model = parse("g (float[4,32] x) => (float[4,16] y) { y = MatMul(x, w) }", w=(32, 16))
    engine = build(model, shapes={"x": [(4, 32)] * 3}, calibration=[noise(3, 32), noise(30, 32)])
    assert error(engine, model) < 0.03


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        tracemalloc.start()
        build(
            calibration=(noise(1, 3, 16, 16, seed=n) for n in range(count)),
            calibration_method="minmax",
            check=False,
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(600) - peak(200) < 400 * 3 * 16 * 16 * 4 / 5


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        ([], InputError, "is empty"),
        (3, OptionError, "is a int"),
        ([{"image": noise(1, *IMAGE)}], InputError, "no array for input 'x': it holds 'image'"),
        ([noise(1, *IMAGE), noise(*IMAGE)], InputError, "batch 2 gives input 'x' the shape 3x16x16"),
        ([np.zeros((1, *IMAGE), np.uint8)], InputError, "as uint8, and the model takes float32"),
        ([noise(1, *IMAGE) * np.nan], InputError, "has NaN"),
        ([noise(1, *IMAGE) * np.inf], InputError, "sample 1 makes .* NaN or infinite"),
        ([(noise(1, *IMAGE), 7)], InputError, "is a tuple"),
        ("absent.npz", FileError, "Cannot read absent.npz"),
    ],
)
def test_bad_data_is_named(data, kind, message):
    with pytest.raises(kind, match=message):
        build(calibration=data)


def test_an_unknown_method_and_too_few_samples(caplog):
    with pytest.raises(OptionError, match="auto, mse, entropy, percentile, minmax"):
        build(calibration_method="kl")
    build(calibration=samples(count=3))
    assert "Only 3 calibration samples" in caplog.text


class TestCache:
    def test_is_in_tensorrts_format(self, tmp_path):
        build(calibration_cache=tmp_path / "cal.bin", calibration_method="minmax")
        header, *lines = (tmp_path / "cal.bin").read_text().splitlines()
        scales = {
            name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (x.split(": ") for x in lines)
        }
        assert header == "TRT-8601-EntropyCalibration2"
        assert scales["x"] == pytest.approx(np.abs(samples()[0]["x"]).max() / 127)

    def test_alone_rebuilds_the_same_engine(self, tmp_path):
        options = {"model": transformer(outlier=60), "shapes": TOKENS, "calibration_cache": tmp_path / "c"}
        first, again = build(**options), build(**options, calibration=None)
        assert same_engine(first, again)
        assert report(again)["accuracy"]["calibration"]["source"] == "cache"

    @pytest.mark.parametrize(
        ("change", "reason"),
        [
            ({"model": residual(hostile=1)}, "for other weights"),
            ({"model": with_sigmoids(residual())}, "for other weights, or another graph"),
            ({"calibration": samples(seed=4)}, "from other data"),
            ({"recipe": {"scale": 2}}, "with other preprocessing"),
            ({"precision": "fp8"}, "for another precision"),
            ({"calibration_method": "minmax"}, "by another method"),
        ],
    )
    def test_is_regenerated_with_the_reason(self, change, reason, tmp_path, caplog):
        options = {"calibration_cache": tmp_path / "c", "calibration_method": "mse", "check": False}
        sources = [
            report(build(**options | extra))["accuracy"]["calibration"]["source"]
            for extra in ({}, change, change)
        ]
        assert sources == ["data", "data", "cache"]
        assert caplog.text.count(f"is regenerated: it was made {reason}") == 1

    def test_for_other_weights_is_refused_without_data(self, tmp_path):
        build(calibration_cache=tmp_path / "c")
        with pytest.raises(OptionError, match="for other weights"):
            build(residual(hostile=1), calibration=None, calibration_cache=tmp_path / "c")

    def test_damage_to_either_file_is_noticed(self, tmp_path, caplog):
        cache, companion = tmp_path / "c", tmp_path / "c.camshaft.json"
        build(calibration_cache=cache)
        cache.write_text(cache.read_text()[:-4])
        assert error(build(calibration=None, calibration_cache=cache), residual()) < 0.03
        assert "edited or damaged" in caplog.text and "lacks 1 tensors" in caplog.text
        companion.write_text(companion.read_text().replace("[", "[0, ", 1))
        with pytest.raises(FileError, match="Delete both files"):
            build(calibration=None, calibration_cache=cache)

    def test_a_foreign_one_is_used_and_kept(self, tmp_path, caplog):
        build(calibration_cache=tmp_path / "c")
        lines = [
            x for x in (tmp_path / "c").read_text().splitlines()[1:] if not x.startswith(("a1:", "flat:"))
        ]
        text = "\r\n".join(
            ["\ufeffTRT-7130-MinMaxCalibration", *lines, "scope:0: 8000", "unseen: 0", "", ""]
        ).encode()
        (tmp_path / "c").write_bytes(text)
        engine = build(calibration_cache=tmp_path / "c")
        assert "lacks 2 tensors ('a1', 'flat'), so 2 layers stay out of 8 bits" in caplog.text
        assert [precisions(engine)[name] for name in "aby"] == ["int8", "fp16", "fp16"]
        assert error(engine, residual()) < 0.03
        assert (tmp_path / "c").read_bytes() == text

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"notes\n", "does not begin like"),
            (b"\xff\xfe\x00", "which is text"),
            (b"TRT-8601-EntropyCalibration2\nx: 3c01020g\n", "Line 2"),
            (b"TRT-8601-EntropyCalibration2\n\nx: 7fc00000\n", "Line 3"),
            (b"TRT-8601-EntropyCalibration2\nother: 3c010204\n", "none of this model's tensors"),
        ],
    )
    def test_another_file_is_refused_and_kept(self, content, message, tmp_path):
        (tmp_path / "c").write_bytes(content)
        with pytest.raises(FileError, match=message):
            build(calibration_cache=tmp_path / "c")
        assert (tmp_path / "c").read_bytes() == content


def test_a_gpu_runs_the_samples_that_fit_its_plan(monkeypatch):
    """The emulator stands in for it."""
    ran = []

    class OnEmulator(EmulatedRunner):
        def run(self, inputs, *rest):
            ran.append(inputs["x"].shape)
            return super().run(inputs, *rest)

    model = parse(
        "g (float[N,16,H,4] x) => (float[N,16,H,4] y) { c = Conv(x, w)  r = Relu(c)  y = Conv(r, w) }",
        w=(16, 16, 1, 1),
    )
    options = {"shapes": {"x": [(8, 16, 4, 4)] * 3}, "calibration": [noise(2, 16, 4, 4), noise(1, 16, 5, 4)]}
    on_cpu = build(model, **options)
    monkeypatch.setattr("camshaft.builder.workshop.Workshop.gpu", SimpleNamespace(target="sm_90"))
    monkeypatch.setattr("camshaft.builder.workshop.Workshop.compile", lambda *_: ())
    monkeypatch.setattr("camshaft.runtime.cuda.runner.CudaRunner.for_engine", lambda c, _: OnEmulator(c))
    assert error(build(model, **options), model) == pytest.approx(error(on_cpu, model), rel=0.2)
    assert ran == [(1, 16, 4, 4)] * 4  # For overflows, and for ranges.
