"""The texts and numbers that `predict` matches to each category, in terms that exports can test.

A text is trimmed of whitespace and of a pair of apostrophes, folded character by character, and
compared with the category's patterns. Every pattern comes from a variant that `match_labels`
accepts, so the rules for choosing between categories are not repeated here.
"""

import functools
import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mcdist.data.io.cells import (
    BOOLEANS,
    Label,
    make_exact_key,
    make_key,
    normalize_cell,
    parse_number,
)
from mcdist.data.io.matching import match_labels
from mcdist.data.preprocessing.features import CategoryColumn

_FOLDED_CODE_POINTS = range(0x80, 0x30000)  # no later character has a case or a decomposition
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Token(NamedTuple):
    """Folded text, or one character that may occur any number of times, including none."""

    text: str
    is_repeated: bool = False


Pattern = tuple[Token, ...]
_ZEROS, _FULL_STOPS = Token("0", True), Token(".", True)
_STRAY_SEPARATORS = (Token(",", True), Token(";", True)) * 4


class NumberMatch(NamedTuple):
    """The numbers from `low` to `high` match the category with the index `category`."""

    low: float
    high: float
    category: int


def fold_text(text: str, exact: bool) -> str:
    """Return `text` as `key` or `exact_key` compares it, but decomposed."""
    return unicodedata.normalize(
        "NFD", text if exact else unicodedata.normalize("NFKC", text).casefold()
    )


def match_variants(column: CategoryColumn, missing: Iterable[str]) -> dict[str, int]:
    """Return each known text of a category, with its index. `missing` are markers to leave out."""
    missing_keys = set(map(make_key, missing))
    labels = [*column.categories, *column.variants]
    others = dict.fromkeys(text for label in labels for text in _list_other_types(label))
    texts = dict.fromkeys(map(str, labels))
    texts |= {text: None for text in others if make_key(text) not in missing_keys}
    key_function = make_exact_key if column.exact else make_key
    indexes = match_labels(list(texts), column.categories, key_function)
    return {text: index for text, index in zip(texts, indexes, strict=True) if index >= 0}


def build_patterns(column: CategoryColumn, missing: Iterable[str]) -> list[list[Pattern]]:
    """Return each category's patterns. `missing` are the texts of a missing value."""
    patterns: list[dict[Pattern, None]] = [{} for _ in column.categories]
    for text, index in match_variants(column, missing).items():
        patterns[index] |= dict.fromkeys(_generalise_text(text, column.exact))
    return [list(distinct) for distinct in patterns]


def build_missing_patterns(markers: list[str]) -> list[Pattern]:
    """Return the patterns of a missing value. They are never exact, whatever the column."""
    patterns = [pattern for text in markers for pattern in _generalise_text(text, exact=False)]
    if "" in map(make_key, markers):
        patterns.append(_STRAY_SEPARATORS)
    return list(dict.fromkeys(patterns))


def list_missing_numbers(markers: list[str]) -> list[float]:
    """Return the finite numbers that `markers` make a missing category."""
    values = {key: parse_number(key, ".") for key in map(make_key, markers)}
    return sorted(
        value
        for key, value in values.items()
        if value is not None and math.isfinite(value) and make_key(value) == key
    )


def list_folded_keys(text: str, exact: bool) -> list[str]:
    """Return the folded key of `text`, and its written form if patterns cannot derive that."""
    plain = fold_text(make_exact_key(text) if exact else make_key(text), exact)
    written = plain if exact else fold_text(str(normalize_cell(text)), exact)
    if re.fullmatch(r"[-+0-9.,]*", written) or plain in (written, written.rstrip(".")):
        return [plain]
    return [plain, written]  # a number with an exponent, or in other digits


def find_foldings(patterns: Iterable[Pattern], exact: bool) -> dict[str, str]:
    """Return, for each part of `patterns`, the non-ASCII characters that fold to it."""
    tokens = set(itertools.chain.from_iterable(patterns))
    text = "\0".join(token.text * (3 if token.is_repeated else 1) for token in tokens)
    alphabet = set(text)  # which spares most parts the search of `text`
    return {
        part: sources
        for part, sources in _build_fold_table(exact).items()
        if alphabet.issuperset(part) and part in text
    }


