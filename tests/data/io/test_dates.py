"""Dates, times of day and durations are read as seconds, whatever their spelling or source."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mcdist.data.io.dates import read_dates
from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions, TableOptions
from mcdist.data.prepare import prepare_data
from mcdist.errors import InputError

START = datetime.datetime(2023, 9, 2, 0, 15, 20)
INSTANTS = [START + datetime.timedelta(days=11 * row, minutes=95 * row) for row in range(12)]
DAYS = [instant.replace(hour=0, minute=0, second=0) for instant in INSTANTS]
MONTHS = [datetime.datetime(2023 + row // 4, 1 + 3 * (row % 4), 1) for row in range(12)]
TARGETS = np.arange(12) / 8


def convert_to_seconds(times):
    return [time.replace(tzinfo=datetime.UTC).timestamp() for time in times]


def format_times(times, time_format):
    return [time.strftime(time_format) for time in times]


def prepare_source(source, **options):
    table = load_table(source, TableOptions(**options))
    columns = ColumnOptions(("y",), keeps_values=True)
    return prepare_data(table, columns, SplitOptions(0, ordered=True))


def prepare_cells(cells, name="when", **options):
    return prepare_source(pd.DataFrame({name: cells, "x": TARGETS % 0.5, "y": TARGETS}), **options)


def read_new_cells(prepared, cells, on_message=pytest.fail, **options):
    table = load_table(pd.DataFrame({"when": cells}), TableOptions(**options))
    return prepared.encoding.columns[0].read_values(table.columns[0], on_message).tolist()


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        *((INSTANTS, form) for form in ("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z")),
        *((INSTANTS, form) for form in ("%Y%m%dT%H%M%S", "%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S")),
        *((INSTANTS, form) for form in ("%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT")),
        *((INSTANTS, form) for form in ("%d.%m.%Y, %H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000")),
        *((DAYS, form) for form in ("%d/%m/%Y", "%m-%d-%Y", "%d.%m.%y", "%m/%d/%y", "%Y/%m/%d")),
        *((DAYS, form) for form in ("%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%A %dth of %B %Y")),
        *((DAYS, form) for form in ("%Y%m%d", "%G-W%V-%u")),
        *((MONTHS, form) for form in ("%Y-%m", "%m/%Y", "%b %Y", "%b-%y", "%Y%m", "%YM%m")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_date_text_is_read_as_seconds_since_1970(times, time_format, save):
    frame = pd.DataFrame({"when": [*format_times(times, time_format)[:-1], None], "y": TARGETS})
    values = prepare_source(save(frame.to_csv(index=False))).values["train"][:, 0]
    np.testing.assert_array_equal(values, [*convert_to_seconds(times[:-1]), np.nan])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.DatetimeIndex(INSTANTS).as_unit("ns"), INSTANTS),
        (pd.DatetimeIndex(INSTANTS, tz="UTC").tz_convert("Asia/Kolkata"), INSTANTS),
        ([str(pd.Timestamp(t, tz="UTC").tz_convert("US/Eastern")) for t in INSTANTS], INSTANTS),
        ([day.date() for day in DAYS], DAYS),
        (pd.period_range("2023Q1", periods=12, freq="Q"), MONTHS),
        (pd.period_range("2023Q1", periods=12, freq="Q").astype(str), MONTHS),
        ([round(25_569 + time / 86_400, 6) for time in convert_to_seconds(INSTANTS)], INSTANTS),
        (convert_to_seconds(INSTANTS), INSTANTS),
    ],
)
def test_date_objects_zones_and_numbers_are_read_in_utc(cells, expected):
    values = prepare_cells(cells, "OrderDate").values["train"][:, 0]
    assert values.tolist() == convert_to_seconds(expected)


def test_typed_sources_give_equal_seconds(tmp_path):
    waits = [datetime.timedelta(minutes=150 * row) for row in range(12)]
    clocks = [instant.time() for instant in INSTANTS]
    frame = pd.DataFrame({"when": INSTANTS, "wait": waits, "at": clocks, "y": TARGETS})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.drop(columns="wait").to_excel(tmp_path / "a.xlsx", index=False)
    seconds = np.array(convert_to_seconds(INSTANTS))
    expected = np.column_stack([seconds, 9000 * np.arange(12), seconds % 86_400])
    for source in (frame, pa.table(frame), pl.from_pandas(frame), *tmp_path.glob("a.[pc]*")):
        prepared = prepare_source(source)
        assert [column.kind for column in prepared.encoding.columns] == ["date", "duration", "time"]
        np.testing.assert_array_equal(prepared.values["train"], expected)
    values = prepare_source(tmp_path / "a.xlsx").values["train"]
    np.testing.assert_array_equal(values, expected[:, ::2])


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["12:30 AM", "5 pm", "5:00:01 p.m."], "time", [1800, 61_200, 61_201]),
        (["9:05", "18.00.00", "24:00"], "time", [32_700, 64_800, 86_400]),
        (["1h 30m", "45 mins", "2 days"], "duration", [5400, 2700, 172_800]),
        (["PT1H30M", "P1DT0.5S", "-PT2M"], "duration", [5400, 86_400.5, -120]),
        (["1 day, 2:00:00", "-1 days +23:00:00", "37:30"], "duration", [93_600, -3600, 135_000]),
        (["58:30", "1:02:10", "1:23.5"], "duration", [3510, 3730, 83.5]),
    ],
)
def test_times_and_durations_are_read_as_seconds(cells, kind, expected):
    prepared = prepare_cells(cells * 4)
    assert prepared.encoding.columns[0].kind == kind
    assert prepared.values["train"][:3, 0].tolist() == expected


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("version", ["1.2.10", "1.3.11", "2.1.12"], "category"),
        ("season", ["2010-11", "2011-12", "2012-13"], "category"),
        ("month", ["May", "June", "July"], "category"),
        ("card", ["2D", "3H", "4S"], "category"),
        ("length", ["5 m", "7 m", "9 m"], "number"),
        ("sales_to_date", [41_000, 42_000, 43_000], "number"),
        ("last_update", [11_000, 42_000, 43_000], "number"),
        ("time", [11_000, 42_000, 73_000], "number"),
        ("amount", [20_240_101, 20_240_102, 20_240_103], "number"),
    ],
)
def test_values_that_resemble_dates_keep_their_type(name, cells, kind):
    assert prepare_cells(cells * 4, name).encoding.columns[0].kind == kind


def test_ambiguous_dates_require_date_order():
    cells = format_times(MONTHS, "%d/%m/%Y")
    with pytest.raises(InputError, match=r"row 2 .*'01/04/2023'.*ambiguous.*--date-order dmy"):
        prepare_cells(cells)
    prepared = prepare_cells(cells, date_order="dmy")
    assert prepared.values["train"][:, 0].tolist() == convert_to_seconds(MONTHS)
    with pytest.raises(InputError, match="--date-order is dmy, mdy or ymd, not 'us'"):
        prepare_cells(cells, date_order="us")
    with pytest.raises(InputError, match=r"ambiguous.*--date-order ymd"):
        prepare_cells(format_times(DAYS, "%y-%m-%d"))


def test_prediction_uses_order_of_training():
    prepared = prepare_cells(format_times(DAYS, "%d/%m/%Y"))
    expected = convert_to_seconds([datetime.datetime(2024, 2, 1)])
    for cell in ("01/02/2024", "1.2.24", "2024-02-01", "Feb 1, 2024", 45_323, 20_240_201):
        assert read_new_cells(prepared, [cell]) == expected
    assert read_new_cells(prepared, pd.to_datetime(["2024-02-01"])) == expected
    assert read_new_cells(prepared, ["02/01/2024"], date_order="mdy") == expected
    notes = []
    assert read_new_cells(prepared, ["02/01/2024", "02/13/2024"], notes.append)[:1] == expected
    assert "can only be read month first" in notes[0]
    with pytest.raises(
        InputError, match="'02/13/2024' in column 'when' is not a date with its day"
    ):
        read_new_cells(prepared, ["13/02/2024", "02/13/2024"])
    with pytest.raises(InputError, match="ambiguous"):
        read_new_cells(prepare_cells(DAYS), ["01/02/2024"])


def test_prediction_warns_of_dropped_zone():
    notes = []
    read_new_cells(prepare_cells(pd.DatetimeIndex(DAYS, tz="Asia/Tokyo")), DAYS, notes.append)
    assert notes == ["The dates in 'when' have no zone here, and count as UTC"]


@pytest.mark.parametrize("cell", ["soon", "2023-02-30", "9999-12-31x"])
def test_invalid_date_is_rejected_unless_missing(cell):
    cells = [*format_times(DAYS[:9], "%Y-%m-%d"), "0000-00-00", "31/12/9999", cell]
    with pytest.raises(InputError, match=rf"row 12 .*'{cell}'.* not a date.*--missing"):
        prepare_cells(cells)
    values = prepare_cells(cells, missing=(cell, "9999-12-31")).values["train"][:, 0]
    assert np.isnan(values).tolist() == [False] * 9 + [True] * 3


@pytest.mark.parametrize("day", ["0001-01-01", "1600-02-29", "2262-04-12", "9999-12-31"])
def test_date_beyond_nanosecond_range_is_read(day):
    date = datetime.date.fromisoformat(day)
    cells = [day, f"{day}T01:00+01:00", f"{date:%d/%m}/{day[:4]}", date, pd.Period(date, "D")]
    (column,) = load_table(pd.DataFrame({"when": cells})).columns
    expected = (date - datetime.date(1970, 1, 1)).total_seconds()
    assert read_dates(column).get_seconds("dmy").tolist() == [expected] * len(cells)
