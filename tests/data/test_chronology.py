import numpy as np
import pandas as pd
import pytest

from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions
from mcdist.data.prepare import prepare_data

DAYS = pd.date_range("2023-12-20", periods=40)
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")
QUARTERS = pd.period_range("2000Q1", periods=40, freq="Q")
DAY_FORMS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%b %d, %Y", "%d-%b-%y", "%Y%m%d"]
DATES = {
    **{form: DAYS.strftime(form) for form in DAY_FORMS},
    **{form: MONTHS.strftime(form) for form in ("%b %Y", "%b-%y", "%Y-%m", "%m/%Y", "%Y%m")},
    "the first of each month, day first": MONTHS.strftime("%d/%m/%Y"),
    "quarters": QUARTERS.strftime("Q%q %Y"),
    "weeks": pd.date_range("2023-10-02", periods=40, freq="7D").strftime("%G-W%V"),
    "hours": pd.date_range("2024-01-01", periods=40, freq="h", tz="UTC"),
    "repeated": DAYS[:10].repeat(4),
    "years": np.arange(1980, 2020),
    "Unix times": 1_700_000_000 + 60 * np.arange(40),
}
SERIES = pd.DataFrame({"x": np.arange(40) / 2, "y": np.arange(40) + 0.5})


def prepare_ordered(source):
    ignore = tuple(set(load_table(source).names) - {"x", "y"})
    options = ColumnOptions(("y",), ignore=ignore, scale=False)
    return prepare_data(load_table(source), options, SplitOptions(0, 0.25, ordered=True))


def assert_read_oldest_first(source):
    prepared = prepare_ordered(source)
    assert prepared.test.targets[:, 0].tolist() == SERIES["y"][30:].tolist()
    assert any("oldest first" in note for note in prepared.notes)
    assert prepared.encoding.read_examples(source).targets[:, 0].tolist() == SERIES["y"].tolist()
    assert prepared.encoding.read_inputs(source)[:, 0].tolist() == SERIES["x"][::-1].tolist()


@pytest.mark.parametrize("form", DATES)
def test_descending_dates_are_read_oldest_first(form, save):
    frame = SERIES.assign(date=DATES[form])
    assert_read_oldest_first(save(frame[::-1].to_csv(index=False)))
    assert prepare_ordered(save(frame.to_csv(index=False))).test.targets[0, 0] == 30.5


def test_descending_index_dates_are_read_oldest_first(tmp_path):
    frame = SERIES.set_index(DAYS)[::-1]
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, frame.to_period("D"), tmp_path / "a.parquet"):
        assert_read_oldest_first(source)


def test_descending_days_keep_ascending_hours():
    frame = SERIES.assign(day=DAYS[:4].repeat(10), time=[f"{9 + row % 10}:00" for row in range(40)])
    newest_day_first = frame.sort_values("day", ascending=False, kind="stable")
    assert (
        prepare_ordered(newest_day_first).train.targets[:, 0].tolist() == SERIES["y"][:30].tolist()
    )


def test_countdown_column_does_not_reorder_rows():
    assert prepare_ordered(SERIES.assign(days_left=np.arange(40)[::-1])).test.targets[0, 0] == 30.5
