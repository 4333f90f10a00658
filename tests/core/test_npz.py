import numpy as np
import pytest

from camshaft.core.dtypes import DType
from camshaft.core.errors import FileError
from camshaft.core.npz import read_arrays, write_arrays


def test_any_name_and_type_survives(tmp_path):
    arrays = {
        "file": np.arange(3),
        "/head/Softmax:0": np.zeros((0, 2), np.float16),
        "x.npy": np.array(True),
        "half": np.array([1.5], DType.BFLOAT16.numpy),
    }
    write_arrays(tmp_path / "out", arrays)
    read = read_arrays(tmp_path / "out")
    assert {n: (a.dtype, a.tolist()) for n, a in read.items()} == {
        n: (a.dtype, a.tolist()) for n, a in arrays.items()
    }
    with np.load(tmp_path / "out") as archive:
        assert archive.files == list(arrays)


def test_compressed_files_are_read(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=np.arange(3))
    assert read_arrays(tmp_path / "in.npz")["x"].tolist() == [0, 1, 2]


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{"a": 1}], object))
    with pytest.raises(FileError, match="holds Python objects"):
        read_arrays(tmp_path / "in.npz")


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "whole.npz", x=np.arange(99))
    np.save(tmp_path / "one.npy", np.arange(3))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:200])
    for name, remedy in (("one.npy", "savez"), ("cut.npz", "savez"), ("absent.npz", "path"), (".", "path")):
        with pytest.raises(FileError, match=rf"\n.*{remedy}"):
            read_arrays(tmp_path / name)
