"""The report's findings, compared with the public predictions of the same run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.cli.summary_text import format_summary
from mcdist.data.preprocessing.temporal_columns import DateColumn, DurationColumn, TimeColumn
from mcdist.data.value_sample import ValueSample
from mcdist.report.column_values import format_value
from tests.evaluation.support import make_loans, train_run
from tests.export.support import run_cli
from tests.report.support import parse_number, render_report

MARKUP = "<img src=x>"


def make_sales(row_count, seed):
    generator = np.random.default_rng(seed)
    area, days = generator.uniform(50, 250, row_count), generator.integers(0, 1400, row_count)
    district = generator.choice(["north", "south", MARKUP], row_count)
    price = 3000 * area + 100 * days + 2e5 * (district == MARKUP)
    return pd.DataFrame(
        {
            "area": area.round(1),
            "sold": pd.Timestamp("2019-06-01") + pd.to_timedelta(days, "D"),
            "district": district,
            "price": price + generator.normal(0, 3e4, row_count),
        }
    )


TRAIN, TEST = make_sales(300, 0), make_sales(200, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sales") / "run"
    train_run(TRAIN, test=TEST, run=directory, vote=4)
    return mcdist.load(directory)


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    return render_report(run, tmp_path_factory.mktemp("page"))


def find_row(page, section, label):
    return next(
        list(map(parse_number, filter(None, row[1:])))
        for row in page.rows[section]
        if row[0] == label
    )


@pytest.mark.slow
def test_headline_gives_errors_in_target_units(run, page):
    residuals, constant = TEST["price"] - run.predict(TEST), TEST["price"] - TRAIN["price"].mean()
    lines = [line.split() for line in format_summary(run.summary).splitlines()]
    for name, errors in (("this", residuals), ("constant", constant)):
        texts = next(line[-2:] for line in lines if line[:1] == [name])
        expected = [errors.abs().mean(), (errors**2).mean() ** 0.5]
        assert list(map(parse_number, texts)) == pytest.approx(expected, rel=1e-4)
        assert all(text in page.text["header"] for text in texts)
    assert not any("e+" in text for text in page.text.values())
    out_of_fold = run.summary["validation_errors"]["model"]["rmse"]
    assert out_of_fold**2 == pytest.approx(run.summary["validation_cost"], rel=1e-4)


@pytest.mark.slow
def test_effects_are_mean_predictions_in_table_values(run, page):
    expected = [
        (TRAIN["district"] == MARKUP).mean(),
        run.predict(TRAIN.assign(district=MARKUP)).mean(),
    ]
    assert find_row(page, "effects", MARKUP) == pytest.approx(expected, rel=2e-3)
    assert all(str(year) in page.text["effects"] for year in (2020, 2021, 2022))
    assert "img" not in page.tags


@pytest.mark.slow
def test_segments_agree_with_grouped_predictions(run, page):
    rows = TEST[TEST["district"] == "south"]
    predicted, actual = run.predict(rows), rows["price"]
    expected = [len(rows), actual.mean(), predicted.mean(), (actual - predicted).abs().mean()]
    assert find_row(page, "segments", "south") == pytest.approx(expected, rel=1e-3)
    assert sum(int(row[1]) for row in page.rows["segments"] if row[0]) == 3 * len(TEST)


@pytest.mark.slow
def test_explained_row_agrees_with_explain(run, page):
    row = TEST.iloc[[np.argsort(run.predict(TEST))[10]]]
    explanation, first = run.explain(row), row.iloc[0]
    labels = {
        "average": explanation["baseline"],
        f"area:{first['area']:g}": explanation["area"],
        f"sold:{first['sold'].date()}": explanation["sold"],
        "model": run.predict(row),
        "actual": row["price"].to_numpy(),
    }
    for label, expected in labels.items():
        assert find_row(page, "explained", label) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_coverage_agrees_with_predicted_intervals(run, page):
    columns = run.predictions(TEST, interval=0.8)
    fraction, width = (parse_number(page.rows["coverage"][2][index]) for index in (1, 3))
    assert fraction == pytest.approx(TEST["price"].between(columns["low"], columns["high"]).mean())
    assert width == pytest.approx(np.median(columns["high"] - columns["low"]), rel=0.02)


@pytest.mark.slow
def test_run_without_value_samples_omits_their_sections(run, tmp_path):
    page = render_report(replace(run, cached_setup=replace(run.setup, value_samples={})), tmp_path)
    assert not {"effects", "explained", "segments"} & page.text.keys()
    assert page.rows["coverage"]


@pytest.mark.slow
def test_local_experts_are_mentioned_only_if_present(run, page, tmp_path):
    blended = mcdist.load(run.location)
    blended.checkpoint.attrs["summary"] |= {"expert_count": 24, "expert_weight": 0.5}
    assert "24 local experts" in render_report(blended, tmp_path).text["progress"]
    assert "24 local experts" in format_summary(blended.summary)
    assert "experts" not in page.text["progress"] + format_summary(run.summary).split("\n", 1)[1]


@pytest.mark.slow
def test_run_with_dates_is_reported_by_new_process(run, tmp_path):
    process = run_cli("report", run.location, "-o", tmp_path / "report.html")
    assert process.returncode == 0, process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cv": 2}], ids=["out_of_fold", "folds"])
def test_segments_of_held_out_rows_keep_values_and_targets_paired(options, tmp_path):
    loans = make_loans(400)[["home", "bad"]].assign(extra=np.arange(400) % 7 / 2)
    page = render_report(train_run(loans, target="bad", vote=4, **options), tmp_path)
    renters = loans["bad"][loans["home"] == "rent"]
    assert find_row(page, "segments", "rent")[:2] == pytest.approx(
        [len(renters), renters.mean()], abs=1e-3
    )
    assert "coverage" not in page.text and "How sure-" not in page.text["header"]


def test_value_sample_is_bounded_and_keeps_row_indices():
    column, subset_rows = np.arange(100_000.0), np.arange(100_000)[::-2]
    sample = ValueSample.from_columns([column] * 100, subset_rows)
    assert sample.values.shape == (5000, 100)
    assert np.array_equal(sample.values[:, 0], subset_rows[sample.rows])
    selected = sample.select_rows(np.array([30, 7, 10]))
    assert selected.rows.tolist() == [0, 2]
    assert selected.values[:, 0].tolist() == subset_rows[[30, 10]].tolist()


@pytest.mark.parametrize(
    ("column_type", "seconds", "expected"),
    [
        (DateColumn, 86_400 * 365, "1971-01-01"),
        (DateColumn, -3600, "1969-12-31 23:00"),
        (TimeColumn, 52_200, "14:30"),
        (TimeColumn, 0, "0:00"),
        (DurationColumn, 0.25, "0.25 s"),
        (DurationColumn, -5400, "-1:30:00"),
        (DurationColumn, 172_800, "2 days"),
        (DateColumn, np.nan, "(missing)"),
    ],
)
def test_format_value_writes_dates_and_times(column_type, seconds, expected):
    assert format_value(column_type("name", 1), np.float64(seconds)) == expected
