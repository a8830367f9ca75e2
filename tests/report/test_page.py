import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, log_loss

import mcdist
from mcdist.evaluation.verdicts import list_evaluated_splits
from mcdist.model.decision import Decision
from mcdist.report.predictions import predict_split
from mcdist.runtime.driver import Driver
from tests.export.support import SPECIAL_NAMES, load_dataset, train_small_run
from tests.report.support import ParsedPage, render_report

pytestmark = pytest.mark.slow


def parse_heights(path):
    return np.array(re.findall(r" ([-\d.]+)", path), float)


@pytest.fixture
def report(tmp_path):
    return lambda run: render_report(run, tmp_path)


def test_classifier_report_agrees_with_run(report, tmp_path):
    held_out = load_dataset("penguins")[::4]
    run = train_small_run(
        load_dataset("penguins").drop(held_out.index), test=held_out, seed=1234, validation=0.2
    )
    page, summary = report(run), run.summary
    assert summary["reason"] in page.text["header"]
    assert "--seed1234" in page.text["settings"]
    assert "used for choosing" in page.text["costs"]
    costs = {row[0]: list(map(float, row[1:-1])) for row in page.rows["costs"][1:]}
    assert list(costs) == ["this model", "constant", "linear"]
    expected = [summary[f"{split}_cost"] for split in ("train", "validation", "test")]
    assert costs["this model"] == pytest.approx(expected, rel=1e-3)
    assert f"{summary['test_low']:.4g} to {summary['test_high']:.4g}" in page.text["header"]
    assert [row[0] for row in page.rows["columns"][1:]] == list(run.importance()["column"])
    counts = [list(map(int, row[1:-1])) for row in page.rows["fit"][1:]]
    assert counts == confusion_matrix(held_out["species"], run.predict(held_out)).tolist()
    assert page.paths["progress", "marks"][0].count("M") == len(run.history)
    weights = run.weights()
    rows = [row for row in page.rows["weights"] if row[0] != "weight"]
    marked = zip(weights["name"], weights["note"], strict=True)
    assert [row[0] for row in rows] == [name + note for name, note in marked]


def test_paper_report_shows_clusters_and_intervals(report):
    run = train_small_run("iris", method="paper", hidden=0, samples=20_000)
    page, weights = report(run), run.weights()
    assert "no interval for the true weights" in page.text["weights"]
    assert "used for choosing" not in page.text["costs"]
    assert "none were held out" in page.text["fit"]
    sizes = [cluster["size"] for cluster in run.summary["nodes"][0]["clusters"]]
    assert [int(row[1]) for row in page.rows["clusters"][1:]] == sizes
    shown = [" to ".join(row[1:4]).split(" to ") for row in page.rows["weights"][1:]]
    columns = ("estimate", "error_low", "error_high", "range_low", "range_high")
    np.testing.assert_allclose(np.array(shown, float).T, [weights[name] for name in columns], 1e-3)


@pytest.mark.parametrize("method", ["delta", "perceptron"])
def test_cascade_report_lists_nodes(report, method):
    run = train_small_run("iris", method=method, cascade="((2,0),1)", validation=0.2)
    page = report(run)
    errors = [f"{node['error']:.1%}" for node in run.summary["nodes"]]
    assert [row[:5] for row in page.rows["cascade"][1:]] == [
        ["1", "0, 2", "1", "120", errors[0]],
        ["2", "2", "0", "80", errors[1]],
    ]
    assert page.tags["circle"] == 2
    assert "no intervals" in page.text["weights"]


def test_large_model_report_is_truncated_and_collapsed(report):
    rng = np.random.default_rng(0)
    labels = np.arange(700) % 70
    frame = pd.DataFrame(rng.normal(size=(700, 40))).assign(label=[f"c{label}" for label in labels])
    page = report(
        train_small_run(frame.rename(columns="x{}".format), method="delta", cascade="chain")
    )
    assert len(page.rows["fit"]) == 31
    assert len(page.rows["cascade"]) == 70
    assert len(page.paths["weights", "estimate"]) == 69 * 41
    assert "open" not in page.attributes


def test_regression_report_plots_residuals_per_target(report):
    page = report(train_small_run("linnerud", target=[-3, -2, -1], vote=2, validation=0))
    assert [dots.count("M") for dots in page.paths["fit", "dots"]] == [20] * 6


def test_trading_report_shows_net_loss(report):
    frame = load_dataset("returns")
    later = frame.assign(**{"return": 0.002 - 0.1 * frame["return"]})
    run = train_small_run(frame, cost="sharpe", transaction_cost=0.002, periods=252, test=later)
    page, positions = report(run), run.predict(later)
    returns = positions * later["return"] - 0.002 * abs(np.diff(positions, prepend=0))
    annual = returns.mean() / returns.std(ddof=0) * 252**0.5
    assert annual < 0
    assert f"How good{annual:.4g}annual Sharpe ratio after costs" in page.text["header"]
    assert f"{returns.sum():.4g} for this model" in page.text["header"]
    assert "buy-and-hold, the best baseline. The model is worse than it" in page.text["header"]
    model_heights, baseline_heights = (
        parse_heights(page.paths["fit", style][0]) for style in ("line", "secondary")
    )
    sums = np.concatenate([returns.cumsum(), later["return"].cumsum() - 0.002])
    assert (
        np.corrcoef(np.concatenate([model_heights, baseline_heights]), sums)[0, 1] < -0.9999
    )  # pixels count down


