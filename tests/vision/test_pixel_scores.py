import numpy as np
import pytest
from sklearn import metrics

from camshaft.core.errors import InputError
from camshaft.vision.confusion import Confusion
from camshaft.vision.pixel_scores import count_pixels, mean_figures


def test_the_figures_are_scikit_learns():
    """Class 20 is never predicted, 21 is never true, and most never occur."""
    random = np.random.default_rng(0)
    truth = random.choice(np.uint8([0, 1, 20, 29, 255]), (3, 20, 30))
    right = np.isin(truth, [0, 1, 29]) & (random.random(truth.shape) < 0.6)
    predicted = np.where(right, truth, random.choice(np.uint8([0, 1, 21]), truth.shape))
    confusion = Confusion(30)
    confusion.counts += sum(count_pixels(*pair, 30) for pair in zip(truth, predicted, strict=True))

    pair, macro = (truth[truth < 30], predicted[truth < 30]), {"average": "macro", "zero_division": 0}
    assert mean_figures(confusion) == pytest.approx(
        {
            "miou": metrics.jaccard_score(*pair, **macro),
            "mf1": metrics.f1_score(*pair, **macro),
            "mprecision": metrics.precision_score(*pair, **macro),
            "mrecall": metrics.recall_score(*pair, **macro),
            "acc": metrics.accuracy_score(*pair),
        }
    )


def test_truth_with_nothing_to_score_is_an_error():
    with pytest.raises(InputError, match="No pixel"):
        mean_figures(Confusion(2))
