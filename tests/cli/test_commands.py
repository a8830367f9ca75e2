import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn import datasets, metrics

import mcdist
from mcdist.cli.main import cli
from mcdist.errors import InputError
from tests.runtime.support import build_environment
from tests.support import IRIS, XOR, read_cli_summary, read_cli_table, run_mcdist, write_table


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("xor.csv", *XOR)
    write_table("iris.csv", IRIS[0], np.array(["setosa", "versicolor", "virginica"])[IRIS[1]])
    return tmp_path


@pytest.mark.slow
@pytest.mark.service
def test_default_run_trains_evaluates_and_predicts(directory):
    process = run_mcdist("train", "iris.csv", "--target", "y", "--test", 0.2)
    assert process.stdout.startswith("runs/iris: finished") and "linear" in process.stdout
    assert "Task: classify y" in process.stderr and "candidates" in process.stderr
    assert run_mcdist("status", "runs/iris").stdout == process.stdout

    truth, predicted = (
        pd.read_csv("iris.csv").y,
        read_cli_table("predict", "runs/iris", "iris.csv", "--probabilities"),
    )
    assert list(predicted) == ["prediction", *(f"probability_{label}" for label in truth.unique())]
    result = read_cli_summary("evaluate", "runs/iris", "iris.csv")
    assert result["cost"] == pytest.approx(metrics.log_loss(truth, predicted.iloc[:, 1:]), abs=1e-5)
    assert (
        result["accuracy"] == pytest.approx(np.mean(predicted.prediction == truth))
        and result["accuracy"] > 0.95
    )
    assert result["f1"] == pytest.approx(
        metrics.f1_score(truth, predicted.prediction, average="macro")
    )
    assert result["confusion"] == metrics.confusion_matrix(truth, predicted.prediction).tolist()
    second = read_cli_summary("train", "iris.csv", "--target", "y", "--chains", 1, "--workers", 1)
    assert second["run"] == "runs/iris-2"


@pytest.mark.parametrize("cost", ["mse", "mae", "max-error"])
@pytest.mark.slow
def test_train_cost_matches_predictions_for_several_targets(directory, cost):
    inputs, targets = datasets.make_regression(
        60, 3, n_targets=2, noise=20, bias=500, random_state=0
    )
    pd.DataFrame(np.c_[inputs, targets * [1, 0.1]], columns=list("abcuv")).to_csv(
        "two.csv", index=False
    )
    options = f"--target u --target v --cost {cost} --method paper --samples 1e4".split()
    summary = read_cli_summary(
        "train", "two.csv", *options, "--hidden", "2,2", "--max-rounds", 3, "--workers", 1
    )
    predicted = read_cli_table("predict", "runs/two", "two.csv")
    assert list(predicted) == ["prediction", "prediction_v"]
    residuals = abs(predicted.to_numpy() - targets * [1, 0.1])
    expected = {
        "mse": np.mean(residuals**2),
        "mae": residuals.mean(),
        "max-error": residuals.max(),
    }[cost]
    assert summary["train_cost"] == pytest.approx(expected, 1e-5)
    columns = ["name", "estimate", "std", "error_low", "error_high", "range_low", "range_high"]
    assert list(read_cli_table("weights", "runs/two")) == [*columns, "note"]


@pytest.mark.parametrize("table", ["xor.csv", "iris.csv"])
@pytest.mark.slow
def test_mse_on_classes_compares_scores_with_one_hot_targets(directory, table):
    options = ["--target", "y", "--cost", "mse", "--run", "r", "--chains", 1, "--workers", 1]
    summary = read_cli_summary("train", table, *options)
    scores, truth = (
        read_cli_table("predict", "r", table, "--scores").iloc[:, 1:],
        pd.read_csv(table).y,
    )
    one_hot = pd.get_dummies(truth, prefix="score")[list(scores)].to_numpy(float)
    assert summary["train_cost"] == pytest.approx(
        np.mean((scores.to_numpy() - one_hot) ** 2), abs=1e-6
    )


@pytest.mark.slow
def test_summary_shows_cascade_tree(directory):
    tree, options = "(setosa,(versicolor,virginica))", ["--method", "delta", "--workers", 1]
    process = run_mcdist("train", "iris.csv", "--target", "y", "--cascade", tree, *options)
    assert process.stdout.splitlines()[-5:] == [
        "node1: setosa | versicolor, virginica  (error 0.0% on 150 rows)",
        "├─ setosa",
        "└─ node2: versicolor | virginica  (error 3.0% on 100 rows)",
        "   ├─ versicolor",
        "   └─ virginica",
    ]


