"""Wording that messages share."""

from collections.abc import Iterable


def first_few(names: Iterable[object], most: int = 5) -> str:
    """Such as `a, b and 7 more`."""
    words = list(map(str, names))
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more