def test_report_shows_cost_columns_folds_and_permutations(report):
    frame = load_dataset("breast_cancer").iloc[:, [0, 1, 4, -1]]
    matrix = [[0, "2*mean radius"], [5, 0]]
    run = train_small_run(frame, cost="matrix", matrix=matrix, cv=3, shuffles=4, hidden=0)
    page = report(run)
    assert "least expected cost, from the row's own mean radius" in page.text["header"]
    assert "p = 0.2" in page.text["header"]
    assert page.rows["settings"][1:] == [["0", "0", "2 × mean radius"], ["1", "5", "0"]]
    assert "569 rows of the folds" in page.text["probabilities"]
    (_, first_wrong), (second_wrong, _) = (map(int, row[1:3]) for row in page.rows["fit"][1:])
    radius = (run.summary["cv_cost"] * 569 - 5 * second_wrong) / (2 * first_wrong)
    assert 10 < radius < 16
    folds = [fold["model"] for fold in run.summary["folds"]]
    assert np.corrcoef(parse_heights(page.paths["trials", "line"][0]), folds)[0, 1] < -0.9999
    assert page.paths["probabilities", "marks"][0].count("M") == 10


def test_ensemble_report_uses_out_of_fold_rows_and_omits_weights(report):
    run = mcdist.train(load_dataset("iris"), target=-1, sweeps=60, workers=1)
    page, summary = report(run), run.summary
    assert f"{summary['validation_cost']:.4g}log-loss on the 150 unseen rows" in page.text["header"]
    out_of_fold, _ = predict_split(run, list_evaluated_splits(run.typed_summary)[-1])
    probabilities = Decision().compute_probabilities(out_of_fold.log_odds)
    expected = log_loss(out_of_fold.examples.targets, probabilities)
    assert f"{expected:.4g}log loss" in page.text["fit"]
    assert "chains that had left each row out" in page.text["fit"]
    assert summary["remarks"][0] in page.text["header"]
    assert "--bounds" not in page.text["settings"]
    assert not page.rows["weights"]

    line = mcdist.train(load_dataset("returns"), target=-1, hidden=0, workers=1)
    heading, *rows = report(line).rows["weights"]
    assert heading[2] == "credible interval"
    lows = [float(row[2].split(" to ")[0]) for row in rows]
    assert lows == pytest.approx(line.weights()["credible_low"][:2], rel=1e-3)


def test_quantized_report_lists_candidate_sizes(report):
    run = train_small_run("iris", method="delta", cascade="chain")
    candidates = [
        {"sizes": [4, units, 3], "bits": 2, "model_bytes": 9 * units, "cost": 1 / units}
        | {"chosen": units == 4}
        for units in (8, 2, 4)
    ]
    run.checkpoint.attrs["summary"] |= {"model_bytes": 36, "bits": 2, "candidates": candidates}
    page = report(run)
    assert [row[0] for row in page.rows["size"][1:]] == ["4-2-3", "4-4-3 (chosen)", "4-8-3"]
    assert page.paths["size", "secondary marks"][0].count("M") == 2
    assert run.summary["cost"] == "error" and page.rows["size"][0][-1] == "log-loss"


def test_minimize_report_lists_parameters(report, tmp_path):
    def bowl(point):
        return (point[0] - 300) ** 2 + 1e4 * (point[1] - 0.5) ** 2

    mcdist.minimize(bowl, [(200, 400), (0, 1)], chains=1, workers=1, run=tmp_path / "run")
    page = report(tmp_path / "run")
    assert "Minimising bowl" in page.text["header"]
    assert [float(row[1]) for row in page.rows["weights"][1:]] == pytest.approx([300, 0.5], 0.01)


def test_report_needs_custom_functions_only_for_predictions(report, tmp_path):
    def worst(y_true, predicted):
        return abs(y_true - predicted).max()

    train_small_run("returns", cost=worst, activation=np.sin, hidden=1, run=tmp_path / "run")
    page = report(tmp_path / "run")
    assert "The figures are worst" in page.text["costs"]
    assert "name it again" in page.text["fit"]
    assert report(mcdist.load(tmp_path / "run", activation=np.sin)).rows["columns"]


@pytest.mark.parametrize("cascade", [None, "chain"])
@pytest.mark.parametrize("has_model", [False, True])
def test_unfinished_run_report_shows_last_checkpoint(
    report, tmp_path, monkeypatch, has_model, cascade
):
    def fail_run(driver, *_):
        if not has_model or all(len(search.outcome.weights) for search in driver.searches):
            raise mcdist.RunError("simulated failure")

    monkeypatch.setattr(Driver, "_report_progress" if has_model else "run_searches", fail_run)
    with pytest.raises(mcdist.RunError):
        train_small_run(
            "wine",
            method="zoom",
            hidden=3,
            chains=1000,
            cascade=cascade,
            test=0.2,
            run=tmp_path / "run",
        )
    page = report(tmp_path / "run")
    assert "failed simulated failure" in page.text["header"]
    assert "not finished" in page.text["header"]
    assert ("no model yet" in page.text["fit"]) != has_model
    assert bool(page.rows["weights"]) == has_model


@pytest.mark.service
def test_markup_in_names_is_escaped_in_browser(report, tmp_path):
    pages = [report(train_small_run("awkward", method="delta", cascade="balanced"))]
    if browser := shutil.which("chromium"):
        quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
        flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
        flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'user'}"]
        command = [browser, *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
        pages.append(
            ParsedPage(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        )
    for page in pages:
        assert not {"script", "img", "link", "a"} & set(page.tags)
        assert not {"src", "href"} & page.attributes
        assert {row[0] for row in page.rows["fit"][1:]} == {
            " ".join(label.split()) for label in SPECIAL_NAMES
        }
        assert "Classifying <b>=target*/" in page.text["header"]
