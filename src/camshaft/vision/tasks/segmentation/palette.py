"""SegFormer's palette: the classes, and how they are marked in masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeInt

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError, OptionError
from camshaft.vision.adapter import Labels
from camshaft.vision.coco import Category
from camshaft.vision.images import read_image, read_values
from camshaft.vision.masks import NO_CLASS, Rgb, ids_of_colours, read_ids, translated
from camshaft.vision.recipe import OneOrMore
from camshaft.vision.tasks.segmentation.classes import Channel, Classes, SegmentClass

_WHITE = 255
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

    def read_mask(self, path: Path, classes: Classes) -> Array:
        """Each pixel's class index, or NO_CLASS where the palette lists neither its colour nor its value."""
        by_label = {entry.label_id: self._index(entry) for entry in self.entries} or classes.indices
        by_colour = {c: by_label[entry.label_id] for entry in self.entries if (c := self._colour(entry))}
        if by_colour and (indices := self._read_colours(path, by_colour)) is not None:
            return indices
        values = read_ids(path)
        if self.binary and read_values(path).dtype != bool:
            if len(by_label) > 2 or 0 < values.max() <= _WHITE // 2:
                raise InputError(
                    f"label_transform is norm, which reads masks as black and white, but {path} holds "
                    f"class ids (up to {values.max()}).",
                    "Set dataset.segment.label_transform=None.",
                )
            values = (values > _WHITE // 2).astype(np.int32)
        return translated(values, by_label)

    def _read_colours(self, path: Path, by_colour: dict[Rgb, int]) -> Array | None:
        """None if the mask is to be read by its values instead."""
        pixels = np.asarray(read_image(path, "RGB"))
        indices = ids_of_colours(pixels, by_colour)
        in_colour, one_channel = (pixels != pixels[..., :1]).any(), read_values(path).ndim == 2
        if in_colour and not one_channel:
            return indices
        # In a grey mask of ids, black is id 0, whichever class is drawn black.
        drawn = in_colour or not one_channel or all(len(set(colour)) == 1 for colour in by_colour)
        distinct = len(by_colour) == len(self.entries)
        return indices if drawn and distinct and (indices != NO_CLASS).all() else None

    def _targets(self) -> list[Entry]:
        names = {entry.mapping_class or entry.seg_class for entry in self.entries}
        return sorted((e for e in self.entries if e.seg_class in names), key=lambda entry: entry.label_id)

    def _index(self, entry: Entry) -> int:
        return [target.seg_class for target in self._targets()].index(entry.mapping_class or entry.seg_class)

    def _colour(self, entry: Entry) -> Rgb | None:
        if entry.rgb is None:
            return None
        in_fractions = self.binary and all(max(other.rgb or (0,)) <= 1 for other in self.entries)
        red, green, blue = (value * (_WHITE if in_fractions else 1) for value in entry.rgb)
        return red, green, blue
