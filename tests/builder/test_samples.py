import subprocess
import sys

import numpy as np
import pytest

from camshaft.builder.samples import generate_inputs
from camshaft.core.dtypes import DType
from camshaft.engine.contents import TensorInfo


def generate(name, dtype, shape, **options):
    return generate_inputs([TensorInfo(name, dtype, None)], {name: shape}, **options)[name]


@pytest.mark.parametrize("dtype", list(DType))
@pytest.mark.parametrize("name", ["x", "mask"])
def test_every_type_and_rank(dtype, name):
    for shape in [(), (1,), (0, 3), (2, 3, 4)]:
        array = generate(name, dtype, shape)
        assert (type(array), array.dtype, array.shape) == (np.ndarray, dtype.numpy, shape)


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.UINT8, DType.INT64])
def test_samples_are_distinct_and_seeded(dtype):
    array = generate("x", dtype, (8, 64))
    assert len(np.unique(array, axis=0)) == 8
    assert (array == generate("x", dtype, (8, 64))).all()
    assert (array != generate("x", dtype, (8, 64), seed=1)).any()


def test_indices_fit_their_table():
    assert set(generate("ids", DType.INT64, (500,))) == {0, 1}
    assert set(generate("ids", DType.INT64, (500,), table_rows={"ids": 5})) == set(range(5))


def test_a_mask_keeps_the_start_of_every_sample_and_pads_the_end():
    mask = generate("attention_mask", DType.INT64, (16, 10))
    assert mask[:, :5].all()
    assert not mask[:, -1].any()
    assert (np.diff(mask) <= 0).all()


def test_it_needs_no_onnx():
    code = "import sys, camshaft.builder.samples; sys.exit(bool({'onnx', 'onnx_ir'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
