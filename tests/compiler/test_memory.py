import itertools

from hypothesis import given
from hypothesis import strategies as st

from camshaft.compiler.memory import Lifetime, pack
from camshaft.engine.plan import ALIGNMENT
from tests.compiler.depths import Case, parse

lifetimes = st.builds(
    lambda nbytes, first, length: Lifetime(nbytes, first, first + length),
    st.integers(1, 2000),
    st.integers(0, 9),
    st.integers(0, 4),
)


@given(st.lists(lifetimes, max_size=14))
def test_buffers_that_are_alive_together_do_not_overlap(buffers):
    offsets = pack(buffers)
    assert all(offset % ALIGNMENT == 0 for offset in offsets)
    for (a, at_a), (b, at_b) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
        apart_in_time = a.last < b.first or b.last < a.first
        assert apart_in_time or at_a + a.nbytes <= at_b or at_b + b.nbytes <= at_a


def test_a_chain_of_layers_needs_two_buffers():
    layers = "  ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(9))
    case = Case(parse(f"g (float[16,16] t0) => (float[16,16] t9) {{ {layers} }}", w=(16, 16)))
    assert case.plan().arena_bytes == 2 * 16 * 16 * 4
