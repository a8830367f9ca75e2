"""Requests that could silently give a wrong result, or none."""

import os
import stat

import numpy as np
import pytest
from sklearn import metrics

import mcdist
from tests.runtime.support import build_environment
from tests.support import IRIS, XOR, run_mcdist, write_table

LINE = np.linspace(0, 1, 60)[:, None], np.linspace(3, 5, 60)
CACHE = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")}
PAPER = {"method": "paper", "hidden": 0, "samples": 2000, "keep": 20, "workers": 1}


@pytest.mark.parametrize(
    ("table", "score"),
    [
        (LINE, metrics.r2_score),
        (IRIS, lambda truth, probabilities: np.mean(probabilities.argmax(axis=1) == truth)),
    ],
)
@pytest.mark.slow
def test_train_rejects_cost_where_higher_is_better(table, score):
    with pytest.raises(mcdist.InputError, match="must return lower values"):
        mcdist.train(*table, cost=score, workers=1)


@pytest.mark.slow
def test_status_is_stopped_if_model_loses_to_constant():
    summary = mcdist.train(*LINE, bounds=(2, 3), **PAPER).summary
    assert summary["train_cost"] > LINE[1].var()
    assert summary["status"] == "stopped" and "loses to a constant" in summary["reason"]
    assert mcdist.train(*LINE, bounds=2, **PAPER).summary["status"] == "converged"


@pytest.mark.slow
def test_resume_of_finished_run_names_budget_option(tmp_path, caplog):
    first = mcdist.train(*LINE, run=tmp_path, max_rounds=1, **PAPER).summary
    assert mcdist.resume(tmp_path, workers=1).summary == first
    assert "Nothing to do" in caplog.text and "--max-rounds above 1" in caplog.text
    caplog.clear()
    assert mcdist.resume(tmp_path, max_rounds=50, workers=1).summary["status"] == "converged"
    assert not caplog.text


@pytest.mark.slow
def test_train_handles_home_directory_private_table_and_c_locale(tmp_path):
    table = write_table(tmp_path / "t.csv", XOR[0], np.array(["é", "+"])[XOR[1]])
    table.chmod(0o600)
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    home = {"cwd": tmp_path, "env": build_environment(HOME=str(tmp_path), **plain, **CACHE)}
    run_mcdist("train", "~/t.csv", "--target", "y", "--run", "~/x", "--workers", 1, **home)
    assert not (tmp_path / "~").exists()
    assert stat.S_IMODE((tmp_path / "x").stat().st_mode) & 0o077 == 0
    stdout = run_mcdist("predict", "~/x", "~/t.csv", **home).stdout
    assert stdout.split() == ["prediction", "é", "+", "+", "é"]


@pytest.mark.parametrize("method", [None, "zoom"])
@pytest.mark.parametrize("cost", ["mae", "pinball"])
@pytest.mark.slow
def test_robust_costs_tolerate_target_and_input_outliers(method, cost):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(300, 2))
    targets = 2 * inputs[:, 0] - inputs[:, 1] + random.normal(0, 0.2, 300)
    targets[:3], inputs[3:6, 0] = 999_999, -9999
    run = mcdist.train(inputs, targets, cost=cost, method=method, hidden=2, chains=2, workers=1)
    assert abs(run.predict(inputs) - targets)[6:].mean() < 0.22
