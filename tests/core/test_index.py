"""The index algebra against brute force."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camshaft.core import codec, index
from camshaft.core.index import Count, Expr, Symbol, Var, coordinate
from camshaft.core.shapes import flatten, unflatten

N, W = Symbol("n", 1, 3), Symbol("w", 2, 5)
I, J, K = coordinate("i", 12), coordinate("j", W), Var("k", -3, 4)  # noqa: E741
POINTS = [
    {N: n, W: w, I: i, J: j, K: k}
    for n, w, i, k in itertools.product(range(1, 4), range(2, 6), range(12), range(-3, 5))
    for j in range(w)
]
GRID = {variable: np.array([point[variable] for point in POINTS]) for variable in POINTS[0]}
OPERATIONS = {
    "+": (operator.add, np.add),
    "-": (operator.sub, np.subtract),
    "*": (operator.mul, np.multiply),
    "//": (operator.floordiv, np.floor_divide),
    "%": (operator.mod, np.mod),
    "min": (index.minimum, np.minimum),
    "max": (index.maximum, np.maximum),
}

divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, W, N, ("*", W, 2), ("*", N, W), ("+", W, 1), ("//", W, 2)])


def compound(parts):
    digits = st.builds(
        lambda x, d, b: ("+", ("*", ("%", ("//", x, d), b), d), ("%", x, d)), parts, divisors, divisors
    )
    return st.one_of(
        st.tuples(st.sampled_from(["+", "+", "-", "min", "max"]), parts, parts),
        st.tuples(st.sampled_from(["*", "//", "%"]), parts, divisors),
        st.builds(lambda high, d, low: ("+", ("*", high, d), low), parts, divisors, parts),
        digits,
    )


trees = st.recursive(st.sampled_from([N, W, I, J, K]) | st.integers(-5, 9), compound, max_leaves=7)


def simplified(tree):
    return OPERATIONS[tree[0]][0](*map(simplified, tree[1:])) if isinstance(tree, tuple) else tree


def by_brute_force(tree, grid=GRID):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][1](*(by_brute_force(part, grid) for part in tree[1:]))
    return grid[tree] if isinstance(tree, Var) else np.full(len(POINTS), tree)


@settings(max_examples=1500)
@given(trees)
def test_simplifying_keeps_every_value_and_claims_only_what_is_true(tree):
    expression, expected = simplified(tree), by_brute_force(tree)
    assert (index.evaluate(expression, GRID) == expected).all()
    low, high = index.bounds(expression)
    assert low <= expected.min() and expected.max() <= high
    assert np.abs(expected).max() <= index.reach(expression)
    assert not index.never_negative(expression) or expected.min() >= 0


@settings(max_examples=300)
@given(trees, trees)
def test_substituting_is_composing(outer, inner):
    inner = ("%", inner, 12)
    composed = index.substitute(simplified(outer), {I: simplified(inner)})
    assert (index.evaluate(composed, GRID) == by_brute_force(outer, GRID | {I: by_brute_force(inner)})).all()


@settings(max_examples=200)
@given(trees)
def test_expressions_survive_encoding(tree):
    (decoded,) = codec.decode(tuple[int | Expr], codec.encode((simplified(tree),)))
    assert (index.evaluate(decoded, GRID) == by_brute_force(tree)).all()


@pytest.mark.parametrize(
    "shape", [(4, 7, 6), (N, 7, 1, 6), (N, W, Symbol("h", 1, 9), 8), (N, (W + 1) // 2, W // 2 + 1)]
)
def test_flattening_undoes_unflattening(shape):
    flat = coordinate("flat", np.prod(shape, dtype=object))
    assert flatten(unflatten(flat, shape), shape) == flat
    at = tuple(coordinate(f"i{axis}", extent) for axis, extent in enumerate(shape))
    assert unflatten(flatten(at, shape), shape) == at


def test_a_tile_inside_one_tap_splits_into_scalars_and_lanes():
    turn, lane = coordinate("turn", 18), coordinate("lane", 32)
    assert divmod_of(turn * 32 + lane, 64) == (turn // 2, turn % 2 * 32 + lane)


def divmod_of(value, divisor):
    return value // divisor, value % divisor


def test_two_strided_sizes_have_one_form():
    height = Symbol("h", 8, 999)
    assert ((height - 1) // 2 + 1 - 1) // 2 + 1 == (height + 3) // 4


@settings(max_examples=200)
@given(trees)
def test_capacity_bounds_every_count(tree):
    count = Count("c", 0, 11)
    capacity = index.at_capacity(index.substitute(simplified(tree), {I: count, J: 0, K: 0}))
    assert not index.counts_in(capacity)
    assert (
        index.evaluate(capacity, GRID) >= by_brute_force(tree, GRID | {J: GRID[J] * 0, K: GRID[K] * 0})
    ).all()


def test_an_expression_has_no_truth_value():
    with pytest.raises(TypeError, match="no truth value"):
        bool(N)
