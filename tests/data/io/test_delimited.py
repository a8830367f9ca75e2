import subprocess
import sys

import pytest

from mcdist.data import limits
from mcdist.data.io.table import load_table
from mcdist.data.options import TableOptions
from mcdist.errors import InputError

HEADER = "size,mass,site,y\n"
ROWS = "1.5,1200,north,cat\n-2.25,950,south,dog\n3,4100,north,cat\n0.5,12500,south,dog\n"
CLEAN = HEADER + ROWS
SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")
TABS = CLEAN.replace(",", "\t")
FEATURES = [[1.5, 1200, 1, 0], [-2.25, 950, 0, 1], [3, 4100, 1, 0], [0.5, 12500, 0, 1]]

FILE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "space after separator": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "single quotes": CLEAN.replace("cat", "'cat'").replace("dog", "'dog'"),
    "decimal commas": COMMAS,
    "decimal commas and spaces": COMMAS.replace(";", " "),
    "thousands points": COMMAS.replace("1200", "1.200").replace("12500", "12.500"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("12500", '"12,500"'),
    "thousands spaces": COMMAS.replace("12500", "12\u00a0500"),
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Animals of 2024\n\n" + CLEAN,
    "padded title": "Animals,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nRows,4\n" + CLEAN,
    "group names": "body,,place,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "blank lines": CLEAN.replace("dog\n", "dog\n\n  \n"),
    "bare separators": CLEAN + ",,,\n,,,\n",
    "stray trailing commas": COMMAS.replace("\n", ";;,,\n") + ";;;;;,,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.split()),
    "totals": CLEAN + "Total,18750,,\n",
    "unlabelled totals": CLEAN + "2.75,18750,,\n",
    "label variants": CLEAN.replace("4100,north,cat", "4100, NORTH ,Cat "),
    "names in capitals": HEADER.upper() + ROWS,
    "padding with NUL": CLEAN.replace("1200,north", "1200,north\0"),
    "no header": ROWS,
    "title but no header": "Animals\n" + ROWS,
    "numbered header": "0,1,2,3\n" + ROWS,
    "long block of comments": "# notes; more notes; it's 5, or 6\n" * 300 + CLEAN,
    "percent comments": "% by hand, twice\n%\n" + ROWS,
    "comments among rows": CLEAN.replace("dog\n", 'dog\n  # a "pause, of, some, days\n#end\n'),
    "comments padded by a spreadsheet": "# note,,,\n" + CLEAN + "# end,,,\n",
    "comment as wide as the table": "#by,hand,and,eye\n" + CLEAN,
    "aligned, with comments": "# day 1 2\n" + ROWS.replace(",", "  ") + "# end 3 4\n",
    "units": HEADER + "mm,g,,kind\n" + ROWS,
    "row commented out": CLEAN + "# 2.5,100,north,cat\n",
    "dimensionless unit": HEADER + "kg/m3,1,,[-]\n" + ROWS,
    "logger without units": "TOA5,hut,cr9,12,os,prog,7,H\n" + HEADER + "RN,,,\n,Smp,,\n" + ROWS,
    "units below an empty row": HEADER + ",,-,\nmm,g,,\n" + ROWS,
    "row names and trailing separators": "size,mass,site,y,\n"
    + "".join(f"{n},{row},\n" for n, row in enumerate(ROWS.split(), 1)),
    "unknown units": HEADER + "cubits,talents,,\n" + ROWS,
    "logger": "TOA5,hut,cr9,12,os,prog,7,Hourly\n" + HEADER + "m/s,Deg C,,\nAvg,Avg,,\n" + ROWS,
    "row names": HEADER + "".join(f'"{n}",{row}\n' for n, row in enumerate(ROWS.split(), 1)),
    "doubled tabs": TABS.replace("950", "\t950").replace("site", "\tsite"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_give_equal_examples(variant, save, fit):
    table = load_table(save(FILE_VARIANTS[variant]))
    prepared = fit(table, "-1")
    assert (len(table), len(table.columns)) == (4, 4)
    assert prepared.train.inputs.tolist() == FEATURES
    assert prepared.train.targets.tolist() == [[0], [1], [0], [1]]
    assert prepared.encoding.classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (",,\n,,\n", "is empty"),
        (HEADER, "has a header but no rows"),
        (CLEAN.replace("950", "heavy"), r"line 3 of .*'heavy' in column 'mass' .*--missing"),
        ("Title\n\n" + CLEAN.replace("\n3,", "\n\nabout 3,"), "line 7 of .*'about 3'"),
        (CLEAN.replace("0,north", '0,"far\nnorth"').replace("12500", "x"), "line 7 of .*'x'"),
        (CLEAN.replace("950", "-inf"), "line 3 of .*infinite"),
        (CLEAN + ",,,\nSouth,,,\n" + CLEAN, "line 8 of .* repeats the header"),
        (("c,y\n" + "red,a\nblue,b\n" * 50) * 2, "line 102 of .* repeats the header"),
        (HEADER + "mm,g,north,cat\n" + ROWS, "line 2 of .*'mm'"),
        (HEADER + "lost,lost,east,bird\n" + ROWS, "line 2 of .*'lost'"),
        (HEADER + "<0.1,<5,east,bird\n" + ROWS, "line 2 of .*'<0.1'"),
        ("# note\n" + CLEAN.replace("\n3,", "\n# note\nabout 3,"), "line 6 of .*'about 3'"),
        (CLEAN.replace("\n3,", "\n#3,"), "line 4 of .*'#3'"),
        (CLEAN + "#ff8800,2\n", "line 6 of .* has 2 cells"),
        ("# one\n# two\n", "has only comments"),
        (TABS + ROWS.replace(",", "\t") * 50 + "1\t\t2\tx\ty\n", "line 206 .*--separator space"),
        (CLEAN.replace("950,", ""), "line 3 of .* has 3 cells where the table has 4"),
        (CLEAN.replace("950", "9,50"), "line 3 of .* has 5 cells where the table has 4"),
        (CLEAN + ROWS * 50 + "1,2,3,4,5\n", "line 206 of .* has 5 cells"),
        (CLEAN.replace("950,", "").replace(",", " "), "line 3 of .* has 3 cells"),
        ("mass,site,y\n" + ROWS, "line 2 of .* has 4 cells where the table has 3"),
        (CLEAN.replace("0,south", '0,"south', 1), "line 3 of|broken quotes"),
        ("x;y\n1,200;a\n950;b\n", "line 2 of .*'1,200'.* two ways: give --decimal"),
        ("x;y\n1.200;a\n950;b\n", "line 2 of .*'1.200'.* two ways: give --decimal"),
    ],
)
def test_malformed_file_raises_one_line_error(text, message, fit):
    with pytest.raises(InputError, match=message) as error_info:
        fit(text)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.2), (".", 1200)])
