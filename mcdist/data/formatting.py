"""Message callbacks, and the formatting of numbers and lists that people read."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence

from mcdist.errors import DataWarning

MAX_VALUE_LENGTH = 60

MessageCallback = Callable[[str], None]


class WarningNote(str):
    """A message for a `MessageCallback` that Python callers receive as a `DataWarning`."""


def ignore_message(note: str) -> None:
    pass


def emit_warning(note: str) -> None:
    """Issue `note` as a `DataWarning` at the calling line, if it is a `WarningNote`."""
    if not isinstance(note, WarningNote):
        return
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("mcdist."):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(str(note), DataWarning, stacklevel=stack_level)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None, digits: int = 4) -> str:
    """Return `value` to `digits` significant digits, or "-" if it is None or NaN.

    An integer part of up to `digits` + 3 digits is written in full, and a longer one as in
    "12.5 million". Only extreme magnitudes get an exponent.
    """
    if value is None or math.isnan(value):
        return "-"
    rounded = float(f"{value:.{digits}g}") + 0  # adding 0 turns -0 into 0
    if not 1e-6 <= abs(rounded) < 1e15:
        return f"{rounded:.{digits}g}"
    for unit, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if abs(rounded) >= max(unit, 10 ** (digits + 3)):
            return f"{format_number(value / unit, digits)} {name}"
    decimal_count = digits - 1 - math.floor(math.log10(abs(rounded)))
    if decimal_count <= 0:
        return f"{value:,.0f}"
    return f"{rounded:,.{decimal_count}f}".rstrip("0").rstrip(".")


def quote_value(value: object) -> str:
    """Return `value` quoted and truncated, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH] + "...")


def format_list(items: Sequence[object], max_items: int = 20) -> str:
    """Return the first `max_items` of `items`, and the count of the others."""
    head, rest_count = map(str, items[:max_items]), len(items) - max_items
    texts = [text if text.isprintable() else quote_value(text) for text in head]
    return ", ".join(texts) + (f" and {rest_count:,} more" if rest_count > 0 else "")
