"""Compressed files, the formats of other programs, Parquet directories and Dask frames."""

import bz2
import datetime
import gzip
import lzma
import pickle
import sqlite3
import sys
import zipfile

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from click.testing import CliRunner

from mcdist.cli.submit import submit
from mcdist.cli.train import _find_unused_directory
from mcdist.data.io.dates import read_dates
from mcdist.data.io.table import load_table
from mcdist.data.limits import LIMITS
from mcdist.errors import InputError, MissingExtra

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FRAME = pd.DataFrame({"x": [1.5, 2.5, 4.0], "y": ["a", "b", "a"]})
TEXT = FRAME.to_csv(index=False).encode()
COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
COMPRESSION_SUFFIXES = [*COMPRESSORS, ".zip"]
DAY = pd.Timestamp("2024-02-29").as_unit("us")  # pyreadstat miswrites the seconds of pandas 2


def write_compressed(path, content):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"data/{path.stem}", content)
            archive.writestr(f"__MACOSX/data/._{path.stem}", b"\0")
    else:
        path.write_bytes(COMPRESSORS[path.suffix].compress(content))
    return path


def read_cells(source):
    return {column.name: column.cells.tolist() for column in load_table(source).columns}


@pytest.mark.parametrize("suffix", COMPRESSION_SUFFIXES)
def test_compressed_text_is_read(suffix, tmp_path):
    path = write_compressed(tmp_path / f"a.csv{suffix}", b"# note\n" + TEXT)
    assert read_cells(path) == FRAME.to_dict("list")
    assert load_table(path).columns[0].locate_row(1) == f"line 4 of {path}"


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", lambda path: FRAME.to_excel(path, index=False)),
        ("a.parquet", FRAME.to_parquet),
        ("a.feather", FRAME.to_feather),
        ("a.dta", lambda path: FRAME.to_stata(path, write_index=False)),
        ("a.zsav", lambda path: pyreadstat.write_sav(FRAME, path, compress=True)),
        ("a.xpt", lambda path: pyreadstat.write_xport(FRAME, path)),
    ],
)
def test_binary_format_is_read_plain_and_compressed(name, write, tmp_path):
    write(tmp_path / name)
    packed = write_compressed(tmp_path / f"{name}.gz", (tmp_path / name).read_bytes())
    assert read_cells(tmp_path / name) == read_cells(packed) == FRAME.to_dict("list")


@pytest.mark.parametrize("suffix", COMPRESSION_SUFFIXES)
def test_decompression_bomb_is_rejected(suffix, tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "unpacked bytes", 10_000)
    with pytest.raises(InputError, match="unpacked bytes, over the limit"):
        load_table(write_compressed(tmp_path / f"a.csv{suffix}", b"1,2\n" * 5000))


@pytest.mark.parametrize("suffix", COMPRESSION_SUFFIXES)
def test_truncated_archive_is_rejected(suffix, tmp_path):
    path = write_compressed(tmp_path / f"a.csv{suffix}", TEXT)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"is not a {suffix} file that can be read"):
        load_table(path)


