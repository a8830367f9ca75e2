"""Parses one cell as a missing value, a number, a date or a label."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

Label = str | int | float | bool

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a", "nan", "null", "?", "<na>", "\\n", "#n/a"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# In a text column these can be valid labels: a treatment of "none", a sign of "-".
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none", "nil", "missing", "-", "--", "–", "—"}
BOOLEANS = {"false": 0.0, "true": 1.0}  # indexed by `make_key`

_TO_ASCII = str.maketrans("−－＋．，\u00a0\u202f\u2009’", "--+.,   '")
_NUMERALS = {
    decimal: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"  # lakhs
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?",
        re.IGNORECASE,
    )
    for decimal, group in (".,", ",.")
}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_PLAIN_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,3})?")

_MONTH_ABBREVIATION = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH = rf"{_MONTH_ABBREVIATION}[a-z]*\.?"
_DAY = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d-(0\d|1[012])"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH}[- ]\d\d?,?[- ]\d{{4}}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]\d\d?|{_MONTH}[- ](19|20)\d\d|{_MONTH_ABBREVIATION}-\d\d"
    r"|(19|20)\d\d[- ]?(q[1-4]|w\d\d|m\d\d?)|q[1-4][- /]?(19|20)\d\d|\d\d?/(19|20)\d\d)"
)
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[ecmp][sd]t|ces?t|[-+]\d\d:?\d\d)?"
_DATE = re.compile(rf"([a-z]+,? )?{_DAY}([t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)


def normalize_cell(cell: object) -> Label:
    """Return `cell` as a Python scalar, with whitespace and Unicode normalised in text."""
    if type(cell) is str and cell.isascii() and cell.isalnum():  # a fast path for codes
        return cell
    if type(cell).__module__ == "numpy":
        cell = cell.item()  # type: ignore[attr-defined]
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    if isinstance(cell, int):
        return cell
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    text = unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def make_key(cell: object) -> str:
    """Return a key that is equal for variants of a label: `Yes` and ` yes.`, or `2` and `2,0`."""
    text = unicodedata.normalize("NFKC", str(normalize_cell(cell))).casefold()
    if _PLAIN_NUMBER.fullmatch(text):
        is_integer = text.lstrip("+-").isdecimal()
        return str(int(text) if is_integer else normalize_cell(float(text.replace(",", "."))))
    # Spreadsheets leave runs of stray separators in otherwise empty cells.
    return text.rstrip(".") if text.strip(",;") else ""


def make_exact_key(cell: object) -> str:
    """Return a key that distinguishes label variants, except `2` from pandas' `2.0`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(normalize_cell(cell)))


def choose_key_function(labels: Sequence[Label]) -> Callable[[object], str]:
    """Return `make_key`, or `make_exact_key` if that would merge two of `labels`."""
    return make_key if len(set(map(make_key, labels))) == len(labels) else make_exact_key


def parse_number(cell: object, decimal: str) -> float | None:
    """Return the value of `cell` with the decimal mark `decimal`, or None if it is not numeric."""
    cell = normalize_cell(cell)
    if not isinstance(cell, str):
        return None if isinstance(cell, bool) else float(cell)
    text = cell.translate(_TO_ASCII)
    return (
        float(text.translate(_TO_PYTHON[decimal])) if _NUMERALS[decimal].fullmatch(text) else None
    )


def parse_sentinels(missing: Iterable[str]) -> list[float]:
    """Return the numeric values among the `missing` markers."""
    pairs = ((parse_number(marker, "."), parse_number(marker, ",")) for marker in missing)
    values = (comma if point is None else point for point, comma in pairs)
    return [value for value in values if value is not None]


def is_number(cell: object) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_date(cell: object) -> bool:
    return _DATE.fullmatch(str(cell)) is not None
