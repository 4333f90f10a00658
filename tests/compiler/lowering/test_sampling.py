"""Transposed convolutions, and the operators that sample images, against ONNX Runtime."""

import numpy as np
import pytest

from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches, parse

SIZES = {"x": [(1, 4, 2, 3), (2, 4, 3, 4), (2, 4, 6, 5)]}


def transposed(attributes, weights, launches, dtype="float", shape="N,4,H,W", shapes=SIZES, groups=1):
    text = f"""g ({dtype}[{shape}] x) => ({dtype}[{",".join("?" * len(weights))}] y) {{
        c = ConvTranspose<group={groups}, {attributes}>(x, w, b)  y = Relu(c) }}"""
    model = parse(text, w=weights, b=(weights[1] * groups,))
    return Case(model, shapes, launches, tolerance=1e-5 if dtype == "float" else 3e-3)


def grid_sample(mode, padding, corners=0, rank=2, dtype="float"):
    inner, outer = ("H,W", "5,Q") if rank == 2 else ("2,H,W", "2,3,Q")
    text = f"""g ({dtype}[N,3,{inner}] x, {dtype}[N,{outer},{rank}] grid) => ({dtype}[N,3,{outer}] y) {{
        y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, grid) }}"""
    depth, rows = ((), (5,)) if rank == 2 else ((2,), (2, 3))
    shapes = {
        "x": [(n, 3, *depth, h, w) for n, h, w in [(1, 2, 3), (2, 3, 4), (2, 6, 5)]],
        "grid": [(n, *rows, q, rank) for n, q in [(1, 1), (2, 3), (2, 7)]],
    }
    return Case(parse(text), shapes, launches=1, tolerance=1e-5 if dtype == "float" else 2e-3)


def affine_grid(rank, corners):
    text = f"""g (float[N,{rank},{rank + 1}] theta, float[N,1,{"3," * (rank - 2)}H,4] x)
        => (float[{",".join("?" * (rank + 2))}] y) {{
        size = Shape(x)  y = AffineGrid<align_corners={corners}>(theta, size) }}"""
    shapes = {
        "theta": [(n, rank, rank + 1) for n in (1, 2, 3)],
        "x": [(n, 1, *[3] * (rank - 2), n + 1, 4) for n in (1, 2, 3)],
    }
    return Case(parse(text), shapes, launches=1)


def deform_conv():
    text = """g (float[N,4,5,6] x, float[N,24,3,4] offset, float[N,12,3,4] mask) => (float[N,6,3,4] y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,1,0,1]>
            (x, w, offset, b, mask) }"""
    rests = {"x": (4, 5, 6), "offset": (24, 3, 4), "mask": (12, 3, 4)}
    shapes = {name: [(n, *rest) for n in (1, 2, 3)] for name, rest in rests.items()}
    return Case(parse(text, w=(6, 2, 2, 3), b=(6,)), shapes, launches=2)


def col2im():
    text = """g (float[N,12,16] x) => (float[N,2,7,8] y) {
        y = Col2Im<strides=[2,2], dilations=[1,2], pads=[1,1,0,2]>(x, size, block) }"""
    model = parse(text, size=np.array([7, 8]), block=np.array([2, 3]))
    return Case(model, {"x": [(n, 12, 16) for n in (1, 2, 3)]}, launches=1)


