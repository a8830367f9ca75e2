"""Reads Weka's ARFF files, dense or sparse, with liac-arff."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO

import pandas as pd

from mcdist.data.io.frames import read_frame
from mcdist.data.io.layout import RawTable
from mcdist.data.io.source_file import SourceFile
from mcdist.data.limits import LIMITS, check_limit, check_shape
from mcdist.errors import InputError, import_extra

_ATTRIBUTE = re.compile(r"""@attribute\s+("[^"]*"|'[^']*'|[^\s{]+)\s*(.*)""", re.IGNORECASE)
_DATE_TYPE = re.compile(r"""date\b\s*["']?(.*?)["']?""", re.IGNORECASE)
_NUMERIC_TYPE = re.compile(r"(numeric|real|integer)\b.*", re.IGNORECASE)
# The fields of Java's SimpleDateFormat, as strptime's.
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_FIELDS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "mm": "%M", "ss": "%S", "'T'": "T"}


def read_arff(file: SourceFile, encoding: str) -> RawTable:
    arff = import_extra("arff", "arff")
    with file.open_text(encoding) as stream:
        _check_size(file.name, stream)
    date_patterns: dict[str, str] = {}
    try:
        with file.open_text(encoding) as stream:
            content = arff.load(_rewrite_declarations(stream, date_patterns))
    except UnicodeError:
        raise
    except (arff.ArffException, ValueError) as error:
        # str() of an ArffException fails if the line holds a percent sign.
        reason = getattr(error, "message", None) or str(error)
        reason = reason.replace("%d", str(getattr(error, "line", "")), 1)[:200]
        raise InputError(f"{file.name} is not an ARFF file that can be read ({reason})") from error
    attributes = content["attributes"]
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in attributes])
    for name, pattern in date_patterns.items():
        frame[name] = _parse_dates(frame[name], pattern)
    nominal = (index for index, (_, kind) in enumerate(attributes) if isinstance(kind, list))
    return replace(read_frame(frame, file.name), categorical=frozenset(nominal))


def _check_size(name: str, stream: IO[str]) -> None:
    """Count the cells first, since a small sparse file can describe a huge table."""
    row_count = column_count = 0
    unit = "characters on one line"
    for line in iter(partial(stream.readline, LIMITS[unit] + 1), ""):
        check_limit(f"{name} has at least", len(line), unit, "is it a table?")
        start = line.lstrip()[: len("@attribute")].lower()
        column_count += start == "@attribute"
        row_count += start[:1] not in ("", "%", "@")
        check_shape(name, row_count, column_count, is_partial=True)


def _rewrite_declarations(stream: IO[str], date_patterns: dict[str, str]) -> Iterator[str]:
    """Yield the lines with declarations that liac-arff accepts, and fill in `date_patterns`.

    It rejects dates, ranges and tabs, and truncates the fractions that Weka allows in integers.
    """
    for line in map(str.strip, stream):
        if match := _ATTRIBUTE.fullmatch(line):
            name, kind = match.groups()
            if date := _DATE_TYPE.fullmatch(kind):
                date_patterns[name.strip("\"'")], kind = date[1], "string"
            elif _NUMERIC_TYPE.fullmatch(kind):
                kind = "numeric"
            yield f"@attribute {name} {kind}"
        else:
            yield "@relation table" if line.lower().startswith("@relation") else line


def _parse_dates(texts: pd.Series, java_pattern: str) -> pd.Series:
    """Return `texts` as timestamps, or unchanged if `java_pattern` has no strptime equivalent."""
    pattern = re.sub(
        r"'T'|([a-zA-Z])\1*", lambda field: _DATE_FIELDS.get(field[0], field[0]), java_pattern
    )
    try:
        return pd.to_datetime(texts, format=pattern or "ISO8601")
    except ValueError:
        return texts
