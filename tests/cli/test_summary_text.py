"""Completion and convergence are shown separately."""

import re

import pytest
from sklearn.datasets import load_digits

import mcdist
from mcdist.cli.summary_text import format_summary
from mcdist.evaluation.verdicts import describe_convergence
from mcdist.summary import RunSummary
from tests.evaluation.support import ZOOM_OPTIONS, make_loans, train_run
from tests.runs.support import MINIMAL_SUMMARY

AGREEING = {"status": "converged", "sweeps": 9, "r_hat": 1.01, "chains_agree": True}
DIFFERING = AGREEING | {"r_hat": 1.32, "chains_agree": False}
UNDIAGNOSED = {"status": "converged", "sweeps": 9}


@pytest.mark.parametrize("options", [{}, {"cascade": "balanced"}], ids=["network", "cascade"])
@pytest.mark.slow
def test_finished_run_with_high_r_hat_is_not_shown_as_converged(tmp_path, options):
    inputs, labels = load_digits(return_X_y=True)
    run = mcdist.train(inputs[labels < 3], labels[labels < 3], sweeps=30, workers=1, **options)
    r_hat = max(node["r_hat"] for node in run.summary["nodes"])
    assert run.summary["status"] == "converged" and r_hat > 1.1
    mcdist.write_report(run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in (format_summary(run.summary), re.sub("<[^>]*>", "", page)):
        assert "finished" in text and "converged" not in text
        assert f"Convergence: not reached (R-hat {r_hat:.2f})" in text


@pytest.mark.parametrize(
    ("status", "nodes", "expected"),
    [
        ("converged", [AGREEING], "reached (R-hat 1.01)"),
        ("stopped", [AGREEING], "reached (R-hat 1.01)"),
        ("converged", [AGREEING, DIFFERING], "not reached (R-hat 1.32)"),
        ("converged", [AGREEING, UNDIAGNOSED], "not measured in every node"),
        ("converged", [UNDIAGNOSED], "not measured (R-hat needs"),
        ("running", [{"status": "running"}], "not measured yet"),
        ("stopped", [{"status": "stopped"}], "the method's stopping rule was not met"),
    ],
)
def test_convergence_reports_worst_node(status, nodes, expected):
    summary = RunSummary.from_json(MINIMAL_SUMMARY | {"status": status, "nodes": nodes})
    assert describe_convergence(summary).startswith(expected)


def test_summary_shows_stopping_rule_of_optimizer():
    text = format_summary(train_run(make_loans(100), ZOOM_OPTIONS).summary)
    assert "Convergence: the method's stopping rule was met" in text
