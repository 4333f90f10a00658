"""The inputs that a build is checked on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from camshaft.builder.check.distance import is_float
from camshaft.builder.check.lineage import RELABELLINGS
from camshaft.builder.options import CheckInputs
from camshaft.builder.samples import generate_inputs, is_mask
from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, OptionError
from camshaft.core.index import Var
from camshaft.core.shapes import format_shape
from camshaft.engine.contents import Contents
from camshaft.engine.profile import Profile
from camshaft.graph.editing import op_of
from camshaft.runtime.binding import bind, host_array

_CPU_GROWTH = 2
"""On the CPU no tactic depends on size, so each size only grows by this much, where it can."""


@dataclass(frozen=True)
class Case:
    inputs: dict[str, Array]
    profile: int
    sizes: dict[Var, int]
    origin: str
    """`given` or `generated`."""
    is_verbatim: bool = False
    """Whether these are exactly the user's arrays."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.inputs.items()}

    @property
    def sample_shapes(self) -> list[tuple[int, ...]]:
        return [shape[1:] for shape in self.shapes.values()]

    @property
    def batch(self) -> int:
        return next((shape[0] for shape in self.shapes.values() if shape), 1)

    def __str__(self) -> str:
        return ",".join(f"{name}:{format_shape(shape)}" for name, shape in self.shapes.items()) or "no inputs"


def given_cases(contents: Contents, check_inputs: CheckInputs | None) -> list[Case]:
    if check_inputs is None:
        return []
    batches = [check_inputs] if isinstance(check_inputs, Mapping) else check_inputs
    if not (isinstance(batches, Sequence) and batches and all(isinstance(b, Mapping) for b in batches)):
        raise OptionError(
            "The check inputs do not name the model's inputs.",
            "Give a dict of arrays by input name, or a list of such dicts.",
        )
    cases = []
    for batch in batches:
        arrays = {name: np.asarray(host_array(name, array), order="C") for name, array in batch.items()}
        try:
            profile, sizes = bind(contents, arrays)
        except InputError as error:
            raise InputError(
                f"The check inputs do not suit the engine. {error.cause}", error.remedy
            ) from error
        ordered = {info.name: arrays[info.name] for info in contents.inputs}
        cases.append(Case(ordered, profile, sizes, "given", is_verbatim=True))
    return cases


def points_of(profile: Profile, *, on_gpu: bool) -> list[dict[Var, int]]:
    """The sizes to check a profile at."""
    if on_gpu or len(profile.points) == 1:
        return profile.points
    larger: dict[Var, int] = {}
    for symbol in profile.symbols:
        # An image's sides or a sequence's length may have to be one that the user named.
        is_batch = all(symbol not in shape[1:] for shape in profile.shapes.values())
        optimum = profile.optimum[symbol.name]
        larger[symbol] = min(symbol.low + _CPU_GROWTH, symbol.high) if is_batch else optimum
    return [profile.smallest, profile.largest if larger == profile.smallest else larger]


class CaseMaker:
    """Makes inputs of any size in a profile: from the user's if there are any, else from a seed."""

    def __init__(self, contents: Contents, model: ir.Model, given: Sequence[Case], *, pixels: bool) -> None:
        """With `pixels`, generated images run from 0 to 255."""
        self._contents, self._given, self._pixels = contents, given, pixels
        self._table_rows = {
            str(value.name): rows for value in model.graph.inputs if (rows := _table_rows(value)) is not None
        }

    def make(self, profile: int, sizes: dict[Var, int], seed: int) -> Case:
        shapes = self._contents.profiles[profile].shapes_at(sizes)
        if not self._given:
            inputs = generate_inputs(self._contents.inputs, shapes, seed, self._table_rows)
            for name, array in inputs.items():
                if self._pixels and is_image(name, array):
                    inputs[name] = np.clip(128 + 64 * array, 0, 255).astype(array.dtype)
            return Case(inputs, profile, sizes, "generated")
        source = max(self._given, key=lambda case: case.batch).inputs
        return Case({name: resized(source[name], shapes[name]) for name in shapes}, profile, sizes, "given")


def is_image(name: str, array: Array) -> bool:
    """Whether it has up to four channels, first or last."""
    has_channels = array.ndim > 2 and min(array.shape[-3], array.shape[-1]) <= 4
    return has_channels and is_float(array) and not is_mask(name)


def _table_rows(value: ir.Value) -> int | None:
    """The rows of the smallest constant table that `value` indexes, if that is all it is used for."""
    sizes = []
    for reader, position in value.uses():
        table = reader.inputs[0]
        if (
            op_of(reader) == "Gather"
            and position == 1
            and table is not None
            and table.const_value is not None
        ):
            sizes.append(table.const_value.shape.numpy()[reader.attributes.get_int("axis", 0)])
        elif op_of(reader) in RELABELLINGS and position == 0 and (rows := _table_rows(reader.outputs[0])):
            sizes.append(rows)
        elif op_of(reader) != "Shape":
            return None
    return min(sizes, default=None)


def resized(array: Array, shape: tuple[int, ...]) -> Array:
    """Cropped or repeated along each axis."""
    samples = len(array) if shape else 1
    for axis, size in enumerate(shape):
        array = np.take(array, np.arange(size), axis, mode="wrap")
    if array.ndim > 2 and is_float(array):
        # Equal samples would hide a kernel that mixes them up, so each repeat is shifted along.
        for repeat, start in enumerate(range(samples, len(array), samples), 1):
            array[start : start + samples] = np.roll(array[start : start + samples], repeat, axis=-1)
    return array
