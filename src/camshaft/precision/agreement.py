"""How far a graph's outputs are from the FP32 model's, where there are no labels."""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from camshaft.core.dtypes import Array
from camshaft.precision.picks import following_picks, showing_picks
from camshaft.precision.probing import on_cpu
from camshaft.precision.samples import Feed, Samples

_MOST_BYTES = 256 << 20
"""Of the FP32 model's outputs. Further samples are not used."""
_CONFIDENT = 0.3
"""Rows whose best class has less than this probability, on average, are not taken for class scores."""

Loss = Callable[[Array, Array], float]


class Agreement:
    def __init__(self, fp32: ir.Model, samples: Samples, numbers: Iterable[int], classes: int = 0) -> None:
        """`classes` is how many the model is known to score."""
        self._samples = samples
        self._expected: dict[int, Feed] = {}
        self._picks: dict[int, Feed] = {}
        room = _MOST_BYTES
        probe, picks = showing_picks(fp32)
        with on_cpu(probe) as run:
            for number in numbers:
                outputs = run(next(samples.read([number])))
                self._picks[number] = {name: outputs.pop(name) for name in picks}
                self._expected[number] = {k: v for k, v in outputs.items() if isinstance(v, np.ndarray)}
                if (room := room - sum(array.nbytes for array in self._expected[number].values())) < 0:
                    break
        first = next(iter(self._expected.values()))
        self._losses = {
            name: _loss_for([found[name] for found in self._expected.values()], classes) for name in first
        }

    @property
    def measure(self) -> str:
        kinds = dict.fromkeys(_MEASURES[loss] for loss in self._losses.values())
        count = len(self._expected) * (self._samples.batch or 1)
        return f"{' and '.join(kinds)} with the FP32 model on {count} calibration samples"

    def distance(self, model: ir.Model) -> float:
        """The relative error, as a root mean square over samples and outputs."""
        return float(np.sqrt(self._mean_losses(model, dict.fromkeys(self._losses, _squared_error)).mean()))

    def drop(self, model: ir.Model) -> float:
        """The points of agreement that the worst output loses."""
        return 100 * float(self._mean_losses(model, self._losses).max())

    def _mean_losses(self, model: ir.Model, losses: dict[str, Loss]) -> Array:
        rows = []
        with on_cpu(following_picks(model)) as run, np.errstate(all="ignore"):
            for number, feed in zip(self._expected, self._samples.read(self._expected), strict=True):
                actual, expected = run(feed | self._picks[number]), self._expected[number]
                rows.append([_judged(loss, actual[name], expected[name]) for name, loss in losses.items()])
        return np.asarray(np.mean(rows, axis=0))


def _judged(loss: Loss, actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return 1.0
    if not _is_float(expected):
        return _mismatch(actual, expected)
    finite = np.isfinite(expected)
    actual, expected = (np.where(finite, array, 0).astype(np.float64) for array in (actual, expected))
    if np.array_equal(actual, expected):
        return 0.0
    return loss(actual, expected) if np.isfinite(actual).all() and actual.any() and expected.any() else 1.0


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def _loss_for(outputs: list[Array], classes: int) -> Loss:
    if not _is_float(outputs[0]):
        return _mismatch
    if not all(_holds_rows(output) for output in outputs):
        return _angle
    if outputs[0].shape[1] == classes or all(_are_probabilities(x.astype(np.float64)) for x in outputs):
        return _lost_probability
    # They may be logits, or an embedding that only looks like them, so both measures must hold.
    confidence = np.mean([_probabilities(output.astype(np.float64)).max(axis=1).mean() for output in outputs])
    return _both if confidence >= _CONFIDENT else _angle


def _holds_rows(output: Array) -> bool:
    return output.ndim > 1 and output.size > 0 and output[0].size == output.shape[1] > 1


def _are_probabilities(scores: Array) -> bool:
    return bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))


def _probabilities(scores: Array) -> Array:
    scores = scores.reshape(len(scores), -1)
    if _are_probabilities(scores):
        return scores
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _lost_probability(actual: Array, expected: Array) -> float:
    """The top-1 accuracy lost if the FP32 model's probabilities are true. A close call costs little."""
    odds = _probabilities(expected)
    chosen = actual.reshape(odds.shape).argmax(axis=1)
    return float(np.mean(odds.max(axis=1) - odds[np.arange(len(odds)), chosen]))


def _angle(actual: Array, expected: Array) -> float:
    """One less the cosine, with a change of length counted like one of direction."""
    return min(_squared_error(actual, expected) / 2, 1.0)


def _both(actual: Array, expected: Array) -> float:
    return max(_lost_probability(actual, expected), _angle(actual, expected))


def _mismatch(actual: Array, expected: Array) -> float:
    return float(np.mean(actual != expected)) if expected.size else 0.0


def _squared_error(actual: Array, expected: Array) -> float:
    return float(np.square(actual - expected).sum() / np.square(expected).sum())


_MEASURES: dict[Loss, str] = {
    _lost_probability: "margin-weighted top-1 agreement",
    _angle: "similarity",
    _both: "margin-weighted top-1 agreement and similarity",
    _mismatch: "equality",
}
