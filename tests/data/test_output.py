import csv
import io

import numpy as np
import pytest

from mcdist.data.output import write_csv


def round_trip_csv(columns):
    stream = io.StringIO()
    write_csv(columns, stream)
    return list(csv.reader(io.StringIO(stream.getvalue())))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_floats_round_trip(kind):
    values = np.array([0.1, -1 / 3, 1e-30, 3e38], kind)
    rows = round_trip_csv({"x": values})[1:]
    assert rows[0] == ["0.1"]
    assert np.array_equal(np.array(rows, kind)[:, 0], values)


def test_formula_text_is_escaped_and_numbers_are_not():
    labels = np.array(["=1+1", "@a", "-b", "+c", "-1", -1, 1, True, 'a,"b"\nc'], object)
    cells = [cell for (cell,) in round_trip_csv({"=name": labels})]
    assert cells[:5] == ["'=name", "'=1+1", "'@a", "'-b", "'+c"]
    assert cells[5:] == ["-1", "-1", "1", "True", 'a,"b"\nc']


@pytest.mark.parametrize("label", ["+", "-", "+/-", "++", "=", "@", "-5%", "-$1,200", "+3 days"])
def test_signs_and_signed_numbers_are_not_escaped(label):
    assert round_trip_csv({"y": np.array([label])})[1] == [label]


@pytest.mark.parametrize("label", ["-1+1", "+A1", " =A1", '=""', "-1|x", "\t@SUM(1)"])
def test_formula_is_escaped(label):
    assert round_trip_csv({"y": np.array([label])})[1] == ["'" + label]


def test_missing_values_are_written_as_empty_cells():
    assert round_trip_csv({"x": np.array([np.nan, 1])}) == [["x"], [""], ["1.0"]]
    assert round_trip_csv({"x": np.array([None]), "n": np.array([2])}) == [["x", "n"], ["", "2"]]
