"""Fourier transforms, as matrix products, and the windows and filter banks that go with them."""

import functools
import math

import onnx_ir as ir

from camshaft.compiler.ir.assumptions import require, require_equal
from camshaft.compiler.ir.compute import cast, elementwise, equal, matmul, where, widen
from camshaft.compiler.ir.sources import iota
from camshaft.compiler.ir.tensor import Tensor
from camshaft.compiler.ir.views import along, move_axis, narrow, reshape, view
from camshaft.compiler.lowering.interpolation import per_element, steps_along
from camshaft.compiler.lowering.registry import Node, NoLowering, from_front, lowers
from camshaft.core import index
from camshaft.core.dtypes import DType
from camshaft.core.index import Dim
from camshaft.core.shapes import Coordinates

_LONGEST_TRANSFORM = 8192
"""The work grows with the square of the length, so beyond this the host's FFT is the better choice."""
_COSINE_SUMS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _size(node: Node, position: int, default: Dim = 0) -> Dim:
    return (node.sizes(position) or [default])[0]


def _output_type(node: Node) -> DType:
    return DType.of(ir.DataType(node.get("output_datatype", ir.DataType.FLOAT)).numpy())


def _cosines(quarter: Dim, dtype: DType) -> Tensor:
    """One turn in `4 * quarter` steps, as the sine of a small angle so that its zeros are exact."""
    steps = iota([4 * quarter], lambda at: index.maximum(quarter - at[0], at[0] - 3 * quarter))
    return cast(elementwise("sin", cast(steps, DType.FLOAT64) * (math.pi / 2) / quarter), dtype)


def _transform(signal: Tensor, length: Dim, bins: Dim, parts: int, inverse: bool) -> Tensor:
    """`[..., samples, real or complex]` as `[..., bins, parts]`, without normalising."""
    require(length - 1, "a positive length")
    require(2 - signal.shape[-1], "a last axis of 1 for a real signal, or 2 for a complex one")
    if index.bounds(length)[1] > _LONGEST_TRANSFORM:
        raise NoLowering(f"its length can be more than {_LONGEST_TRANSFORM}")
    signal = narrow(signal, -2, 0, index.minimum(signal.shape[-2], length))

    def angle(at: Coordinates) -> Coordinates:
        frequency, part, sample, signal_part = at
        turned = 4 * (frequency * sample % length) * (1 if inverse else -1)
        return ((turned + (signal_part - part + 8) * length) % (4 * length),)

    return matmul(
        signal, view(_cosines(length, signal.dtype), (bins, parts, *signal.shape[-2:]), angle), 0, 2
    )


@lowers("DFT")
def dft(node: Node) -> Tensor:
    (axis,) = node.ints(2, "axis") or [1 if node.opset < 20 else -2]
    axis, inverse = from_front(axis, node[0].rank), bool(node.get("inverse"))
    require(node[0].rank - 2 - axis, "an axis other than the last")
    signal, samples = widen(move_axis(node[0], axis, -2)), node[0].shape[axis]
    mirrored = inverse and node.get("onesided")
    length = _size(node, 1, default=2 * (samples - 1) if mirrored else samples)
    if mirrored:
        signal = narrow(signal, -2, 0, index.minimum(samples, length // 2 + 1))
        # Each bin stands for its mirror image too, unless it is its own.
        copies = iota(signal.shape[-2:-1], lambda at: 1 + index.minimum(2 * at[0] % length, 1))
        result = _transform(signal * along(cast(copies, signal.dtype), 0, 2), length, length, 1, inverse)
    else:
        result = _transform(signal, length, length // 2 + 1 if node.get("onesided") else length, 2, inverse)
    return cast(move_axis(result / length if inverse else result, -2, axis), node[0].dtype)


@lowers("STFT")
def stft(node: Node) -> Tensor:
    signal, step, window = widen(node[0]), _size(node, 1), node.optional(2)
    batch, samples, parts = signal.shape if signal.rank == 3 else (*signal.shape, 1)
    length = _size(node, 3, default=samples if window is None else window.shape[0])
    require(step - 1, "a positive step")
    require(samples - length, "a signal at least as long as a frame")
    frames = view(
        reshape(signal, (batch, samples, parts)),
        (batch, (samples - length) // step + 1, length, parts),
        lambda at: (at[0], at[1] * step + at[2], at[3]),
    )
    if window is not None:
        require_equal(window.shape[0], length, "a window as long as a frame")
        frames = frames * along(widen(window), 2, 4)
    bins = length // 2 + 1 if node.get("onesided", 1) else length
    return cast(_transform(frames, length, bins, 2, inverse=False), node[0].dtype)


@lowers(*_COSINE_SUMS)
def cosine_window(node: Node) -> Tensor:
    size = _size(node, 0)
    require(size, "a size that is not negative")
    angles = steps_along((size,), 0, DType.FLOAT64) * math.tau / (size - (not node.get("periodic", 1)))
    mean, *amplitudes = _COSINE_SUMS[node.op]
    if node.op == "HammingWindow" and node.opset >= 29:
        mean, amplitudes = node.get("alpha", 0.54), [-node.get("beta", 0.46)]
    waves = (elementwise("cos", angles * order) * amplitude for order, amplitude in enumerate(amplitudes, 1))
    return cast(functools.reduce(Tensor.__add__, waves) + mean, _output_type(node))


@lowers("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Tensor:
    bands, length = _size(node, 0), _size(node, 1)
    shape = (length // 2 + 1, bands)
    rate, low, high = (per_element(cast(reshape(node[at], ()), DType.FLOAT64), shape) for at in (2, 3, 4))
    # The mel scale's constant factor cancels between going there and coming back.
    low, high = elementwise("log1p", low / 700), elementwise("log1p", high / 700)
    frequency, band = (steps_along(shape, axis, DType.FLOAT64) for axis in range(2))
    pitches = (low + (band + corner) * ((high - low) / (bands + 2)) for corner in range(3))
    left, peak, right = (
        elementwise("floor", elementwise("expm1", mel) * 700 * (length + 1) / rate) for mel in pitches
    )
    slopes = where(frequency < peak, (frequency - left) / (peak - left), (right - frequency) / (right - peak))
    triangles = where((frequency > left) & (frequency < right), slopes, 0)
    return cast(where(equal(frequency, peak), 1, triangles), _output_type(node))