def build_number_matches(categories: tuple[Label, ...]) -> list[NumberMatch]:
    """Return the disjoint ranges that match `categories`, which are all numbers, in order."""
    values = [float(category) for category in categories]
    rounded = [_round_to_float32(value) for value in values]
    indexes = match_labels([normalize_cell(value) for value in rounded], categories, make_key)
    ordered = [-math.inf, *sorted(set(values)), math.inf]
    neighbours = dict(zip(ordered[1:], zip(ordered, ordered[2:], strict=False), strict=False))
    matches: dict[float, NumberMatch] = {}
    for index, value in enumerate(values):
        low = high = value
        if rounded[index] == value and abs(value) < _MAX_FLOAT32:
            low, high = (_find_rounding_limit(value, limit) for limit in neighbours[value])
        elif indexes[index] == index:
            matches.setdefault(rounded[index], NumberMatch(rounded[index], rounded[index], index))
        matches.setdefault(value, NumberMatch(low, high, index))
    return sorted(matches.values())


def _round_to_float32(value: float) -> float:
    return float(np.float32(value)) if abs(value) <= _MAX_FLOAT32 else value


def _find_rounding_limit(value: float, neighbour: float) -> float:
    """Return the farthest double toward `neighbour` that `match_labels` takes as `value`."""
    direction = math.copysign(math.inf, neighbour - value)
    limit = (value + float(np.nextafter(np.float32(value), np.float32(direction)))) / 2
    limits = [limit if _round_to_float32(limit) == value else math.nextafter(limit, value)]
    limits.append(math.nextafter(neighbour, value))
    if value.is_integer():  # the next integer is another code
        limits.append(math.nextafter(value + math.copysign(1, direction), value))
    return min(limits, key=lambda candidate: abs(candidate - value))


def _list_other_types(label: Label) -> list[str]:
    """Return texts that may be `label` in another type: a boolean, a number or a float32."""
    value = BOOLEANS.get(make_key(label), parse_number(make_key(label), "."))
    if value is None or abs(value) > _MAX_FLOAT32:
        return []
    booleans = [boolean for boolean, truth in BOOLEANS.items() if truth == value]
    cases = [form for boolean in booleans for form in (boolean, boolean.title(), boolean.upper())]
    return [
        *cases,
        make_key(value),
        make_key(_round_to_float32(value)),
        make_key(str(np.float32(value))),
    ]


def _generalise_text(text: str, exact: bool) -> Iterator[Pattern]:
    """Yield patterns for the variants that have the key of `text`."""
    plain, *written = list_folded_keys(text, exact)
    if exact:
        yield (Token(plain),)
        if re.fullmatch(r"-?\d+", plain):
            yield from ((Token(plain), Token(f"{mark}0"), _ZEROS) for mark in ".,")
        return
    yield Token(plain), _FULL_STOPS
    yield from ((Token(each),) for each in written)
    if not (parts := re.fullmatch(r"(-?)([0-9]+)(?:\.([0-9]+))?", plain)):
        return
    sign, integer, fraction = parts.groups("")
    digits = (_ZEROS, Token(integer)) if integer != "0" else (Token("0"), _ZEROS)
    for prefix in ("", "+", "-") if plain == "0" else (sign,) if sign else ("", "+"):
        if not fraction:
            yield Token(prefix), *digits
        for mark in ".,":
            yield Token(prefix), *digits, Token(mark + fraction), _ZEROS
            if integer == "0":
                yield Token(prefix), Token(mark + (fraction or "0")), _ZEROS


@functools.cache
def _build_fold_table(exact: bool) -> dict[str, str]:
    table: dict[str, str] = defaultdict(str)
    for character in map(chr, _FOLDED_CODE_POINTS):
        if (folded := fold_text(character, exact)) != character and not character.isspace():
            table[folded] += character
    return dict(table)