PAPER = "xor.csv --target y --method paper --hidden 2"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv --target y", "absent.csv"),
        ("xor.csv --target z", "no column"),
        ("xor.csv", "--target"),
        ("empty.csv --target y", "empty"),
        ("one.csv --target y", "class"),
        (f"{PAPER} --bounds 3,2", "above the upper"),
        (f"{PAPER} --bounds -1", "above the upper"),
        (f"{PAPER} --bounds nan", "must be numbers"),
        (f"{PAPER} --bounds absent.csv", "absent.csv"),
        (f"{PAPER} --bounds 3 --epsilon 3", "as wide as the box"),
        (f"{PAPER} --epsilon 0.01", "--samples must be"),
        (f"{PAPER} --epsilon -1", "above zero"),
        (f"{PAPER} --keep 1", "at least 2"),
        (f"{PAPER} --samples 1.5", "an integer"),
        (f"{PAPER} --samples 1e12 --epsilon 4", "over the limit"),
        (f"{PAPER} --chains 3", "--method zoom"),
        ("xor.csv --target y --run xor.csv/run", "cannot"),
        ("xor.csv --target y --run .", "not empty"),
        ("xor.csv --target y --hidden 1000,1000", "over the limit"),
        ("xor.csv --target y --hidden x", "--hidden"),
        ("xor.csv --target y --time soon", "--time"),
        ("xor.csv --target y --validation 1", "--validation"),
        ("xor.csv --target y --cost nonsense", "--cost is one of"),
        ("xor.csv --target y --cost auc --task regress", "does not go with"),
        ("xor.csv --target y --cost matrix", "--matrix"),
        ("xor.csv --target y --quantile 0.9", "pinball"),
        ("xor.csv --target y --vote 3 --chains 2", "--chains"),
        ("iris.csv --target y --method delta", "two classes"),
    ],
)
def test_invalid_input_is_rejected_before_cluster_or_run_exists(
    directory, arguments, cause, monkeypatch
):
    (directory / "empty.csv").write_text("x,y\n")
    (directory / "one.csv").write_text("x,y\n1,a\n2,a\n")
    monkeypatch.setattr("mcdist.runs.trainer.open_pool", None)
    error = CliRunner().invoke(cli, ["train", *arguments.split()]).exception
    assert isinstance(error, InputError) and cause in str(error)
    assert not (directory / "runs").exists()


@pytest.mark.parametrize(
    "arguments",
    ["train xor.csv --target z", "train --nonsense", "status nowhere", "predict . xor.csv"],
)
@pytest.mark.slow
def test_error_prints_one_line_and_exits_with_2(directory, arguments):
    process = run_mcdist(*arguments.split(), status=2)
    assert (
        process.stdout == ""
        and process.stderr.count("\n") == 1
        and process.stderr.startswith("mcdist: ")
    )


@pytest.mark.slow
def test_help_and_status_import_no_heavy_library(directory):
    run_mcdist("train", "xor.csv", "--target", "y", "--chains", 1, "--workers", 1)
    for arguments, forbidden in [(["--help"], "numpy"), (["status", "runs/xor"], "numba")]:
        imports = run_mcdist(*arguments, env=build_environment(PYTHONPROFILEIMPORTTIME="1")).stderr
        names = {line.split("|")[-1].strip() for line in imports.splitlines()}
        assert "click" in names and not names & {forbidden, "distributed", "pandas"}


@pytest.mark.slow
def test_terminal_shows_progress_bar(directory):
    reader_fd, terminal_fd = pty.openpty()
    arguments = [sys.executable, "-m", "mcdist", "train", *PAPER.split()]
    arguments += ["--samples", "1e12", "--time", "1s"]
    env = build_environment(TERM="xterm", COLUMNS="120")
    with subprocess.Popen(
        [*arguments, "--workers", "1"], stderr=terminal_fd, stdout=subprocess.DEVNULL, env=env
    ):
        os.close(terminal_fd)
        output = b""
        while b" left" not in output:
            output += os.read(reader_fd, 4096)
    assert all(part in output.decode(errors="ignore") for part in ("━", "/s, best cost"))


@pytest.mark.slow
def test_help_shows_default_ensemble_size():
    text = " ".join(CliRunner().invoke(cli, ["train", "--help"]).output.split())
    ensemble_size = mcdist.train(*IRIS, workers=1).summary["vote"]
    assert f"[default: mcmc: {ensemble_size} " in text.partition("--vote V")[2]
