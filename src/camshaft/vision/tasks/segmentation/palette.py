"""SegFormer's palette: the classes, and how they are marked in masks."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeInt

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, OptionError
from camshaft.vision.adapter import Labels
from camshaft.vision.coco import Category
from camshaft.vision.images import UnreadableImageError, read_image, read_values
from camshaft.vision.masks import (
    BLACK,
    NO_CLASS,
    WHITE,
    Rgb,
    ids_of_colours,
    read_black_and_white,
    read_ids,
    translated,
)
from camshaft.vision.recipe import OneOrMore
from camshaft.vision.tasks.segmentation.classes import Channel, Classes, SegmentClass

_TAOS_PAIR = ("foreground", "background")


def _three_channels(colour: tuple[int, ...]) -> tuple[int, ...]:
    if len(colour) not in (1, 3):
        raise ValueError("it should be three values, or one for grey")
    return colour * (3 // len(colour))


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    seg_class: str
    label_id: NonNegativeInt
    mapping_class: str | None = None
    """The class that it counts as; by default, itself."""
    rgb: Annotated[tuple[Channel, ...], AfterValidator(_three_channels), OneOrMore] | None = None


def _is_consistent(entries: list[Entry]) -> list[Entry]:
    names = {entry.seg_class for entry in entries}
    if min(len(names), len({entry.label_id for entry in entries})) < len(entries):
        raise ValueError("each seg_class and each label_id should appear once")
    if unknown := {entry.mapping_class for entry in entries} - names - {None}:
        raise ValueError(f"the mapping_class {unknown.pop()!r} is no seg_class")
    return entries


Entries = Annotated[list[Entry], AfterValidator(_is_consistent)]


@dataclass(frozen=True)
class Palette:
    entries: Sequence[Entry] = ()
    """With none, a mask's values are the class indices."""
    binary: bool = False
    """TAO's `norm`: values from 0 to 255 stand for 0 and 1."""

    def classes(self, count: int | None, stored: Labels | None, annotated: Sequence[Category]) -> Classes:
        if not self.entries:
            names = stored or (_TAOS_PAIR if count == 2 else tuple(map(str, range(count or 0))))
            if not names:
                raise OptionError(
                    "The model does not tell its number of classes.", "Give the spec a palette."
                )
            return Classes(SegmentClass(id=index, name=name) for index, name in enumerate(names))
        targets = self._targets()
        if count not in (None, len(targets)):
            raise InputError(
                f"The model scores {count} classes, but the palette maps to {len(targets)}.",
                "Give the palette of training. Leave out a value that is not to be scored.",
            )
        return Classes(SegmentClass(id=t.label_id, name=t.seg_class, color=self._colour(t)) for t in targets)

    def read_mask(self, path: Path, classes: Classes, are_drawn: Callable[[], bool]) -> Array:
        """Each pixel's class index, or NO_CLASS where the palette lists neither its colour nor its value.

        `are_drawn` tells whether the dataset's masks hold colours, for one that could be read either way.
        """
        by_label = {entry.label_id: self._index(entry) for entry in self.entries} or classes.indices
        by_colour = self._by_colour()
        if by_colour and (drawn := self._is_drawn(path)) is not False:
            indices = ids_of_colours(np.asarray(read_image(path, "RGB")), by_colour)
            if drawn or np.array_equal(indices, translated(read_ids(path), by_label)) or are_drawn():
                return indices
        if not self.binary:
            return translated(read_ids(path), by_label)
        if by_colour.keys() == {BLACK, WHITE}:
            by_label = {0: by_colour[BLACK], 1: by_colour[WHITE]}
        return translated(read_black_and_white(path, len(self.entries or classes)), by_label)

    def are_drawn(self, paths: Iterable[Path]) -> bool:
        """As the first mask that tells has it."""
        for path in paths:
            with contextlib.suppress(UnreadableImageError):  # It is counted when its turn comes.
                if (drawn := self._is_drawn(path)) is not None:
                    return drawn
        return False

    def _is_drawn(self, path: Path) -> bool | None:
        """Whether the palette's colours explain more of a mask than its ids. None if they do as well."""
        pixels, values, by_colour = np.asarray(read_image(path, "RGB")), read_values(path), self._by_colour()
        in_colour = (pixels != pixels[..., :1]).any()
        if in_colour and values.ndim == 3:
            return True
        if len(by_colour) < len(self.entries):
            return False
        coloured = ids_of_colours(pixels, by_colour) != NO_CLASS
        if in_colour:
            return bool(coloured.all())
        if self.binary:
            return bool(coloured.all()) and (values.ndim == 3 or all(len(set(c)) == 1 for c in by_colour))
        numbered = np.isin(np.atleast_3d(values)[..., 0], [entry.label_id for entry in self.entries])
        lead = np.count_nonzero(coloured) - np.count_nonzero(numbered)
        return bool(lead > 0) if lead else None

    def _by_colour(self) -> dict[Rgb, int]:
        return {colour: self._index(entry) for entry in self.entries if (colour := self._colour(entry))}

    def _targets(self) -> list[Entry]:
        names = {entry.mapping_class or entry.seg_class for entry in self.entries}
        return sorted((e for e in self.entries if e.seg_class in names), key=lambda entry: entry.label_id)

    def _index(self, entry: Entry) -> int:
        return [target.seg_class for target in self._targets()].index(entry.mapping_class or entry.seg_class)

    def _colour(self, entry: Entry) -> Rgb | None:
        if entry.rgb is None:
            return None
        in_fractions = self.binary and all(max(other.rgb or (0,)) <= 1 for other in self.entries)
        red, green, blue = (value * (max(WHITE) if in_fractions else 1) for value in entry.rgb)
        return red, green, blue
