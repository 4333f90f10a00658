"""A Hypothesis strategy for small ONNX graphs that stress fusion."""

import math

import numpy as np
import onnx
from hypothesis import strategies as st

from tests.compiler.depths import Case

BATCH = "N"
_MOST_ELEMENTS = 2000
sizes = st.sampled_from([1, 2, 3, 3, 4, 5, 7, 8, 16])


class GraphDrawer:
    """Each method adds one operator to a drawn tensor and returns its name and shape, or None."""

    def __init__(self, draw):
        self.draw = draw
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(0)

    def choose(self, options):
        return self.draw(st.sampled_from(list(options)))

    def constant(self, array):
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def weights(self, *shape):
        return self.constant(np.asarray(self.random.uniform(-0.7, 0.7, shape), np.float32))

    def node(self, op, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def fixed_axis(self, shape):
        fixed = [axis for axis, extent in enumerate(shape) if extent != BATCH]
        return self.choose(fixed) if fixed else None

    def unary(self, name, shape, tensors):
        return self.node(self.choose(["Relu", "Neg", "Tanh", "Sigmoid", "Abs"]), name), shape

    def binary(self, name, shape, tensors):
        def fits(other):
            return len(other) <= len(shape) and all(
                a in (1, b) for a, b in zip(other[::-1], shape[::-1], strict=False)
            )

        other = self.choose([other for other, other_shape in reversed(tensors) if fits(other_shape)])
        return self.node(
            self.choose(["Add", "Sub", "Mul", "Max"]), *self.draw(st.permutations([name, other]))
        ), shape

    def bias(self, name, shape, tensors):
        extents = [1 if extent == BATCH or self.draw(st.booleans()) else extent for extent in shape]
        return self.node("Add", name, self.weights(*extents)), shape

    def transpose(self, name, shape, tensors):
        order = self.draw(st.permutations(range(len(shape))))
        return self.node("Transpose", name, perm=order), tuple(shape[axis] for axis in order)

    def reshape(self, name, shape, tensors):
        if 0 in shape or shape.count(BATCH) > 1:
            return None
        rest, extents = math.prod(extent for extent in shape if extent != BATCH), []
        for _ in range(self.draw(st.integers(0, 2))):
            extents.append(self.choose(n for n in range(1, rest + 1) if rest % n == 0))
            rest //= extents[-1]
        extents = tuple(self.draw(st.permutations([*extents, rest, *[BATCH] * (BATCH in shape)])))
        return self.node("Reshape", name, self.ints(*(-1 if n == BATCH else n for n in extents))), extents

    def slice(self, name, shape, tensors):
        if (axis := self.fixed_axis(shape)) is None or shape[axis] == 0:
            return None
        start = self.draw(st.integers(0, shape[axis] - 1))
        step = self.choose([1, 1, 2, -1])
        end = self.choose([shape[axis], start + 1, start + 2, start] if step > 0 else [-99])
        operands = (self.ints(value) for value in (start, end, axis, step))
        return self.node("Slice", name, *operands), _with(
            shape, axis, len(range(shape[axis])[start:end:step])
        )

    def pad(self, name, shape, tensors):
        if (axis := self.fixed_axis(shape)) is None or 0 in shape:
            return None
        before, after = self.draw(st.integers(0, 2)), self.draw(st.integers(0, 2))
        fill = self.constant(np.array(self.choose([0, 0.5]), np.float32))
        padded = self.node("Pad", name, self.ints(before, after), fill, self.ints(axis))
        return padded, _with(shape, axis, before + shape[axis] + after)

    def expand(self, name, shape, tensors):
        if len(shape) > 3:
            return None
        count = self.draw(sizes)
        return self.node("Expand", name, self.ints(count, *[1] * len(shape))), (count, *shape)

    def concat(self, name, shape, tensors):
        if (axis := self.fixed_axis(shape)) is None:
            return None
        alike = [
            (other, extents[axis])
            for other, extents in reversed(tensors)
            if len(extents) == len(shape)
            and extents[axis] != BATCH
            and _with(extents, axis, 0) == _with(shape, axis, 0)
        ]
        names, lengths = zip(
            (name, shape[axis]),
            *self.draw(st.lists(st.sampled_from(alike), min_size=1, max_size=2)),
            strict=True,
        )
        return self.node("Concat", *names, axis=axis), _with(shape, axis, sum(lengths))

    def gather(self, name, shape, tensors):
        if (axis := self.fixed_axis(shape)) is None or shape[axis] == 0:
            return None
        positions = self.draw(st.lists(st.integers(-shape[axis], shape[axis] - 1), min_size=1, max_size=4))
        return self.node("Gather", name, self.ints(*positions), axis=axis), _with(shape, axis, len(positions))

    def reduce(self, name, shape, tensors):
        axes = self.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
        op = "ReduceSum" if 0 in shape else self.choose(["ReduceSum", "ReduceMean", "ReduceMax"])
        keep = len(axes) == len(shape) or self.draw(st.booleans())
        extents = tuple(1 if axis in axes else n for axis, n in enumerate(shape) if keep or axis not in axes)
        return self.node(op, name, self.ints(*axes), keepdims=keep), extents

    def softmax(self, name, shape, tensors):
        return self.node("Softmax", name, axis=self.draw(st.integers(0, len(shape) - 1))), shape

    def dense(self, name, shape, tensors):
        if shape[-1] == BATCH or 0 in shape:
            return None
        width = self.choose([shape[-1], 8, 3])
        return self.node("MatMul", name, self.weights(shape[-1], width)), (*shape[:-1], width)

    def gram(self, name, shape, tensors):
        if len(shape) < 2 or 0 in shape:
            return None
        flipped = self.node("Transpose", name, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        scores = self.node("MatMul", name, flipped)
        if self.draw(st.booleans()):
            return self.node("MatMul", self.node("Softmax", scores), name), shape
        return scores, (*shape[:-1], shape[-2])

    def conv(self, name, shape, tensors):
        if len(shape) < 3 or BATCH in shape[1:] or 0 in shape:
            return None
        groups = self.choose(n for n in (1, 2, shape[1]) if shape[1] % n == 0)
        taps, stride, rank = self.choose([1, 3]), self.choose([1, 2]), len(shape) - 2
        count = self.choose([shape[1], 2 * groups])
        filters = self.weights(count, shape[1] // groups, *[taps] * rank)
        result = self.node(
            "Conv", name, filters, group=groups, strides=[stride] * rank, pads=[taps // 2] * 2 * rank
        )
        return result, (shape[0], count, *((n - 1) // stride + 1 for n in shape[2:]))

    def pool(self, name, shape, tensors):
        if len(shape) != 4 or BATCH in shape[1:] or 0 in shape:
            return None
        return self.node(
            self.choose(["MaxPool", "AveragePool"]), name, kernel_shape=[3, 3], pads=[1] * 4
        ), shape


_OPERATORS = (
    *("binary", "dense", "unary", "conv", "reduce", "transpose", "reshape", "concat", "slice"),
    *("binary", "softmax", "gram", "bias", "pad", "pool", "expand", "gather"),
)


def _with(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


@st.composite
def random_cases(draw):
    drawer = GraphDrawer(draw)
    shape = (drawer.choose([BATCH, 2, 1]), *draw(st.lists(sizes, min_size=1, max_size=3)))
    tensors = [("x", shape)]
    for _ in range(draw(st.integers(3, 12))):
        # Mostly the newest tensor, so that graphs are deep; sometimes an older one, so that they share.
        source = tensors[-1] if draw(st.integers(0, 3)) else drawer.choose(tensors)
        made = getattr(drawer, drawer.choose(_OPERATORS))(*source, tensors)
        if made and math.prod(3 if n == BATCH else n for n in made[1]) <= _MOST_ELEMENTS:
            tensors.append(made)
    exposed = [tensors[-1], *draw(st.lists(st.sampled_from(tensors), max_size=2))]
    outputs = [drawer.node("Identity", name) for name, _ in exposed]

    def described(name, extents=None):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, extents)

    graph = onnx.helper.make_graph(
        drawer.nodes, "g", [described("x", shape)], [*map(described, outputs)], drawer.constants
    )
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)])
    return Case(model, {"x": [(n, *shape[1:]) for n in (1, 3, 3)]} if BATCH in shape else None)
