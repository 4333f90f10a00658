"""Small networks with the structures that 8-bit builds treat specially, and ways to look at their engines."""

import numpy as np
import onnx

import camshaft
from camshaft.analysis.engine_report import describe_engine
from camshaft.graph.packing import unpack
from tests.compiler.depths import parse
from tests.graph.models import noise, run

IMAGES = {"x": [(n, 3, 16, 16) for n in (1, 2, 4)]}
TOKENS = {"x": [(n, 6, 32) for n in (1, 2, 4)]}


def named_by_result(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def residual(opset=17, hostile=0.0):
    """A stem, a pool, a block with a projection, a plain block and a classifier.

    `hostile` rescales the channels between `a` and `b` by up to that power of ten. FP32 does not notice.
    """
    text = """g (float[N,3,16,16] x) => (float[N,16] y) {
        stem = Conv<strides=[2,2], pads=[3,3,3,3]>(x, w0, b0)  s1 = Relu(stem)
        pool = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(s1)
        a = Conv(pool, wa, ba)  a1 = Relu(a)  b = Conv<pads=[1,1,1,1]>(a1, wb, bb)
        shortcut = Conv(pool, ws, bs)  sum1 = Add(b, shortcut)  r1 = Relu(sum1)
        c = Conv<pads=[1,1,1,1]>(r1, wc, bc)  sum2 = Add(c, r1)  r2 = Relu(sum2)
        mean = GlobalAveragePool(r2)  flat = Flatten(mean)  y = Gemm<transB=1>(flat, wf, bf) }"""
    shapes = {"0": (16, 3, 7, 7), "a": (32, 16, 1, 1), "b": (32, 32, 3, 3), "s": (32, 16, 1, 1)}
    shapes |= {"c": (32, 32, 3, 3), "f": (16, 32)}
    weights = {
        f"w{k}": noise(*s, seed=ord(k)) / np.float32(np.sqrt(np.prod(s[1:]))) for k, s in shapes.items()
    }
    weights |= {f"b{k}": noise(s[0], seed=ord(k) + 1) / 10 for k, s in shapes.items()}
    factors = np.logspace(0, hostile, 32, dtype=np.float32)
    weights["wa"] *= factors[:, None, None, None]
    weights["ba"] *= factors
    weights["wb"] /= factors[:, None, None]
    return named_by_result(parse(text, opset, **weights))


def transformer(outlier=1.0):
    """A block whose norm has one channel `outlier` times as large as the rest, and weights to match."""
    text = """g (float[N,6,32] x) => (float[N,6,32] y) {
        n = LayerNormalization(x, gain)  up = MatMul(n, wu)  u = Add(up, bu)  g = Gelu(u)
        down = MatMul(g, wd)  y = Add(down, bd) }"""
    gain, up = np.ones(32, np.float32), noise(32, 64) / 6
    gain[3], up[3] = outlier, up[3] / outlier
    weights = {
        "gain": gain,
        "wu": up,
        "bu": noise(64) / 10,
        "wd": noise(64, 32, seed=2) / 8,
        "bd": noise(32) / 10,
    }
    return named_by_result(parse(text, 20, **weights))


def samples(shapes=IMAGES, count=20, seed=3):
    return [{"x": noise(count, *shapes["x"][0][1:], seed=seed)}]


def build(model=None, precision="int8", shapes=IMAGES, **options):
    options = (
        {"device": "cpu"} | ({} if "calibration" in options else {"calibration": samples(shapes)}) | options
    )
    return camshaft.build(model or residual(), precision=precision, shapes=shapes, **options)


def report(engine):
    return describe_engine(engine._contents)


def precisions(engine):
    return {layer["name"]: layer["precision"] for layer in report(engine)["layers"]}


def portable(engine):
    return unpack(engine._contents.portable, engine._contents.portable_weights)


def relative(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def error(engine, model, device="cpu"):
    """Against FP32, on inputs that no calibration saw."""
    x = noise(*engine.shape_range("x")[2], seed=99)
    return relative(engine.run({"x": x}, device=device)["y"], run(model, x=x)["y"])


def saved(model, path):
    onnx.save(model, path)
    return path