def test_zip_with_several_files_lists_them(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train.csv", TEXT)
        archive.writestr("test.csv", TEXT)
    with pytest.raises(InputError, match=r"2 files \(train.csv, test.csv\)"):
        load_table(tmp_path / "a.zip")


def test_spss_labels_missing_codes_and_dates_are_applied(tmp_path, fit):
    frame = pd.DataFrame({"y": [1, 2, 9, 1], "age": [0, 31, 45, -1], "day": DAY, "month": DAY})
    pyreadstat.write_sav(
        frame,
        tmp_path / "a.sav",
        variable_value_labels={"y": {1: "no", 2: "yes", 9: "refused"}, "age": {0: "infant"}},
        missing_ranges={"y": [9], "age": [-1]},
        variable_format={"month": "MOYR8"},
    )
    y, age, day, month = load_table(tmp_path / "a.sav").columns
    assert y.is_categorical and y.labels.values == ["no", "yes"]
    assert y.labels.codes.tolist() == [0, 1, -1, 0]
    assert not age.is_categorical
    np.testing.assert_array_equal(age.to_numbers(), [0, 31, 45, np.nan])
    assert day.cells[0] == month.cells[0] == DAY
    assert fit(tmp_path / "a.sav", ignore=("day", "month")).encoding.classes == ("no", "yes")


def test_spss_date_beyond_nanosecond_range_is_read(tmp_path):
    days = [datetime.date(9999, 12, 31), datetime.date(1970, 1, 2)]
    pyreadstat.write_sav(pd.DataFrame({"day": days}), tmp_path / "a.sav")
    (column,) = load_table(tmp_path / "a.sav").columns
    assert read_dates(column).get_seconds(None).tolist() == [253_402_214_400, 86_400]


def test_stata_labels_missing_codes_and_dates_are_applied(tmp_path):
    # Stata's manual gives 2000-04-01 as day 14701, week 2093, month 483 and quarter 161.
    periods = {"%tdnn/dd/CCYY": 14701, "%tw": 2093, "%tm": 483, "%tq": 161}
    frame = pd.DataFrame({"y": [1, "a"]} | {name[1:3]: [n, np.nan] for name, n in periods.items()})
    pyreadstat.write_dta(
        frame,
        tmp_path / "a.dta",
        variable_value_labels={"y": {1: "no", "a": "refused"}},
        missing_user_values={"y": ["a"]},
        variable_format={name[1:3]: name for name in periods},
    )
    y, *dates = load_table(tmp_path / "a.dta").columns
    assert (y.labels.values, y.labels.codes.tolist()) == (["no"], [0, -1])
    assert [column.cells[0] for column in dates] == [pd.Timestamp("2000-04-01")] * 4
    assert all(pd.isna(column.cells[1]) for column in dates)


def test_sas_dates_are_read(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"day": [DAY.date()]}), tmp_path / "a.xpt")
    assert read_cells(tmp_path / "a.xpt") == {"day": [DAY]}


ARFF = """% a comment, with a comma
@RELATION two words
@ATTRIBUTE\t'net mass'\tINTEGER [0,9]
@attribute shop {7, 9}
@attribute day date "dd/MM/yyyy"
@attribute note string
@data
1.5,9,01/02/2024,'a, b'
% a pause
?,?,?,?
{2 03/02/2024, 3 c}
"""


def test_arff_types_and_sparse_rows_are_read(tmp_path):
    (tmp_path / "a.arff").write_text(ARFF)
    mass, shop, day, note = load_table(tmp_path / "a.arff").columns
    assert mass.name == "net mass"
    np.testing.assert_array_equal(mass.cells, [1.5, np.nan, 0])
    assert shop.is_categorical and shop.labels.match_rows((7, 9)).tolist() == [1, -1, 0]
    assert day.cells[0] == datetime.datetime(2024, 2, 1)
    assert note.labels.values == ["a, b", "c"]


def test_arff_error_names_line(tmp_path):
    (tmp_path / "a.arff").write_text(ARFF + "1,5%,?,?\n")
    with pytest.raises(InputError, match=r"5% not found .* line 12"):
        load_table(tmp_path / "a.arff")


def test_arrow_stream_is_read(tmp_path):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    assert read_cells(tmp_path / "a.arrow") == FRAME.to_dict("list")


def test_parquet_directory_is_read_in_numeric_order(tmp_path):
    frame = pd.DataFrame({"x": np.arange(12.0), "shop": pd.Categorical([7, 9] * 6)})
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    (tmp_path / "_SUCCESS").touch()
    assert read_cells(tmp_path) == frame.to_dict("list")
    assert load_table(tmp_path).columns[1].is_categorical


def test_hive_partition_keys_become_columns(tmp_path):
    FRAME.assign(year=[2023, 2024, 2025]).to_parquet(tmp_path, partition_cols=["year", "y"])
    assert read_cells(tmp_path) == FRAME.to_dict("list") | {"year": [2023, 2024, 2025]}


