"""Element types, named as NumPy names them."""

from __future__ import annotations

import enum
import functools
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from camshaft.core.errors import UnsupportedError

Array = npt.NDArray[Any]


class DType(enum.StrEnum):
    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT8 = "float8_e4m3fn"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    STRING = "string"
    """For an engine's inputs and outputs alone, as arrays of `str` objects. No kernel reads it."""

    @classmethod
    def of(cls, dtype: npt.DTypeLike) -> DType:
        """The type under which kernels know `dtype`, so never `STRING`."""
        name = np.dtype(dtype).name
        try:
            return cls(name)
        except ValueError:
            raise UnsupportedError(
                f"Tensors of type {name} are not supported.", f"Use one of: {', '.join(NUMERIC)}."
            ) from None

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self in _NOT_IN_NUMPY:
            import ml_dtypes  # The lean runtime has none, and needs it for these types alone.

            return cast(np.dtype[Any], np.dtype(getattr(ml_dtypes, self.value)))
        return np.dtype(object if self is DType.STRING else self.value)

    @property
    def itemsize(self) -> int:
        return _NOT_IN_NUMPY.get(self) or self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_integer(self) -> bool:
        return "int" in self.value

    @property
    def is_unsigned(self) -> bool:
        return self.value.startswith("uint")

    @property
    def arithmetic(self) -> DType:
        """The type that values are computed in. Narrow floats are only a way to store FP32."""
        return DType.FLOAT32 if self.is_float and self.itemsize < 4 else self


_NOT_IN_NUMPY = {DType.FLOAT8: 1, DType.BFLOAT16: 2}
"""With their sizes in bytes."""
LARGEST_FLOAT8 = 448.0

NUMERIC: tuple[DType, ...] = tuple(dtype for dtype in DType if dtype is not DType.STRING)
"""The types that kernels read and write."""
