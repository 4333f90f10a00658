"""`layers_precision`: the precisions that a user gives to nodes by name."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping, Sequence

from camshaft.core.errors import OptionError
from camshaft.precision.modes import BF16, FP8, FP16, FP32, INT8, Precision

log = logging.getLogger(__name__)

Overrides = Mapping[str, str] | Sequence[str]
"""Types by name, or a list of `name:type`."""

_TYPES: dict[str, Precision | None] = {mode.name: mode for mode in (FP32, FP16, BF16, INT8, FP8)}
_TYPES["int32"] = None  # TAO's specs may say it of nodes that compute integers anyway.
_EXAMPLE = "Write each as `name:type`, such as `/head/*:fp32`."


def parse_overrides(overrides: Overrides | None) -> dict[str, Precision | None]:
    if overrides is None:
        return {}
    if isinstance(overrides, Mapping):
        pairs = list(overrides.items())
    elif isinstance(overrides, Sequence) and not isinstance(overrides, str):
        pairs = [str(entry).rpartition(":")[::2] for entry in overrides]
    else:
        raise OptionError("layers_precision is neither a mapping nor a list.", _EXAMPLE)
    parsed: dict[str, Precision | None] = {}
    for pattern, kind in ((str(pattern).strip(), str(kind).strip()) for pattern, kind in pairs):
        if not pattern:
            raise OptionError(f"The layer precision {kind!r} names no layer.", _EXAMPLE)
        if kind.lower() not in _TYPES:
            raise OptionError(
                f"Layer {pattern!r} cannot have the precision {kind!r}.", f"Use one of: {', '.join(_TYPES)}."
            )
        if parsed.setdefault(pattern, _TYPES[kind.lower()]) != _TYPES[kind.lower()]:
            raise OptionError(f"Layer {pattern!r} is given two precisions.", "Keep one of them.")
    return parsed


def match_overrides(
    overrides: Overrides | None, kept: Collection[str], exported: Collection[str]
) -> dict[str, Precision]:
    """The precision of each of the `kept` nodes that is named. The pattern that spells out most wins.

    `exported` are the names before the graph was cleaned.
    """
    pins: dict[str, Precision | None] = {}
    patterns = parse_overrides(overrides)
    for pattern in sorted(patterns, key=lambda text: (text in kept, len(text.replace("*", "")))):
        if found := _matching(pattern, kept):
            pins |= dict.fromkeys(found, patterns[pattern])
        elif _matching(pattern, exported):
            log.warning(
                "The precision of %r has no effect: it was folded into other layers, or is in a body.",
                pattern,
            )
        else:
            raise OptionError(f"No layer matches {pattern!r}.", _suggestion(pattern, kept))
    return {name: precision for name, precision in pins.items() if precision is not None}


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    """Only `*` and `?` are wild, since exporters put brackets in names."""
    if pattern in names:
        return [pattern]
    expression = re.compile(re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", "."), re.DOTALL)
    return [name for name in names if expression.fullmatch(name)]


def _suggestion(pattern: str, names: Collection[str]) -> str:
    stem = pattern.strip("*").lower()
    close = [name for name in names if stem in name.lower()][:3] or difflib.get_close_matches(stem, names)
    listing = "`camshaft inspect ENGINE --layers` lists them, and * stands for any text."
    return f"Did you mean {' or '.join(map(repr, close))}? {listing}" if close else listing