def test_decimal_option_resolves_ambiguous_numbers(decimal, value, save):
    table = load_table(save("x;y\n1,200;a\n950;b\n"), TableOptions(decimal=decimal))
    assert table.columns[0].to_numbers().tolist() == [value, 950]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_requires_encoding_option(encoding, save):
    path = save("°C,y\n1,é\n2,b\n", encoding)
    with pytest.raises(InputError, match="--encoding"):
        load_table(path)
    assert load_table(path, TableOptions(encoding=encoding)).names == ("°C", "y")


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("colour,y\nred,a\nblue,b\nred,a\n", {}, ("colour", "y"), 3),
        ("red,a\nblue,b\nred,a\n", {}, ("column 1", "column 2"), 3),
        ("1,,3\n4,5,6\n7,8,9\n", {}, ("column 1", "column 2", "column 3"), 3),
        (",x\n0,1.5\n1,2.5\n", {}, ("column 1", "x"), 2),
        ("name,2019,y\na,1,2\nb,3,4\n", {}, ("name", "2019", "y"), 2),
        ("x,x,y\n1,2,3\n", {}, ("x", "x (2)", "y"), 1),
        ("Title\n1;2\n3;4\n", {}, ("column 1", "column 2"), 2),
        ("size, cm;y\n1,5;2\n3,5;4\n", {}, ("size, cm", "y"), 2),
        ("400,410\n1,2\n", {"header": True}, ("400", "410"), 1),
        ("a,b\nc,d\n", {"header": False}, ("column 1", "column 2"), 2),
        ("a b\tc\n1 2\t3\n", {"separator": "space"}, ("a", "b", "c"), 1),
        ('1.5  6  30.\t"a b"\n2  8  25.\t"c d e"\n', {}, tuple(f"column {n}" for n in "1234"), 2),
        (
            "Price,Close,Open\nTicker,X,X\nDate,,\n2025-03-01,1,2\n",
            {},
            ("Date", "Close", "Open"),
            1,
        ),
        (",Low,,Top\n,A,B,A\nday,,,\n1,1,2,3\n", {}, ("day", "Low A", "Low B", "Top A"), 1),
        ("10m,2m\n1,2\n3,4\n", {}, ("10m", "2m"), 2),
        ("5kg,$1\n6kg,$2\n7kg,$4\n", {}, ("column 1", "column 2"), 3),
        ("a;b\n1,5%;2,5 €\n3,5%;4,25 €\n", {}, ("a", "b"), 2),
        ("a:b\n1:2\n", {"separator": ":"}, ("a", "b"), 1),
        ("a,b\tc\n1,5\t2\n", {"separator": "tab"}, ("a,b", "c"), 1),
    ],
)
def test_header_detection_gives_names_and_row_count(text, options, names, rows, save):
    table = load_table(save(text), TableOptions(**options))
    assert (table.names, len(table)) == (names, rows)


