"""Reads Stata, SPSS and SAS files with pyreadstat, which turns missing codes into NaN."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from mcdist.data.io.frames import read_frame
from mcdist.data.io.layout import RawTable
from mcdist.data.io.source_file import SourceFile
from mcdist.data.limits import LIMITS, check_shape
from mcdist.errors import InputError, import_extra

# By suffix: the description, and pyreadstat's function.
FORMATS = {
    ".dta": ("a Stata file", "read_dta"),
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".por": ("an SPSS portable file", "read_por"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
# Display formats of dates that pyreadstat does not know: Stata's, SPSS's, then SAS's.
_DATE_FORMAT = re.compile(
    r"%-?t?d.*|(MOYR|QYR|WKYR|MONYY|YYMON|YYMM[CDNPS]?|MMYY[CDNPS]?|YYQ[CDNPRS]?|WORDDAT[EX]"
    r"|JULIAN|NLDATE|YEAR|MONTH|MONNAME|QTR|WEEKDAY|DOWNAME)[\d.]*"
)
_DATETIME_FORMAT = re.compile(r"%-?t[cC](?![Hh]).*|(NLDATM|DTDATE|E8601D[NZ])[\d.]*")
# Stata counts weeks, months, quarters and half-years from 1960.
_STATA_PERIOD_FORMAT = re.compile(r"%-?t([wmqh]).*")
_PERIODS_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


def read_statistical_file(file: SourceFile, encoding: str | None) -> RawTable:
    frame, metadata = _read_frame_and_metadata(file, encoding)
    for name, display_format in metadata.original_variable_types.items():
        if match := _STATA_PERIOD_FORMAT.fullmatch(display_format or ""):
            frame[name] = _convert_periods(frame[name].to_numpy(float), match[1])
    raw = read_frame(frame, file.name)
    # The cells keep their codes, so a column reads as numbers or as labels, whichever training
    # chose, even if a later file has other values.
    text_readers, categorical = {}, set()
    for index, name in enumerate(frame.columns):
        if labels := metadata.variable_value_labels.get(name):
            text_readers[index] = cache(partial(_apply_labels, raw.columns[index], labels))
            codes = frame[name].dropna().unique()
            # Amounts often have labels for a few special values.
            if 2 * sum(code in labels for code in codes) > len(codes):
                categorical.add(index)
    return replace(raw, text_readers={**text_readers}, categorical=frozenset(categorical))


def _read_frame_and_metadata(file: SourceFile, encoding: str | None) -> tuple[Any, Any]:
    import pandas as pd

    pyreadstat = import_extra("pyreadstat", "readstat")
    description, function_name = FORMATS[file.suffix]
    read = getattr(pyreadstat, function_name)
    if encoding and file.suffix != ".por":
        read = partial(read, encoding=encoding)
    try:
        with file.open_seekable() as stream:
            _, metadata = read(stream, metadataonly=True)
            column_count = metadata.number_columns
            # Some formats do not store their row count, so `row_limit` is needed too.
            check_shape(file.name, metadata.number_rows or 0, column_count)
            formats = sorted(set(filter(None, metadata.original_variable_types.values())))
            read = partial(
                read,
                row_limit=LIMITS["cells"] // max(column_count, 1) + 1,
                extra_date_formats=list(filter(_DATE_FORMAT.fullmatch, formats)),
                extra_datetime_formats=list(filter(_DATETIME_FORMAT.fullmatch, formats)),
            )
            stream.seek(0)
            with suppress(pd.errors.OutOfBoundsDatetime):  # pandas 2 ends in the year 2262
                return read(stream, dates_as_pandas_datetime=True)
            stream.seek(0)
            return read(stream)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(f"{file.name} is not {description} that can be read ({error})") from error


def _convert_periods(periods: np.ndarray, unit: str) -> np.ndarray:
    """Return the first day of each of Stata's `periods`, or NaT for NaN."""
    years, offsets = np.divmod(np.nan_to_num(periods).astype(int), _PERIODS_PER_YEAR[unit])
    months = np.datetime64("1960-01") + 12 * years
    if unit == "w":
        days = months.astype("datetime64[D]") + 7 * offsets
    else:
        days = months + offsets * (12 // _PERIODS_PER_YEAR[unit])
    return np.where(np.isnan(periods), np.datetime64("NaT", "s"), days.astype("datetime64[s]"))


def _apply_labels(codes: np.ndarray, labels: dict[Any, str]) -> np.ndarray:
    return np.array([labels.get(code) or code for code in codes.tolist()], object)