def test_parquet_directory_unifies_schemas(tmp_path):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [2.5], "z": [3.0]}).to_parquet(tmp_path / "b.parquet")
    np.testing.assert_equal(read_cells(tmp_path), {"x": [1, 2.5], "z": [np.nan, 3]})


@pytest.mark.parametrize("name", ["a.feather", "a.dta", "a.xpt", "a.arff", "parts"])
def test_oversized_typed_file_is_rejected(name, tmp_path, monkeypatch):
    FRAME.to_feather(tmp_path / "a.feather")
    FRAME.to_stata(tmp_path / "a.dta")
    pyreadstat.write_xport(FRAME, tmp_path / "a.xpt")
    (tmp_path / "a.arff").write_text(ARFF)
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["y"])
    monkeypatch.setitem(LIMITS, "cells", 4)
    with pytest.raises(InputError, match="cells, over the limit"):
        load_table(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_dask_frame_is_read_like_pandas(fit):
    source = dd.from_pandas(FRAME, npartitions=2)
    assert fit(source).encoding == fit(FRAME).encoding


def test_oversized_dask_frame_is_not_computed_entirely(monkeypatch):
    computed = []

    def make_partition(index):
        computed.append(index)
        return FRAME

    monkeypatch.setitem(LIMITS, "cells", 10)
    source = dd.from_map(make_partition, range(100), meta=FRAME[:0])
    with dask.config.set(scheduler="sync"), pytest.raises(InputError, match="over the limit"):
        load_table(source)
    assert sorted(computed) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "content", "description"),
    [
        ("a.json", b"[1, 2]", "JSON"),
        ("a.txt", FRAME.to_json(orient="records", indent=2).encode(), "JSON"),
        ("a.rds", gzip.compress(b"X\n"), "R data file"),
        ("a.dat", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("a.dat", pickle.dumps(FRAME), "pickle"),
        ("a.pkl.gz", gzip.compress(pickle.dumps([1], protocol=0)), "pickle"),
        ("a.csv", b"%PDF-1.7\n", "PDF"),
        ("a.dat", b"\x89PNG\r\n", "an image"),
        ("a.tar.gz", gzip.compress(TEXT), "tar archive"),
        ("a.csv", gzip.compress(TEXT), "gzip data: rename it to end in .gz"),
        ("a.csv", FRAME.to_parquet(), "Parquet file: rename"),
        ("a.dat", bytes(range(256)), "binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named(name, content, description, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=description):
        load_table(tmp_path / name)


def test_sqlite_database_is_named(tmp_path):
    connection = sqlite3.connect(tmp_path / "a.db")
    FRAME.to_sql("a", connection)
    connection.close()
    with pytest.raises(InputError, match="SQLite"):
        load_table(tmp_path / "a.db")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.sav", "pyreadstat", "readstat"),
        ("a.arff", "arff", "arff"),
        ("a.zst", zstd.__name__, "zstd"),
    ],
)
def test_missing_library_error_names_extra(name, module, extra, tmp_path, monkeypatch):
    (tmp_path / name).write_text("x")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtra, match=rf"\[{extra}\]"):
        load_table(tmp_path / name)


@pytest.mark.parametrize("data", ["sales.csv.gz", "sales.zip", "sales.parquet/", "sales/."])
def test_default_run_name_omits_suffixes(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert _find_unused_directory(data) == "runs/sales"


@pytest.mark.slow
def test_submit_accepts_parquet_directory(tmp_path):
    frame = pd.DataFrame({"x": np.arange(60) % 7, "y": ["a", "b"] * 30})
    frame.to_parquet(tmp_path / "parts", partition_cols=["y"])
    arguments = [f"{tmp_path}/parts", "--target=y", f"--run={tmp_path}/run", "--dry-run"]
    result = CliRunner().invoke(submit, arguments, catch_exceptions=False)
    assert f"-- {tmp_path}/parts" in result.output
