"""ICDAR 2015's matching of found regions with labelled ones."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.vision.tasks.text_detection.labels import Word

_LEAST_OVERLAP = 0.5


class Tally(NamedTuple):
    matched: int
    found: int
    """Less those that lie mostly in an ignored word."""
    labelled: int
    """Less the ignored ones, and the `empty`."""
    empty: int
    """Labelled outlines with no area, which nothing could match."""

    def figures(self) -> dict[str, float]:
        return {
            "Precision": self.matched / max(self.found, 1),
            "Recall": self.matched / max(self.labelled, 1),
            "F-measure": 2 * self.matched / max(self.found + self.labelled, 1),
        }


def match(words: Sequence[Word], outlines: Sequence[Array]) -> Tally:
    """Each word in turn takes the first free outline whose IoU with it is above a half."""
    import shapely

    truth, found = _shapes(word.outline for word in words), _shapes(outlines)
    truth_areas, found_areas = shapely.area(truth), shapely.area(found)
    ignored = np.array([word.ignored for word in words], bool)
    rows, columns = shapely.STRtree(found).query(truth)
    shared = np.zeros((len(truth), len(found)))
    shared[rows, columns] = shapely.area(shapely.intersection(truth[rows], found[columns]))

    free = (found_areas > 0) & ~(shared[ignored] > _LEAST_OVERLAP * found_areas).any(0)
    counted, wanted = int(free.sum()), ~ignored & (truth_areas > 0)
    overlapping = shared > _LEAST_OVERLAP * (truth_areas[:, None] + found_areas - shared)
    for candidates in overlapping[wanted]:
        free[np.flatnonzero(candidates & free)[:1]] = False
    return Tally(counted - int(free.sum()), counted, int(wanted.sum()), int((~ignored & ~wanted).sum()))


def _shapes(outlines: Iterable[Array]) -> Array:
    import shapely

    shapes = []
    for outline in outlines:
        shape = shapely.Polygon(outline)
        if not shape.is_valid:  # Four corners cross when they are listed in reading order.
            shape = shape.convex_hull if len(outline) == 4 else shapely.make_valid(shape)
        shapes.append(shape)
    return np.array(shapes, object)