CASES = {
    "kernel_of_one_stride": lambda: transposed("strides=[2,2]", (4, 3, 2, 2), 1),
    "overlapping_kernel": lambda: transposed("strides=[2,2], pads=[1,1,1,1]", (4, 3, 4, 4), 1, "float16"),
    "output_padding": lambda: transposed(
        "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", (4, 3, 3, 3), 1, groups=2
    ),
    "dilated": lambda: transposed("strides=[3,4], dilations=[2,2], pads=[0,1,2,0]", (4, 2, 3, 3), 1),
    "depthwise": lambda: transposed("strides=[2,3], pads=[1,0,1,1]", (4, 2, 4, 2), 1, groups=4),
    "same_upper": lambda: transposed('strides=[2,1], auto_pad="SAME_UPPER"', (4, 2, 3, 2), 1),
    "same_lower": lambda: transposed('strides=[2,1], auto_pad="SAME_LOWER"', (4, 2, 3, 2), 1),
    "output_shape": lambda: transposed(
        "strides=[3], output_shape=[13]", (4, 2, 4), 2, "float", "2,4,5", None
    ),
    "volume": lambda: transposed("strides=[1,2,2]", (2, 3, 2, 2, 2), 1, "float", "1,2,3,2,3", None),
    "grid_linear": lambda: grid_sample("linear", "zeros"),
    "grid_half": lambda: grid_sample("linear", "border", dtype="float16"),
    "grid_cubic": lambda: grid_sample("cubic", "reflection"),
    "grid_volume": lambda: grid_sample("linear", "zeros", corners=1, rank=3),
    "affine_plane": lambda: affine_grid(2, corners=0),
    "affine_volume": lambda: affine_grid(3, corners=1),
    "deform_conv": deform_conv,
    "col2im": col2im,
}


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, depth):
    CASES[name]().check(depth)


@pytest.mark.parametrize("name", CASES)
def test_launch_count(name):
    case = CASES[name]()
    assert len(case.plan().launches) == case.launches


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_every_grid_sample_mode(mode, padding, corners):
    grid_sample(mode, padding, corners).check("evaluator")


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_samples_far_outside_are_zero_whatever_the_image_holds(depth):
    grid = np.broadcast_to(np.float32([1e30, -np.inf, 9, -9, 3e9])[:, None, None], (1, 5, 1, 2))
    inputs = {"x": np.full((1, 3, 2, 3), np.inf, np.float32), "grid": grid.copy()}
    np.testing.assert_array_equal(grid_sample("linear", "zeros").runner(depth)(inputs)["y"], 0)


def test_two_images_on_one_grid_store_no_coordinates():
    text = """g (float[1,3,5,5] a, float[1,3,5,5] b, float[1,4,4,2] grid)
        => (float[1,3,4,4] y, float[1,3,4,4] z) {
        y = GridSample(a, grid)  z = GridSample(b, grid) }"""
    assert len(Case(parse(text)).plan().launches) == 2


def test_a_pointwise_convolution_of_few_channels_is_not_padded():
    text = "g (float[1,3,5,5] x) => (float[1,8,5,5] y) { y = Conv(x, w) }"
    assert len(Case(parse(text, w=(8, 3, 1, 1))).plan().launches) == 1


REGIONS = np.float32(
    [[1, 2, 11, 9], [0, 0, 18, 14], [-9, -30, 70, 41], [4.5, 3.2, 5.1, 3.9], [3, 3, 3, 3], [30, 2, 40, 9]]
)
OWNERS = np.array([0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 2), ("max", 2), ("avg", 0)])
def test_roi_align(mode, samples, transform, depth):
    text = f"""g (float[2,3,7,9] x, float[R,4] regions, int64[R] owners) => (float[R,3,2,3] y) {{
        y = RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, mode="{mode}",
            sampling_ratio={samples}, coordinate_transformation_mode="{transform}">(x, regions, owners) }}"""
    case = Case(parse(text), {"regions": [(1, 4), (4, 4), (8, 4)], "owners": [(1,), (4,), (8,)]})
    inputs = next(case.samples()) | {"regions": REGIONS, "owners": OWNERS}
    assert_matches(case.runner(depth)(inputs), case.reference(inputs), 1e-5)
    assert not samples or len(case.plan().launches) == 1


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_max_roi_pool(depth):
    text = """g (float[2,3,7,9] x, float[6,5] regions) => (float[6,3,2,3] y) {
        y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, regions) }"""
    case = Case(parse(text))
    inputs = next(case.samples()) | {"regions": np.column_stack([OWNERS, REGIONS]).astype(np.float32)}
    assert_matches(case.runner(depth)(inputs), case.reference(inputs), 0)


@pytest.mark.parametrize("name", ["overlapping_kernel", "grid_linear"])
def test_cross_compiles(name):
    assert CASES[name]().compile("sm_90").programs
