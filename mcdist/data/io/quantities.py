"""Parses formatted numbers: 2.58%, $3,188.47, 35.31K, 1.37kg, (47.18) and 47.18-."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from mcdist.data.io.cells import is_date, normalize_cell, parse_number

MIN_FORMAT_FRACTION = 0.9  # of the rows; the others are reported as errors

_CURRENCY = re.compile(
    r"[A-Z]{0,3}[$¢£¤¥฿\u20a0-\u20c0]|Rs\.?|Rp|kr\.?|zł|Kč|Fr\."
    r"|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|ZAR"
)
_QUANTITY = re.compile(
    r"((?:[^\d.,]|(?<=[a-z])\.){0,10})([.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?)(.{0,20})"
)
_UNIT = re.compile(r"[%‰'\"]|(?:/?[^\W\d_]|°)[\w°/^·. ]*")
_POWERS = {"k": 3, "K": 3, "M": 6, "B": 9}
# Without a currency, these suffixes are more likely units such as metres or tonnes.
_MONEY_POWERS = {"m": 6, "mn": 6, "MM": 6, "b": 9, "bn": 9, "Bn": 9, "t": 12, "T": 12}


@dataclass(frozen=True)
class Quantity:
    amount: float  # signed, but not yet scaled by the suffix
    currency: str
    suffix: str
    sign: str  # "brackets", "trailing", or empty for a leading sign

    @property
    def unit(self) -> str:
        """The unit that a column's cells must share, in the singular: `day` for `2 days`."""
        if self.currency or self.suffix in _POWERS:
            return self.currency
        return re.sub(r"(?<=[a-z]{2})s$", "", self.suffix)


@dataclass(frozen=True)
class NumberFormat:
    """The notation of a column's numbers. The defaults denote plain numbers."""

    unit: str = ""
    has_multipliers: bool = False
    has_brackets: bool = False
    has_trailing_signs: bool = False

    def describe(self) -> str:
        descriptions = {
            "% as hundredths" if self.unit == "%" else f"in {self.unit}": self.unit,
            "K, M and B as thousands, millions and billions": self.has_multipliers,
            "brackets as negative": self.has_brackets,
            "a trailing minus as negative": self.has_trailing_signs,
        }
        return "; ".join(text for text, applies in descriptions.items() if applies)


def is_currency(unit: str) -> bool:
    return _CURRENCY.fullmatch(unit) is not None


def parse_quantity(cell: object, decimal: str) -> Quantity | None:
    """Parse `cell` with the decimal mark `decimal`; return None for plain numbers and text."""
    text = str(normalize_cell(cell)).replace("−", "-").replace("’", "'")
    if text.endswith("-") and is_currency(text[:-1].strip()):  # zero in accounting format
        return Quantity(0.0, text[:-1].strip(), "", "")
    groups = _QUANTITY.fullmatch(text)
    if not groups or not (groups[1].strip("+-") or groups[3].strip(".,")) or is_date(text):
        return None
    before, after = groups[1].replace(" ", ""), groups[3].strip()
    amount = parse_number(groups[2], decimal)
    sign, is_negative = "", False
    if "(" in before and ")" in after:
        sign, is_negative = "brackets", True
        before, after = before.replace("(", "", 1), after.replace(")", "", 1)
    elif match := re.search(r"[-+]$|^-(?= ?[^\w\s]$)", after):
        sign, is_negative = "trailing", match[0] == "-"
        after = after.replace(match[0], "", 1)
    elif match := re.search("[-+]", before):
        is_negative, before = match[0] == "-", before.replace(match[0], "", 1)
    currency, suffix = ("", "%" + after) if before == "%" else (before, after.strip())
    if not currency:
        for power in (*_POWERS, *_MONEY_POWERS, ""):
            if suffix.startswith(power) and is_currency(rest := suffix[len(power) :].strip()):
                currency, suffix = rest, power
                break
    if amount is None or (currency and not is_currency(currency)):
        return None
    if suffix and not _UNIT.fullmatch(suffix):
        return None
    if currency and suffix and suffix not in _POWERS | _MONEY_POWERS:
        currency, suffix = "", currency + suffix  # as in $5/h
    return Quantity(-amount if is_negative else amount, currency, suffix, sign)


def read_quantities(
    cells: Sequence[object], counts: Sequence[int], plain_count: int, decimal: str
) -> tuple[list[float | None], NumberFormat]:
    """Parse a column's distinct `cells` that are not plain numbers, if their formats agree.

    `counts` are their row counts, and `plain_count` is that of non-zero plain numbers.
    """
    parsed = [parse_quantity(cell, decimal) for cell in cells]
    valid = [item for item in parsed if item]
    if not any(item.sign == "trailing" and item.amount < 0 for item in valid):  # 65+ is a category
        parsed = [None if item and item.sign == "trailing" else item for item in parsed]
    is_money = any(item.currency or item.suffix in _POWERS for item in valid)
    powers = _POWERS | (_MONEY_POWERS if is_money else {})

    def get_unit(item: Quantity) -> str:
        return item.currency if item.suffix in powers else item.unit

    units: Counter[str] = Counter()
    for item, count in zip(parsed, counts, strict=True):
        if item:
            units[get_unit(item)] += count
    unit = max(filter(None, units), key=units.__getitem__, default="")
    agreeing = {unit, ""} if not unit or is_currency(unit) else {unit}
    row_count = sum(units[name] for name in agreeing) + (plain_count if "" in agreeing else 0)
    parsed = [item if item and get_unit(item) in agreeing else None for item in parsed]
    valid = [item for item in parsed if item]
    if not valid or row_count < MIN_FORMAT_FRACTION * (sum(counts) + plain_count):
        return [None] * len(cells), NumberFormat()

    signs = {item.sign for item in valid}
    has_multipliers = any(item.suffix in powers for item in valid)
    powers["%"] = -2
    values = [
        _shift_decimal(item.amount, powers.get(item.suffix, 0)) if item else None for item in parsed
    ]
    return values, NumberFormat(unit, has_multipliers, "brackets" in signs, "trailing" in signs)


def _shift_decimal(amount: float, power: int) -> float:
    """Return `amount` * 10**`power` in decimal arithmetic, so that 2.58% equals 0.0258 exactly."""
    return float(Decimal(repr(amount)).scaleb(power)) if power else amount


def infer_decimal_mark(
    cells: Iterable[object], default: str | None, trust_points: bool
) -> str | None:
    """Return the decimal mark that most `cells` require, or None if they are ambiguous (1,234)."""
    plain_counts: Counter[str] = Counter()
    quantity_counts: Counter[str] = Counter()
    is_ambiguous = False
    for cell in cells:
        if not isinstance(cell, str) or not ("," in cell or "." in cell):
            continue
        counts = plain_counts
        marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
        if not marks:
            counts, marks = quantity_counts, [mark for mark in ".," if parse_quantity(cell, mark)]
            if len(marks) == 2 and cell.lstrip("(-+ ").startswith(("$", "£", "¥", "₹")):
                marks = ["."]
        if len(marks) == 1:
            counts[marks[0]] += 1
        elif marks and ("," in cell or not trust_points):
            is_ambiguous = True
    if plain_counts or (quantity_counts and not default):
        return max(".,", key=(plain_counts or quantity_counts).__getitem__)
    return default or (None if is_ambiguous else ".")
