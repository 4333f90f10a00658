"""A kernel that Triton compiles into a race is refused, and its sound relatives are not."""

import pytest
import triton
import triton.language as tl
from packaging.version import Version

import camshaft
from camshaft import custom
from camshaft.api import contents_of
from camshaft.core.errors import CompileError
from tests.custom.plugins import parse


@triton.jit
def tile_loop(x, w, y, DOES: tl.constexpr, STAGES: tl.constexpr):
    lanes, sums = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    squares = sums
    for start in tl.range(0, 512, 64, num_stages=STAGES):
        at = lanes[:, None] * 512 + start + lanes[None, :]
        tile = tl.load(x + at)
        if DOES != "product":
            squares += tile.to(tl.float32) * tile
        if DOES != "squares":
            sums = tl.dot(tile, tl.trans(tl.load(w + at)), sums)
    tl.store(y + lanes[:, None] * 64 + lanes[None, :], sums + tl.sum(squares, 1)[:, None])


@triton.jit
def two_loops(x, w, y, FIRST: tl.constexpr, SECOND: tl.constexpr, STAGES: tl.constexpr):
    tile_loop(x, w, y, FIRST, STAGES)
    tile_loop(w, x, y + 64 * 64, SECOND, STAGES)


def build(first, second, stages, target):
    loops = custom.KernelOp(
        "Loops",
        shape=lambda x, w: (128, 64),
        reference=lambda x, w: pytest.fail("Nothing is run."),
        kernel=two_loops,
        launch=lambda x, w: custom.Launch(1, {"FIRST": first, "SECOND": second, "STAGES": stages}, stages=1),
    )
    custom.register(loops)
    model = parse("(float16[64, 512] x, float16[64, 512] w) => (y) { y = Loops (x, w) }")
    return camshaft.build(model, device="cpu", targets=[target], check=False)


@pytest.mark.skipif(Version(triton.__version__) >= Version("3.10"), reason="its race is known up to 3.9")
@pytest.mark.parametrize(("first", "second", "stages"), [("both", "product", 3), ("product", "both", 2)])
def test_a_tile_with_a_second_use_is_refused(first, second, stages):
    with pytest.raises(CompileError, match=r"(?s)Loops .* overwrite the tile .* one stage"):
        build(first, second, stages, "sm_90")


@pytest.mark.parametrize(
    ("first", "second", "stages", "target"),
    [("product", "squares", 3, "sm_90"), ("both", "both", 1, "sm_90"), ("both", "both", 3, "sm_80")],
)
def test_separate_loops_one_stage_and_other_targets_are_sound(first, second, stages, target):
    assert [plan.target for plan in contents_of(build(first, second, stages, target)).plans] == [target]
