"""Matches cell values to a run's categories or classes, whichever type they arrive in."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mcdist.data.io.cells import BOOLEANS, Label, make_key, normalize_cell, parse_number

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def match_labels(
    values: Sequence[Label], known: Sequence[Label], label_key: Callable[[object], str]
) -> list[int]:
    """Return the index in `known` of each of `values`, or -1.

    A label with the same `label_key` wins. Otherwise a value matches the only label that is the
    same value in another type: True and 1, or 0.1 and its float32.
    """
    index_by_key = {label_key(label): index for index, label in enumerate(known)}
    indexes = [index_by_key.get(label_key(value), -1) for value in values]
    if -1 not in indexes:
        return indexes
    candidates = defaultdict(list)
    for index, label in enumerate(known):
        if (rounded := _round_to_float32(label)) is not None:
            candidates[rounded].append(index)

    def find_equivalent(value: Label) -> int:
        rounded = _round_to_float32(value) if candidates else None
        nearby = [] if rounded is None else candidates.get(rounded, [])
        matches = [index for index in nearby if _are_equivalent(value, known[index])]
        return matches[0] if len(matches) == 1 else -1

    pairs = zip(values, indexes, strict=True)
    return [find_equivalent(value) if index < 0 else index for value, index in pairs]


def _parse_label(label: Label) -> float | None:
    text = make_key(label)
    return BOOLEANS.get(text, parse_number(text, "."))


def _round_to_float32(label: Label) -> float | None:
    value = _parse_label(label)
    return None if value is None or abs(value) > _MAX_FLOAT32 else float(np.float32(value))


def _are_equivalent(first: Label, second: Label) -> bool:
    """Whether two labels that round to one float32 differ only in type."""
    if make_key(first) == make_key(second):
        # --spellings keep separates such labels, but a bool has no variants.
        return isinstance(first, bool) or isinstance(second, bool)
    numbers = {_parse_label(first), _parse_label(second)}
    if len(numbers) == 1:
        return make_key(first) in BOOLEANS or make_key(second) in BOOLEANS
    # Neighbouring integers are distinct codes, even where float32 cannot separate them.
    has_fraction = any(isinstance(normalize_cell(value), float) for value in numbers)
    return has_fraction and _round_to_float32(first) in numbers
