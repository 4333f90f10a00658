"""Fourier transforms, windows and mel filters, against NumPy's FFT and ONNX Runtime."""

import numpy as np
import pytest

from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches, parse


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("length", [None, 5, 12])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_dft(kind, length, depth):
    parts = 1 if kind == "rfft" else 2
    text = f"""g (float[2,L,3,{parts}] x) => (float[2,?,3,?] y) {{
        y = DFT<inverse={int("i" in kind)}, onesided={int("r" in kind)}>
            (x, {"n" if length else '""'}, axis) }}"""
    model = parse(text, n=np.int64(length or 0), axis=np.int64(1))
    case = Case(model, {"x": [(2, samples, 3, parts) for samples in (2, 7, 10)]})
    run = case.runner(depth)
    for inputs in case.samples():
        signal = inputs["x"][..., 0] if parts == 1 else inputs["x"] @ [1, 1j]
        result = getattr(np.fft, kind)(signal, length, axis=1)
        expected = np.stack([result.real, result.imag][: 1 if kind == "irfft" else 2], -1)
        assert_matches(run(inputs), {"y": expected.astype(np.float32)}, 1e-5)


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("window", ["HannWindow", "HammingWindow<periodic=0>", "BlackmanWindow"])
def test_mel_spectrogram(window, depth):
    text = f"""g (float[N,L,1] x) => (float[N,?,6] y) {{
        window = {window}(length)  spectrum = STFT(x, step, window)
        squares = Mul(spectrum, spectrum)  power = ReduceSum<keepdims=0>(squares, last)
        filters = MelWeightMatrix(bands, length, rate, low, high)  y = MatMul(power, filters) }}"""
    integers = {"length": 32, "step": 10, "bands": 6, "rate": 8000, "last": [-1]}
    model = parse(text, **integers, low=np.float32(100), high=np.float32(3800))
    Case(model, {"x": [(1, 32, 1), (2, 60, 1), (2, 95, 1)]}).check(depth)
