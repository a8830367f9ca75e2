"""Infers whether a column holds numbers, categories or times, or must be excluded."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from mcdist.data.io.cells import BOOLEANS, is_date, make_key
from mcdist.data.io.column import Column
from mcdist.data.options import ColumnKind
from mcdist.data.preprocessing.temporal_types import infer_temporal_kind

CONSTANT_REASON = "the same in every training row"
SAMPLE_ROWS = 4000
MAX_CODE_COUNT = 20
FREE_TEXT_LENGTH = 50
_MIN_RECURRING_FRACTION = 0.25  # of the rows; duplicated records and namesakes stay below it
_MIN_ROWS_PER_LONG_TEXT = 5
_MAX_DECLARED_LEVELS = 1000  # that a category dtype may have without their recurring

_FOREIGN_KEY_NAME = re.compile(r"(?i:.*[\W_]u?id|id[\W_].*)|.*[a-z](Id|ID)")
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|index|idx|key|code number|serial|serial n\w+)|id[\W_].*|unnamed: \d+"
    r"|(row|record|case|sample|obs|patient|subject|customer|user)?[\W_]*(id|no\.?|nr\.?|number|#))"
    r"|.*[a-z](Id|ID)"
)
_AXIS_NAME = re.compile(r"(?i)[a-z]\d*|.*(time|step|hour|day|week|month|year|age|period).*")
_QUANTITY = re.compile(r"[-+−]?([$€£¥(]*) ?[-+−]?\d[\d.,' ]*(\D{0,8})")


def infer_column_type(column: Column) -> tuple[ColumnKind | None, str]:
    """Return the type of `column`, or None and the reason to exclude it."""
    sample = sample_column(column)
    if column.is_categorical:
        reason = _find_exclusion_reason(column)
        return (None if reason else "category"), reason
    if kind := infer_temporal_kind(sample):
        is_constant = len(sample.factorized[0]) == 1 and not column.factorized[1].any()
        return (None, CONSTANT_REASON) if is_constant else (kind, "")
    if not column.has_numeric_dtype and not is_numeric_column(sample):
        reason = _find_non_category_reason(column)
        return (None if reason else "category"), reason
    if np.isnan(column.parsed_numbers).all() and not column.is_non_numeric.any():
        return None, "no values"
    is_category = _are_codes_with_words(column) or _is_foreign_key(column)
    return ("category" if is_category else "number"), ""


def sample_column(column: Column) -> Column:
    row_count = len(column.cells)
    if row_count <= SAMPLE_ROWS:
        return column
    # A prime stride cannot alias with a period in the rows.
    return column.take_rows(np.sort(np.arange(SAMPLE_ROWS) * 2_147_483_647 % row_count))


def is_numeric_column(column: Column) -> bool:
    """Return whether `column` is meant as numbers, even if some cells are not numeric."""
    if _are_codes(column):
        return False
    if not column.is_non_numeric.any():
        return not np.isnan(column.parsed_numbers).all() or not column.labels.values
    values = column.parsed_numbers[~np.isnan(column.parsed_numbers)]
    labels = column.labels
    texts = [str(labels.values[code]) for code in np.unique(labels.codes[column.is_non_numeric])]
    is_mostly_numeric = len(values) >= column.is_non_numeric.sum()
    if not is_mostly_numeric and _are_dates(texts):
        return False
    has_many_texts = len(texts) > MAX_CODE_COUNT
    units = Counter(match.groups() for text in texts if (match := _QUANTITY.fullmatch(text)))
    same_unit_count = max((count for unit, count in units.items() if any(unit)), default=0)
    if 2 * same_unit_count > len(texts) and (
        has_many_texts or 2 * len(texts) > len(column.cells) > 4
    ):
        return True  # "12.5 kg", which is no category and no identifier either
    are_codes = all(map(str.isalnum, texts)) or 2 * len(labels.values) > np.sum(labels.codes >= 0)
    if has_many_texts and (values == np.floor(values)).all() and are_codes:
        return len(values) > 9 * column.is_non_numeric.sum()  # else codes, some all digits
    return is_mostly_numeric or len(np.unique(values)) > len(texts)


def _are_codes(column: Column) -> bool:
    """Return whether `column` has a few repeated labels, some of them integers: 1 to 6, A, B."""
    style = column.number_format
    if not (column.is_non_numeric.any() or style.has_multipliers or style.has_trailing_signs):
        return False
    labels = column.labels
    counts = np.bincount(labels.codes + 1)[1:]
    if not 0 < len(labels.values) <= min(MAX_CODE_COUNT, counts.sum() / 3):
        return False
    texts = [str(value) for value in labels.values]
    if not column.is_non_numeric.any():  # 2B is a class at school, and 2- a mark
        return all(re.fullmatch(r"\d\d?[KMB]?|\d[-+]", text) for text in texts)
    values = column.parsed_numbers[~np.isnan(column.parsed_numbers)]
    codes = np.unique(labels.codes[column.is_non_numeric])
    # A single or rare text is more likely a typo or a missing value, unless it looks like a code.
    are_common = len(codes) > 1 and counts[codes].min() > 1
    look_coded = all(re.fullmatch(r"[^\W_]{1,2}|\d+(\+|[a-z]+)", texts[code]) for code in codes)
    are_integers = (values == np.floor(values)).all()
    return bool(are_integers and (are_common or (look_coded and counts[codes].sum() > 1)))


def _are_codes_with_words(column: Column) -> bool:
    """Return whether `column` has a few repeated integers, and words however rare: 9 to 12, other.

    A text such as 1O or 3,5 is a mistyped number, and not a word.
    """
    if not column.is_non_numeric.any():
        return False
    values = np.unique(column.parsed_numbers[~np.isnan(column.parsed_numbers)])
    if len(values) >= MAX_CODE_COUNT or (values != np.floor(values)).any():
        return False
    labels = column.labels
    if len(labels.values) > min(MAX_CODE_COUNT, np.count_nonzero(labels.codes >= 0) / 3):
        return False
    keys = [
        make_key(labels.values[code]) for code in np.unique(labels.codes[column.is_non_numeric])
    ]
    are_words = all(re.fullmatch(r"[^\W\d]\D*|\d+(\+| ?(or )?more)", key) for key in keys)
    return are_words and not BOOLEANS.keys() >= set(keys)


def _is_foreign_key(column: Column) -> bool:
    """Return whether `column` has many recurring integers under a name such as store_id."""
    if not _FOREIGN_KEY_NAME.fullmatch(column.name) or column.is_non_numeric.any():
        return False
    values = column.parsed_numbers[~np.isnan(column.parsed_numbers)]
    distinct, counts = np.unique(values, return_counts=True)
    are_integers = np.isfinite(distinct).all() and (distinct == np.floor(distinct)).all()
    return bool(are_integers) and len(distinct) > MAX_CODE_COUNT and _has_recurring_levels(counts)


def _are_dates(texts: list[str]) -> bool:
    return 2 * sum(map(is_date, texts)) > len(texts)


def _count_levels(column: Column) -> np.ndarray:
    """Return the row count of each level of `column`."""
    distinct, codes = column.factorized
    if len(distinct) <= SAMPLE_ROWS:
        return np.bincount(column.labels.codes + 1)[1:]
    # Merging the variants of a million identifiers would take seconds. Only a frequent marker of
    # a missing value could change the result, so only the most frequent cells are parsed.
    counts = np.bincount(codes + 1)[1:]
    frequent = np.argsort(-counts, kind="stable")[:MAX_CODE_COUNT]
    cells = np.fromiter((distinct[code] for code in frequent), object)
    is_missing = replace(column, cells=cells, read_text=None).labels.codes < 0
    return np.delete(counts, frequent[is_missing])


def _has_recurring_levels(counts: np.ndarray) -> bool:
    return bool(counts[counts > 1].sum() >= _MIN_RECURRING_FRACTION * counts.sum())


def _find_non_category_reason(column: Column) -> str:
    counts = _count_levels(column)
    has_many_levels = len(counts) > MAX_CODE_COUNT
    if has_many_levels and counts.sum() < _MIN_ROWS_PER_LONG_TEXT * len(counts):
        texts = [str(cell) for cell in column.factorized[0][:SAMPLE_ROWS]]
        if sum(map(len, texts)) > FREE_TEXT_LENGTH * len(texts):
            return "free text"
    if len(counts) == counts.sum() > 4 or (has_many_levels and not _has_recurring_levels(counts)):
        return "an identifier or free text"
    return ""


def _find_exclusion_reason(column: Column) -> str:
    """A column with a category dtype is left out only if its levels cannot serve as features."""
    counts = _count_levels(column)
    if not len(counts):
        return "no values"
    is_unique = len(counts) == counts.sum() > MAX_CODE_COUNT
    is_unusable = is_unique or (
        len(counts) > _MAX_DECLARED_LEVELS and not _has_recurring_levels(counts)
    )
    return _find_non_category_reason(column) if is_unusable else ""


def is_numeric_identifier(column: Column) -> bool:
    """Return whether `column` has mostly distinct integers, named or positioned as row ids."""
    has_id_name = _IDENTIFIER_NAME.fullmatch(column.name)
    if not (has_id_name or column.position == 1):
        return False
    values = sample_column(column).parsed_numbers
    values = values[~np.isnan(values)]
    if len(values) < 4 or (values != np.floor(values)).any() or np.isinf(values).any():
        return False
    distinct_fraction = len(np.unique(values)) / len(values)
    if has_id_name:
        return distinct_fraction > 0.5
    if len(values) < 10 or _AXIS_NAME.fullmatch(column.name):
        return False
    # Rows without a target are gone by now, so a counter may skip, and they may be reversed.
    values = values[::-1] if values[0] > values[-1] else values
    counts_rows = values[0] in (0, 1) and (np.diff(values) > 0).all()
    counts_rows = counts_rows and values[-1] <= 1.25 * len(column.cells)
    long_codes = np.median(values) >= 100_000 and np.mean(values % 10 == 0) < 0.5
    return bool(
        counts_rows or (column.name == "column 1" and long_codes and distinct_fraction > 0.8)
    )
