"""Result files, each of which appears whole or not at all."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from camshaft.core.dtypes import Array
from camshaft.core.files import atomic_writer, write_atomically

_KEPT_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_atomically(path, json.dumps(plain(value), indent=indent) + "\n")


def write_image(path: Path, image: Image.Image | Array) -> None:
    """In the format that the suffix names."""
    picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
    with atomic_writer(path) as stream:
        picture.save(stream, Image.registered_extensions()[path.suffix.lower()], quality=95)


def suffix_like(source: object, otherwise: str) -> str:
    """For a picture made from `source`: its own suffix, if it is a file of a common format."""
    if isinstance(source, Path) and source.suffix.lower() in _KEPT_SUFFIXES:
        return source.suffix
    return otherwise


def plain(value: Any) -> Any:
    """`value` in JSON's types, with None for a figure that is undefined."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
