"""Each operator that does arithmetic, in every type that its schema allows."""

import math
import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from camshaft.core.dtypes import NUMERIC, DType
from tests.compiler.depths import RUNNING_DEPTHS, Case, assert_matches, parse

OPSET = 26
UNARY = """Abs Neg Sign BitwiseNot Relu Round Floor Sqrt Exp Log Erf Tanh Sigmoid Reciprocal IsNaN IsInf Elu
Gelu Softplus Shrink<bias=1.0,lambd=2.0> Softmax LogSoftmax Hardmax ArgMax<axis=2> ArgMin Trilu ReduceSum
ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare
MaxPool<kernel_shape=[2],pads=[1,1],strides=[2]>"""
BINARY = """Add Sub Mul Div Mod<fmod=1> Max Min Mean PRelu Equal Less GreaterOrEqual Xor BitwiseAnd BitwiseXor
BitShift<direction="LEFT"> BitShift<direction="RIGHT"> Einsum<equation="bik,bjk->bij">"""
CALLS = [f"{op}(a)" for op in UNARY.split()] + [f"{op}(a, b)" for op in BINARY.split()]
TOLERANCES = {DType.BFLOAT16: 2**-7, DType.FLOAT16: 2**-10, DType.FLOAT32: 1e-6, DType.FLOAT64: 1e-12}


class Erf(OpRun):
    """The reference's own has only FP32's digits."""

    def _run(self, x):
        return (np.vectorize(math.erf)(x).astype(x.dtype),)


class Gelu(Erf):
    def _run(self, x, approximate):
        return (x * (1 + super()._run(x / math.sqrt(2))[0]) / 2,)


def type_name(dtype):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)).lower()


def allows(call, dtype):
    schema = onnx.defs.get_schema(call.replace("<", "(").partition("(")[0], OPSET)
    return f"tensor({type_name(dtype)})" in schema.inputs[0].types


def model_of(dtype, calls):
    outputs = [f"y{number}" for number in range(len(calls))]
    body = "\n".join(f"{output} = {call}" for output, call in zip(outputs, calls, strict=True))
    inputs = ", ".join(f"{type_name(dtype)}[2,1,3] {name}" for name in "ab")
    return parse(f"g ({inputs}) => ({', '.join(outputs)}) {{ {body} }}", OPSET)


def operands(dtype):
    a, b = np.array([[7, -3, 2, 5, -1, 5], [2, 2, -3, 5, -4, 1]]).reshape(2, 2, 1, 3)
    if dtype is DType.BOOL:
        a, b = a > 0, b > 0
    elif dtype.is_float:
        a, b = a / 4, b / 2
    elif dtype.is_unsigned:
        a, b = abs(a), abs(b)
    return {"a": a.astype(dtype.numpy), "b": b.astype(dtype.numpy)}


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("dtype", NUMERIC)
def test_matches_the_reference(dtype, depth):
    calls, inputs = [call for call in CALLS if allows(call, dtype)], operands(dtype)
    actual = Case(model_of(dtype, calls)).runner(depth)(inputs)
    # The reference would round each of its own steps to a half type.
    wide = dtype.arithmetic
    with warnings.catch_warnings(action="ignore"):
        expected = ReferenceEvaluator(model_of(wide, calls), new_ops=[Erf, Gelu]).run(
            None, {name: array.astype(wide.numpy) for name, array in inputs.items()}
        )
    for call, got, wanted in zip(calls, actual.values(), expected, strict=True):
        if wanted.dtype != bool and not call.startswith("Arg"):
            wanted = wanted.astype(dtype.numpy)
        assert_matches({call: got}, {call: wanted}, TOLERANCES.get(dtype))


@pytest.mark.parametrize("depth", RUNNING_DEPTHS)
@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16, DType.INT32, DType.INT64])
def test_negative_padding_fills_whole_vectors(dtype, depth):
    text = f"g ({dtype}[30,64] x) => ({dtype}[32,64] y) {{ y = Pad(x, pads, fill) }}"
    model = parse(text, pads=np.array([1, 0, 1, 0]), fill=dtype.numpy.type(-8))
    x = np.ones((30, 64), dtype.numpy)
    expected = np.pad(x, ((1, 1), (0, 0)), constant_values=-8)
    np.testing.assert_array_equal(Case(model).runner(depth)({"x": x})["y"], expected)
