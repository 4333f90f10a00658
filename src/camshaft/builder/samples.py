"""Made-up inputs that a model is likely to accept."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from camshaft.core.dtypes import Array, DType
from camshaft.engine.contents import TensorInfo

_MASK = re.compile(r"mask(?!ed)", re.IGNORECASE)
_EXTENT = re.compile(r"size|shape|length|(?<![a-z])lens?(?![a-z])", re.IGNORECASE)


def generate_inputs(
    inputs: Sequence[TensorInfo],
    shapes: Mapping[str, tuple[int, ...]],
    seed: int = 0,
    table_rows: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Seeded arrays whose samples differ from each other.

    Integers are 0 or 1, which any table has rows for, unless `table_rows` says how many rows an
    input indexes.
    """
    random = np.random.default_rng(seed)
    return {
        info.name: np.asarray(
            _generate(info, tuple(shapes[info.name]), random, (table_rows or {}).get(info.name)),
            info.dtype.numpy,
        )
        for info in inputs
    }


def is_mask(name: str) -> bool:
    return _MASK.search(name) is not None


def _generate(
    info: TensorInfo, shape: tuple[int, ...], random: np.random.Generator, rows: int | None
) -> Array:
    if info.dtype is DType.STRING:
        return np.asarray(random.integers(0, 10, shape)).astype(str)  # Digits are both words and numbers.
    if rows is not None:
        return random.integers(0, rows, shape)
    if is_mask(info.name) and shape:
        return _padding_mask(shape, random)
    if info.dtype.is_float:
        return random.standard_normal(shape, np.float32)
    if info.dtype in (DType.UINT8, DType.INT8):
        return random.integers(0, 256, shape, np.uint8).view(info.dtype.numpy)
    if info.dtype.is_integer and _EXTENT.search(info.name):
        return np.ones(shape, np.int64)
    return random.integers(0, 2, shape)


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Ones and then zeros along the last axis. Models differ on which means padding, so both occur."""
    width = shape[-1]
    shortest = (width + 1) // 2
    samples = shape[:1] if len(shape) > 1 else ()
    lengths = random.integers(
        shortest, max(width, shortest + 1), samples + (1,) * (len(shape) - len(samples))
    )
    return np.broadcast_to(np.arange(width) < lengths, shape).copy()
