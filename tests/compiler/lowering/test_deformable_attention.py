"""Deformable attention as exporters spell it with GridSample: fusion alone must make it one kernel."""

import pytest

from tests.compiler.depths import RUNNING_DEPTHS, Case, parse


def attention(levels, queries, heads, width, dtype="float", points=4):
    """With its value and output projections, which decide the layout."""
    pixels, channels, count = sum(h * w for h, w in levels), heads * width, len(levels)
    numbers = {
        "lengths": [h * w for h, w in levels],
        "grid_shape": [-1, queries, points, 2],
        "stack_axis": [3],
        "samples_shape": [-1, width, queries, count * points],
        "weights_shape": [-1, 1, queries, count * points],
        "last": [-1],
        "result_shape": [-1, channels, queries],
    }
    lines = []
    for n, level in enumerate(levels):
        numbers |= {f"image_shape{n}": [-1, width, *level], f"level{n}": n}
        lines.append(f"""
            t{n} = Transpose<perm=[0,2,1]>(v{n})  image{n} = Reshape(t{n}, image_shape{n})
            g{n} = Gather<axis=3>(grids, level{n})  h{n} = Transpose<perm=[0,2,1,3,4]>(g{n})
            grid{n} = Reshape(h{n}, grid_shape)  s{n} = GridSample(image{n}, grid{n})
            u{n} = Unsqueeze(s{n}, stack_axis)""")
    values, samples = (", ".join(f"{letter}{n}" for n in range(count)) for letter in "vu")
    text = f"""g ({dtype}[N,{pixels},{channels}] x, {dtype}[N,{queries},{heads},{count},{points},2] grids,
        {dtype}[N,{queries},{heads},{count},{points}] weights) => ({dtype}[N,{queries},{channels}] y) {{
        value = MatMul(x, into)  {values} = Split<axis=1>(value, lengths)  {"".join(lines)}
        stack = Concat<axis=3>({samples})  samples = Reshape(stack, samples_shape)
        a = Transpose<perm=[0,2,1,3,4]>(weights)  b = Reshape(a, weights_shape)  terms = Mul(samples, b)
        sums = ReduceSum<keepdims=0>(terms, last)  c = Reshape(sums, result_shape)
        d = Transpose<perm=[0,2,1]>(c)  y = MatMul(d, out) }}"""
    model = parse(text, into=(channels, channels), out=(channels, channels), **numbers)
    rests = {"x": (pixels, channels), "weights": (queries, heads, count, points)}
    rests["grids"] = (*rests["weights"], 2)
    return Case(model, {name: [(n, *rest) for n in (1, 2, 3)] for name, rest in rests.items()})


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
def test_matches_onnx_runtime(depth):
    attention([(4, 5), (2, 3)], queries=5, heads=2, width=8, points=2).check(depth)


def test_is_one_kernel_between_its_projections():
    case = attention([(100, 150), (50, 75), (25, 38), (13, 19)], 900, heads=8, width=32, dtype="float16")
    assert [launch.kind for launch in case.plan().launches] == ["matmul", "pointwise", "matmul"]