@pytest.mark.parametrize(
    ("text", "first_cells"),
    [
        ("colour,y\n#ff8800,1\n# a note\nred,2\n#N/A,3\n", ["#ff8800", "red", "#N/A"]),
        ("#101,1\n#102,2\n#103,3\n", ["#101", "#102", "#103"]),
        ("# a note\norder,y\n# 101,1\n# 102,2\n", ["# 101", "# 102"]),
        ("tag,kind\n#a,x\n%b,y\n#a,x\n", ["#a", "%b", "#a"]),
        ("colour y\n#f80 1\n# a note\n#08f 2\n", ["#f80", "#08f"]),
        ('text,y\n"a\n# b",1\n"# c",2\n# d\ne,3\n', ["a\n# b", "# c", "e"]),
    ],
)
def test_rows_that_start_with_comment_marker_are_kept(text, first_cells, save):
    assert load_table(save(text)).columns[0].cells.tolist() == first_cells


@pytest.mark.parametrize(
    ("header", "separator", "names"),
    [
        ("# size mass", " ", ("size", "mass")),
        ("# taken at noon\n# size mass\n# cm kg\n# ----", " ", ("size", "mass")),
        ("# taken: noon", " ", ("column 1", "column 2")),
        ("# size,mass", ",", ("size", "mass")),
        ("## version 2\n#size\tmass", "\t", ("#size", "mass")),
        ("#,mass", ",", ("#", "mass")),
        ("# of rooms,mass", ",", ("# of rooms", "mass")),
        ("% fat,mass", ",", ("% fat", "mass")),
    ],
)
def test_header_with_comment_marker_gives_names(header, separator, names, save):
    table = load_table(save(f"{header}\n" + "1.5,2\n3,4\n5,6\n".replace(",", separator)))
    assert table.names == names
    assert table.columns[1].to_numbers().tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    "variant", ["comments among rows", "units", "logger", "row names", "doubled tabs"]
)
@pytest.mark.parametrize("row_count", [2, 4])
def test_prediction_reads_only_data_rows(variant, row_count, save, fit):
    text = FILE_VARIANTS[variant]
    encoding = fit(text).encoding
    if row_count == 2:
        text = text[: text.index("dog\n") + 4]
    assert encoding.read_inputs(save(text)).tolist() == FEATURES[:row_count]


def test_single_column_keeps_blank_lines_but_not_comments(save, fit):
    encoding = fit("x,y\n1,a\n3,b\n").encoding
    inputs = encoding.read_inputs(save("# new\nx\ncm\n5\n\n# pause\n7\n"))
    assert inputs[:, 0].tolist() == [5, 2, 7]


def test_doubled_tab_in_rectangular_table_is_missing_value(save):
    table = load_table(save("1\t\t3\n4\t5\t\n7\t\t9\n"))
    assert [column.cells[0] == 3 for column in table.columns] == [False, False, True]


@pytest.mark.parametrize("marker", ["-200", "-200,0", "-200.0"])
def test_numeric_missing_marker_matches_any_notation(marker, fit):
    prepared = fit("x;y\n1,5;1,5\n-200,0;2\n2,5;-200\n-200;3\n", missing=(marker,))
    assert prepared.train.inputs.tolist() == [[1.5, 0], [1.5, 1], [1.5, 1]]
    assert "Left out 1 row with no target" in prepared.notes


def test_late_text_cell_in_numeric_column_is_reported(fit):
    with pytest.raises(InputError, match=r"line 10002 of .*'oops'"):
        fit("x,y\n" + "1.5,a\n2,b\n" * 5000 + "oops,a\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TableOptions(encoding="nonsense"), "--encoding"),
        (TableOptions(separator="ab"), "--separator"),
        (TableOptions(decimal=";"), "--decimal"),
        (TableOptions(sheet="1"), "--sheet"),
    ],
)
def test_invalid_table_options_are_rejected(options, message, save):
    with pytest.raises(InputError, match=message):
        load_table(save(CLEAN), options)


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        load_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="directory"):
        load_table(tmp_path)


def test_oversized_file_is_rejected_from_first_lines(save):
    path = save(CLEAN + ROWS * 50)
    with path.open("ab") as stream:
        stream.truncate(4_000_000_000)  # sparse, so it uses no disk space
    with pytest.raises(InputError, match="cells, over the limit"):
        load_table(path)


@pytest.mark.parametrize("unit", ["columns", "characters on one line"])
def test_overlong_line_is_rejected(unit, save):
    with pytest.raises(InputError, match=f"{unit}, over the limit"):
        load_table(save("1," * (limits.LIMITS[unit] + 1)))


@pytest.mark.slow
def test_array_input_imports_no_reader_library():
    script = (
        "import sys, numpy, mcdist.data.prepare as p, mcdist.data.options as o\n"
        "p.prepare_data(numpy.eye(3), o.ColumnOptions(()), o.SplitOptions(0), targets=[0, 1, 1])\n"
        "assert not {'pandas', 'clevercsv', 'python_calamine', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
