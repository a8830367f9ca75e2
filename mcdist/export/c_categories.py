"""The tables in which both C exports find a text's category, by binary search on its hash."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from mcdist.data.preprocessing.features import CategoryColumn
from mcdist.export.categories import (
    WHITESPACE,
    Pattern,
    build_missing_patterns,
    build_patterns,
    find_foldings,
)
from mcdist.export.exported_model import ExportedModel, has_missing_indicator

_MISSING_MARKERS = -1  # in place of a column's index
# UTF-8 never holds these bytes.
_REPETITION, _SEPARATOR = b"\xff", b"\xfe"
_MAX_LITERAL_LENGTH = 4095  # that C99 guarantees


def build_category_tables(
    model: ExportedModel, takes_text: Callable[[CategoryColumn], bool]
) -> dict[str, Any]:
    """Return the variables of categories.c.jinja, for the columns that `takes_text` selects."""
    # For each column: whether it is exact, and the index of an unknown text.
    settings = [(0, -1)] * len(model.encoding.columns)
    searches: dict[int, tuple[bool, list[list[Pattern]]]] = {}
    for position, column in enumerate(model.encoding.columns):
        if isinstance(column, CategoryColumn) and takes_text(column):
            unknown = len(column.categories) if has_missing_indicator(column) else -1
            settings[position] = int(column.exact), unknown
            searches[position] = column.exact, build_patterns(column, model.encoding.missing)
    if any(unknown >= 0 for _, unknown in settings):
        searches[_MISSING_MARKERS] = False, [build_missing_patterns(model.missing_texts)]

    foldings = [(-1, " ", WHITESPACE)]
    for exact in sorted({exact for exact, _ in searches.values()}):
        categories = (each for mode, lists in searches.values() if mode == exact for each in lists)
        table = find_foldings((pattern for each in categories for pattern in each), exact)
        foldings += [(int(exact), folded, characters) for folded, characters in table.items()]
    entries = sorted(
        (position, text_hash, index, literal)
        for position, (_, categories) in searches.items()
        for index, patterns in enumerate(categories)
        for text_hash, literal in _encode_patterns(patterns)
    )
    return {"category_patterns": entries, "category_settings": settings, "foldings": foldings}


def _encode_patterns(patterns: list[Pattern]) -> list[tuple[int, bytes]]:
    """Return (hash, literal) pairs, in which patterns with one hash share a literal."""
    groups = defaultdict(list)
    for pattern in patterns:
        parts = [token.text.encode(errors="backslashreplace") for token in pattern]
        marked = (
            _REPETITION * t.is_repeated + part for t, part in zip(pattern, parts, strict=True)
        )
        groups[_hash_text(b"".join(parts))].append(b"".join(marked))
    pairs = []
    for text_hash, literals in groups.items():
        joined = _SEPARATOR.join(literals)
        fitting = [joined] if len(joined) <= _MAX_LITERAL_LENGTH else literals
        pairs += [(text_hash, literal) for literal in fitting]
    return pairs


def _hash_text(folded: bytes) -> int:
    """As `mcdist_hash_text`. Patterns repeat only the bytes that are stripped from each end."""
    return _compute_fnv_hash(folded.lstrip(b"+-0.,;").rstrip(b"0.,;").replace(b",", b"."))


@functools.lru_cache(maxsize=16)  # a number has several patterns with the same digits
def _compute_fnv_hash(content: bytes) -> int:
    result = 2166136261
    for byte in content:
        result = (result ^ byte) * 16777619 & 0xFFFFFFFF
    return result
