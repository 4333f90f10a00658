"""The inputs of zoo models, and seeded data for them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from camshaft.core.dtypes import Array

Shape = tuple[int, ...]

# Token ids in BERT's vocabulary.
_START, _END, _FULL_STOP = 101, 102, 1012


@dataclass(frozen=True)
class Input:
    name: str
    sample_shape: Shape
    """Its shape without the batch axis."""
    draw: Callable[[np.random.Generator, Shape], Array]
    """Makes one sample."""
    free_axes: tuple[tuple[int, str], ...] = ()
    """The axes, besides the batch, that an export leaves dynamic, with their names."""


def image(height: int, width: int, *, any_size: bool = False) -> Input:
    free_axes = ((2, "height"), (3, "width")) if any_size else ()
    return Input("pixel_values", (3, height, width), _draw_image, free_axes)


def tokens(name: str, length: int, vocabulary: int) -> Input:
    return Input(name, (length,), lambda random, shape: random.integers(vocabulary, size=shape))


def padding_mask(length: int) -> Input:
    def draw(random: np.random.Generator, shape: Shape) -> Array:
        return (np.arange(length) < random.integers(length // 2, length + 1)).astype(np.int64)

    return Input("attention_mask", (length,), draw)


def caption(length: int) -> Input:
    """Two phrases that a full stop divides, as a grounded detector is prompted."""

    def draw(random: np.random.Generator, shape: Shape) -> Array:
        ids = random.integers(_END + 1, _FULL_STOP, size=shape)
        ids[[0, int(random.integers(2, length - 3)), -2, -1]] = _START, _FULL_STOP, _FULL_STOP, _END
        return ids

    return Input("input_ids", (length,), draw)


def task_prompt(length: int) -> Input:
    """Token ids as floats, which is how OneFormer reads its task."""
    return Input(
        "task_inputs", (length,), lambda random, shape: random.integers(256, size=shape).astype(np.float32)
    )


def _draw_image(random: np.random.Generator, shape: Shape) -> Array:
    """Noise at every scale, as in a photograph. White noise would average out to one answer for all."""
    channels, height, width = shape
    cells = [4**power for power in range(max(height, width).bit_length() // 2 + 1)]
    pixels = np.zeros(shape, np.float32)
    for cell in cells:
        noise = random.standard_normal((channels, -(-height // cell), -(-width // cell)), np.float32)
        pixels += noise.repeat(min(cell, height), 1).repeat(min(cell, width), 2)[:, :height, :width]
    return pixels / np.float32(len(cells) ** 0.5)
