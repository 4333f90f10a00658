import numpy as np
import pytest

from camshaft.core.dtypes import DType
from camshaft.core.errors import InputError
from camshaft.core.index import Symbol
from camshaft.engine.contents import TensorInfo
from camshaft.engine.profile import Profile
from camshaft.runtime.binding import bind
from tests.runtime.engines import BATCH, inputs_of, profile_of, scale_and_add

IMAGES = scale_and_add(
    inputs=(TensorInfo("images", DType.FLOAT32, ("n", 3, "h", "w")),),
    profiles=(Profile({"images": (Symbol("n", 2, 8), 3, Symbol("h", 16, 32), 20)}, {"n": 4, "h": 16}),),
)


def refusal(contents, inputs):
    with pytest.raises(InputError) as raised:
        bind(contents, inputs)
    return str(raised.value)


def test_symbols_take_their_values_from_the_shapes():
    assert bind(scale_and_add(), inputs_of(7)) == (0, {BATCH: 7})


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["x", "bais"], "no input 'bais'.\nDid you mean 'bias'?"),
        (["Bias", "z"], "no input 'Bias'.\nDid you mean 'bias'?"),
        (["x"], "needs a value for 'bias'"),
        (["x", "bias", "mask"], "no input 'mask'.\nLeave it out. It takes 'x', 'bias'."),
    ],
)
def test_wrong_names(names, message):
    assert message in refusal(scale_and_add(), dict.fromkeys(names, np.zeros((1, 4), np.float32)))


def test_a_wrong_dtype_is_not_converted():
    message = refusal(IMAGES, {"images": np.zeros((2, 3, 16, 20))})
    assert "is float64, but the engine takes float32" in message


@pytest.mark.parametrize(
    ("shape", "cause", "remedy"),
    [
        ((3, 16, 20), "(2..8)x3x(16..32)x20: 4 axes, not 3", "Add the batch axis"),
        ((9, 3, 16, 20), "axis 0 must be from 2 to 8", "--max-shapes images:9x3x32x20"),
        ((9, 3, 16, 20), "shape 9x3x16x20", "max_batch_size=9"),
        ((1, 3, 32, 20), "axis 0 must be from 2 to 8", "--min-shapes images:1x3x16x20"),
        ((2, 3, 16, 24), "axis 3 must be 20", "--max-shapes images:8x3x32x24"),
        ((0, 3, 16, 20), "axis 0 must be from 2 to 8", "not empty"),
        ((9, 1, 16, 20), "axis 1 must be 3", "The model fixes that axis"),
        ((2, 16, 20, 3), "axis 1 must be 3", "transpose(0, 3, 1, 2)"),
    ],
)
def test_wrong_shapes(shape, cause, remedy):
    first, second = refusal(IMAGES, {"images": np.zeros(shape, np.float32)}).splitlines()
    assert cause in first and remedy in second


def test_inputs_must_agree_on_a_shared_size():
    message = refusal(scale_and_add(), {"x": inputs_of(2)["x"], "bias": inputs_of(3)["bias"]})
    assert "Axis 0 of input 'bias' is 3, but axis 0 of 'x' is 2" in message


def test_the_first_profile_that_fits_is_chosen():
    small, large = Symbol("batch", 1, 4), Symbol("batch", 4, 9)
    contents = scale_and_add(profiles=(profile_of(small, 1), profile_of(large, 4)))
    assert bind(contents, inputs_of(4)) == (0, {small: 4})
    assert bind(contents, inputs_of(5)) == (1, {large: 5})
    message = refusal(contents, inputs_of(10))
    assert "from 1 to 4" in message and "from 4 to 9" in message
