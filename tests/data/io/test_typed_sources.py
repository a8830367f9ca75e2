"""Workbooks, Parquet files, DataFrames and arrays."""

import datetime
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mcdist.data.io.table import load_table
from mcdist.data.options import TableOptions
from mcdist.errors import InputError, MissingExtra

DAY = datetime.date(2024, 1, 31)
ROWS = [["x", "day", "y"], [1.5, DAY, 2], ["2.5", DAY, 4], [], [None, DAY, 2]]


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return write


def test_workbook_table_is_located_among_sheets_and_titles(workbook, fit):
    shifted = [[], [None, "Survey"], *([None, *row] for row in ROWS)]
    prepared = fit(workbook(Notes=[["About"]], Data=shifted))
    assert prepared.train.inputs.tolist() == [[1.5], [2.5], [2]]
    assert [repr(label) for label in prepared.encoding.classes] == ["2", "4"]
    assert "sheet 'Data'" in prepared.notes[0]
    assert "Notes" in prepared.notes[0]
    assert "Columns left out: day (the same in every training row)" in prepared.notes


@pytest.mark.parametrize("sheet", ["small", "2"])
def test_sheet_is_selected_by_name_or_number(sheet, workbook):
    path = workbook(Small=[["a", "b"], [1, 2]], Data=ROWS)
    assert load_table(path, TableOptions(sheet=sheet)).names == ("a", "b")


def test_workbook_errors_name_sheet_and_row(workbook, fit):
    path = workbook(Data=[[], [], *ROWS, ["lost", DAY, 4]])
    with pytest.raises(InputError, match=r"row 8 of sheet 'Data' .*'lost'"):
        fit(path)
    with pytest.raises(InputError, match="no sheet 'Other'; its sheets are Sheet, Data"):
        load_table(path, TableOptions(sheet="Other"))
    with pytest.raises(InputError, match="is empty"):
        load_table(path, TableOptions(sheet="Sheet"))


@pytest.mark.parametrize(
    "name", ["a.xlsx", "a.parquet", "a.feather", "a.dta", "a.sav", "a.xpt", "a.sas7bdat", "a.arff"]
)
def test_corrupt_file_is_rejected(name, tmp_path):
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="that can be read"):
        load_table(tmp_path / name)


@pytest.mark.parametrize("as_file", [False, True])
def test_nullable_dtypes_are_encoded(as_file, tmp_path, fit):
    source = pd.DataFrame(
        {
            "count": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, False, None], "boolean"),
            "grade": pd.Categorical([7, 9, 7]),
            "when": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
            "y": [False, True, False],
        }
    )
    if as_file:
        source = source.astype({"grade": str}).replace({"grade": {"7": "a", "9": "b"}})
        source.to_parquet(tmp_path / "a.parquet")
        source = tmp_path / "a.parquet"
    prepared = fit(source, categorical=("grade",), ignore=("when",))
    assert prepared.train.inputs.tolist() == [[1, 0, 1, 1, 0], [2, 1, 0, 0, 1], [3, 0, 0, 1, 0]]
    assert [repr(label) for label in prepared.encoding.classes] == ["False", "True"]


def test_parquet_index_becomes_columns_unless_row_counter(tmp_path):
    frame = pd.DataFrame({"site": ["a", "b", "a"], "depth": [5, 9, 7], "y": [1, 2, 3]})
    for stored in (frame, frame.iloc[[2, 0]], frame.set_index(["site", "depth"])):
        stored.to_parquet(tmp_path / "a.parquet")
        assert load_table(tmp_path / "a.parquet").names == ("site", "depth", "y")


def test_parquet_index_does_not_shift_positional_columns(tmp_path, fit):
    encoding = fit(np.array([[1.5, 2, 0], [3.5, 4, 1]]), "3").encoding
    pd.DataFrame({"id": [9], "a": [5], "b": [6]}).set_index("id").to_parquet(tmp_path / "a.pq")
    assert encoding.read_inputs(tmp_path / "a.pq").tolist() == [[5, 6]]


def test_integer_names_match_by_name(fit):
    frame = pd.DataFrame([[1.5, 2, 0], [3.5, 4, 1]])
    encoding = fit(frame, "2").encoding
    for source in (frame[[2, 1, 0]], frame[[1, 0]], frame.to_numpy()):
        assert encoding.read_inputs(source).tolist() == [[1.5, 2], [3.5, 4]]
    named = fit(frame.set_axis(["a", "b", "y"], axis=1)).encoding
    assert named.read_inputs(frame).tolist() == [[1.5, 2], [3.5, 4]]


def test_oversized_sheet_range_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ200000"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="more than 100,000,000 cells"):
        load_table(tmp_path / "far.xlsx")


def test_blank_sheet_row_gets_prediction(workbook, fit):
    path = workbook(Data=ROWS)
    assert fit(path).encoding.read_inputs(path).tolist() == [[1.5], [2.5], [2], [2]]


def test_path_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    assert load_table("~/a.csv").path == tmp_path / "a.csv"


def test_missing_pyarrow_error_names_extra(tmp_path, monkeypatch):
    (tmp_path / "a.parquet").write_text("x")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtra, match=r"\[parquet\]"):
        load_table(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "source", [np.zeros(3), np.zeros((0, 3)), np.zeros((3, 0)), [[1], [1, 2]], np.eye(2) * 1j]
)
def test_non_tabular_arrays_are_rejected(source):
    with pytest.raises(InputError):
        load_table(source)
