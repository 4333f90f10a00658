import numpy as np
import pytest

from camshaft.builder.profiles import make_profiles
from camshaft.core.dtypes import DType
from camshaft.core.errors import OptionError
from camshaft.core.index import Symbol
from camshaft.engine.contents import TensorInfo


def inputs(**shapes):
    return [TensorInfo(name, DType.FLOAT32, shape) for name, shape in shapes.items()]


def test_ranges_become_symbols_and_single_sizes_integers():
    shapes = {"x": [(1, 3, 32, 9), (4, 3, 32, 10), (16, 3, 32, 11)]}
    (profile,) = make_profiles(inputs(x=("import os", 3, "h", "w")), shapes)
    assert profile.shapes == {"x": (Symbol("s0", 1, 16), 3, 32, Symbol("s1", 9, 11))}
    assert profile.optimum == {"s0": 4, "s1": 10}


def test_several_profiles_and_an_input_of_unknown_rank():
    profiles = make_profiles(inputs(x=None), [{"x": np.array([2, 3, 4])}, {"x": (5, 6)}])
    assert [profile.shapes for profile in profiles] == [{"x": (2, 3, 4)}, {"x": (5, 6)}]


@pytest.mark.parametrize(("axis", "most", "symbols"), [("n", 8, 1), ("n", 9, 2), ("?", 8, 2)])
def test_axes_share_a_symbol_if_name_and_range_agree(axis, most, symbols):
    shapes = {"a": [(1,), (2,), (8,)], "b": [(1,), (2,), (most,)]}
    assert len(make_profiles(inputs(a=(axis,), b=(axis,)), shapes)[0].symbols) == symbols


def test_an_input_without_a_shape_follows_axes_of_the_same_name(caplog):
    (profile,) = make_profiles(inputs(ids=("n", "t"), mask=("n", "t")), {"ids": [(1, 4), (2, 8), (32, 64)]})
    assert profile.shapes["mask"] == profile.shapes["ids"]
    assert not caplog.messages


def test_the_default_batch_is_announced_once(caplog):
    (profile,) = make_profiles(inputs(a=("n", 3), b=("n",), c=(2,), d=()), None)
    batch = Symbol("s0", 1, 8)
    assert (profile.shapes, profile.optimum) == (
        {"a": (batch, 3), "b": (batch,), "c": (2,), "d": ()},
        {"s0": 1},
    )
    (message,) = caplog.messages
    assert "--max-shapes" in message


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"(?s)Axis 2 \(height\) of the input 'image'.*--shapes"),
        ({"imge": (1, 3, 8)}, "Did you mean 'image'"),
        ({"image": (1, 4, 8)}, "fixes axis 1 at 3"),
        ({"image": (1, 3)}, "with 3 axes"),
        ({"image": [(1, 3, 8), (1, 3), (1, 3, 8)]}, "with 3 axes"),
        ({"image": [(4, 3, 8), (2, 3, 8), (8, 3, 8)]}, "minimum 4, optimum 2"),
        ({"image": [(1, 3, 8), (2, 3, 9), (8, 3, 8)]}, "Axis 2"),
        ({"image": (0, 3, 8)}, "a size from 1"),
        ({"image": (-1, 3, 8)}, "a size from 1"),
        ({"image": (1.5, 3, 8)}, "whole numbers"),
        ({"image": "1x3x8"}, "whole numbers"),
        ({"image": [(1, 3, 8), (2, 3, 8)]}, "or three"),
        ((1, 3, 8), "do not name their inputs"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(OptionError, match=message):
        make_profiles(inputs(image=("n", 3, "height")), shapes)
