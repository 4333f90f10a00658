"""Resize and Upsample against ONNX Runtime."""

import numpy as np
import pytest

from camshaft.compiler.pipeline import find_blockers
from tests.compiler.depths import RUNNING_DEPTHS, Case, parse

SIZES = {"x": [(1, 3, 3, 4), (2, 3, 5, 7), (2, 3, 10, 9)]}
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]


def attributes(**values):
    return ", ".join(f'{k}="{v}"' if isinstance(v, str) else f"{k}={v}" for k, v in values.items())


def scaled(scales, dtype="float", shape="N,3,H,W", shapes=SIZES, roi=(), tolerance=1e-5, **values):
    text = f"""g ({dtype}[{shape}] x) => ({dtype}[?,?,?,?] y) {{
        y = Resize<{attributes(**values)}>(x, roi, scales) }}"""
    model = parse(text, roi=np.array(roi, np.float32), scales=np.array(scales, np.float32))
    return Case(model, shapes, tolerance=tolerance)


def sized_like_another(**values):
    text = f"""g (float[N,3,H,W] x, float[P,Q] like) => (float[?,?,?,?] y) {{
        sizes = Shape(like)  y = Resize<axes=[2,3], {attributes(**values)}>(x, "", "", sizes) }}"""
    return Case(parse(text), SIZES | {"like": [(1, 2), (11, 3), (13, 20)]})


def old(op, opset, mode, scales):
    call = f'{op}<mode="{mode}", scales={scales}>(x)' if opset == 7 else f'{op}<mode="{mode}">(x, s)'
    text = f"g (float[N,3,H,W] x) => (float[?,?,?,?] y) {{ y = {call} }}"
    return Case(parse(text, opset, s=np.array(scales, np.float32)), SIZES)


def scaled_by_sizes():
    """As exporters spelt a target size before Resize took one."""
    text = """g (float[N,3,H,W] x, float[P,Q] like) => (float[?,?,?,?] y) {
        wanted = Shape(like)  top = Cast<to=1>(wanted)
        shape = Shape(x)  size = Gather(shape, spatial)  bottom = Cast<to=1>(size)
        ratios = Div(top, bottom)  scales = Concat<axis=0>(ones, ratios)  y = Upsample(x, scales) }"""
    model = parse(text, 9, spatial=np.array([2, 3]), ones=np.ones(2, np.float32))
    return Case(model, SIZES | {"like": [(6, 9), (11, 13), (13, 20)]})


CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
ONE_LAUNCH = {
    "doubled": lambda: scaled([1, 1, 2, 3], mode="nearest"),
    "nearest_integers": lambda: scaled([1, 1, 1.7, 0.6], "uint8", mode="nearest"),
    "linear_static": lambda: scaled([1, 1, 2.5, 0.7], shape="2,3,5,10", shapes=None, mode="linear"),
    "linear_half": lambda: scaled([1, 1, 2, 2], "float16", tolerance=2e-3, mode="linear"),
    "linear_to_sizes": lambda: sized_like_another(mode="linear"),
    "nearest_to_sizes": lambda: sized_like_another(mode="nearest"),
    "cubic_to_sizes": lambda: sized_like_another(mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    "crop": lambda: scaled([1, 1, 2, 1.5], roi=[0, 0, -0.21, 0.3, 1, 1, 0.9, 1.37], mode="linear", **CROP),
    "upsample_7": lambda: old("Upsample", 7, "linear", [1.0, 1.0, 2.0, 1.5]),
    "upsample_9": lambda: old("Upsample", 9, "nearest", [1.0, 1.0, 2.0, 1.5]),
    "resize_10": lambda: old("Resize", 10, "nearest", [1.0, 1.0, 0.6, 1.5]),
}
CASES = ONE_LAUNCH | {
    "scaled_by_sizes": scaled_by_sizes,
    "same_size": lambda: scaled([1, 1, 1.05, 1.05], shape="2,3,5,10", shapes=None, mode="linear"),
    "antialiased": lambda: scaled([1, 1, 0.4, 0.6], mode="cubic", antialias=1),
    "antialiased_to_sizes": lambda: sized_like_another(mode="linear", antialias=1, exclude_outside=1),
    "not_larger": lambda: sized_like_another(mode="linear", keep_aspect_ratio_policy="not_larger"),
    "not_smaller": lambda: sized_like_another(mode="nearest", keep_aspect_ratio_policy="not_smaller"),
}


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, depth):
    CASES[name]().check(depth)


@pytest.mark.parametrize("name", ONE_LAUNCH)
def test_is_one_launch(name):
    assert len(ONE_LAUNCH[name]().plan().launches) == 1


@pytest.mark.parametrize("scales", [[1, 1, 2, 3], [1, 1, 0.7, 1.3]])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "mode", ["linear", "cubic", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_every_mode_with_every_transform(mode, transform, scales):
    chosen = {"mode": mode} if mode in ("linear", "cubic") else {"mode": "nearest", "nearest_mode": mode}
    scaled(scales, coordinate_transformation_mode=transform, **chosen).check("evaluator")


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_breaks_ties_as_onnx_runtime_does(rounding):
    case = sized_like_another(mode="nearest", nearest_mode=rounding)
    run = case.runner("evaluator")
    for old_size in range(4, 10):
        for height, width in zip(range(1, 14), range(20, 7, -1), strict=True):
            image = np.arange(3 * old_size**2, dtype=np.float32).reshape(1, 3, old_size, old_size)
            inputs = {"x": image, "like": np.zeros((height, width), np.float32)}
            np.testing.assert_array_equal(run(inputs)["y"], case.reference(inputs)["y"])


def test_interpolated_integers_are_refused():
    case = scaled([1, 1, 2, 2], "uint8", mode="linear")
    (blocker,) = find_blockers(case.model, case.profile)
    assert "integers" in blocker.reason


def test_cross_compiles():
    assert CASES["linear_to_sizes"]().compile("sm_90").programs


def test_scales_that_round_to_another_size_are_left_to_the_host():
    case = scaled_by_sizes()
    case = Case(case.proto, {"x": [(1, 3, h, 8) for h in (40, 40, 42)], "like": (64, 8)})
    assert [blocker.op for blocker in find_blockers(case.model, case.profile)] == ["Upsample"]
