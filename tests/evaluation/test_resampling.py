"""Cross-validation and the permutation test."""

import time

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.config import TrainConfig
from mcdist.evaluation.folds import make_forward_folds, make_stratified_folds
from mcdist.evaluation.permutation_test import permute_rows
from mcdist.runs import resampling_search
from mcdist.runs.request import build_network_setup
from mcdist.runs.resampler import Resampler
from mcdist.runtime import store
from tests.evaluation.support import MCMC_OPTIONS, ZOOM_OPTIONS, make_loans, make_market, train_run
from tests.runtime.support import start_process, wait_until
from tests.support import IRIS

# Tasks so short that resampled fits pause, with a checkpoint after each.
SHORT_TASKS_SCRIPT = """
import mcdist.cli.main, mcdist.runtime.driver as driver
driver.CHECKPOINT_SECONDS = driver.TASK_SECONDS = driver.SECONDS_PER_WORKER = 0.004
driver._MAX_CHECKPOINT_FRACTION = 1
mcdist.cli.main.main()
"""
RESULT_KEYS = ("cv_cost", "cv_low", "cv_high", "folds", "p_value", "shuffle_costs", "samples")


def test_folds_are_stratified_or_walk_forward():
    classes = np.repeat([0, 1, 2], [50, 20, 5])
    folds = make_stratified_folds(classes, 5, 0)
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(75))
    for fitted, held_out in folds:
        assert np.bincount(classes[held_out]).tolist() == [10, 4, 1]
        assert sorted([*fitted, *held_out]) == list(range(75))
    ends = [
        (fitted[0], fitted[-1], held_out[0], held_out[-1])
        for fitted, held_out in make_forward_folds(90, 2, 5)
    ]
    assert ends == [(0, 24, 30, 59), (0, 54, 60, 89)]


def test_ordered_permutation_is_circular_shift():
    permutations = [permute_rows(100, number, 0, True) for number in range(1, 30)]
    assert all((np.diff(rows) % 100 == 1).all() and 5 <= rows[0] <= 95 for rows in permutations)
    assert len({rows[0] for rows in permutations}) > 20


@pytest.mark.slow
def test_permutation_test_ignores_drift_and_leaking_cost_column():
    frame = make_market(400).assign(signal=0.0, other=0.0, gain=lambda table: table["gain"] + 0.002)
    frame.loc[200:, "gain"] += 0.01
    frame.loc[::2, "other"] = 1.0
    summary = train_run(
        frame, ZOOM_OPTIONS, cost="sharpe", transaction_cost=0.01, shuffles=9
    ).summary
    assert summary["shuffle_costs"] == pytest.approx([summary["unshuffled_cost"]] * 9, rel=0.2)
    frame = make_loans(300).drop(columns=["risk", "home"])
    frame["amount"] = 0.01 + 100 * frame["bad"]
    costs = {"cost": "matrix", "matrix": [[0, 1], ["amount", 0]], "ignore": "amount"}
    assert train_run(frame, shuffles=9, **costs).summary["p_value"] == 1


IRIS_FRAME = pd.DataFrame(IRIS[0]).add_prefix("x").assign(y=IRIS[1])
LEAKAGE_CASES = {
    "rule": (make_loans(300), {"cost": "f1", "chains": 4, "sweeps": 30}),
    "tree": (IRIS_FRAME, {"cascade": "balanced", **MCMC_OPTIONS}),
    "future": (make_market(300), {"cost": "sharpe", "gap": 5, "scale": False, **ZOOM_OPTIONS}),
    "units": (make_market(300), {"ordered": True, **MCMC_OPTIONS}),
}


@pytest.mark.parametrize("name", LEAKAGE_CASES)
@pytest.mark.slow
def test_fold_model_is_independent_of_held_out_rows(name, monkeypatch):
    """Changing every row outside the fold's training set changes the run, but not the fold."""
    frame, options = LEAKAGE_CASES[name]
    inputs = list(frame.columns[:-1])
    frame = frame.assign(row=np.arange(len(frame)) + 1.0)
    settings = TrainConfig(target=-2, row_weight="row", cv=3, **options)
    fits, assemble = [], resampling_search.assemble_model

    def record_assembly(setup, outcomes):
        model, out_of_fold = assemble(setup, outcomes)
        architecture = setup.architecture
        members = [node.members.tolist() for node in model.nodes]
        fits.append(
            (
                architecture.encoding,
                architecture.splits,
                setup.box.high.tolist(),
                model.decision,
                members,
            )
        )
        return model, out_of_fold

    def train_first_fold(frame):
        setup = build_network_setup(frame, settings)
        resampler = Resampler(setup, setup.resampling)
        resampling_search.ResamplingSearch(resampler).advance_fit(
            resampling_search.PausedFit(0, ()), time.perf_counter() + 600
        )
        fold_fit = resampler.build_fit(0)
        seen = np.concatenate([split.weights for split in fold_fit.setup.subsets.values()])
        return frame["row"].isin(seen), fold_fit.held_out.weights, setup

    monkeypatch.setattr(resampling_search, "assemble_model", record_assembly)
    is_seen, held_out, setup = train_first_fold(frame)
    assert not frame["row"][is_seen].isin(held_out).any()
    changed, is_ordered = frame.copy(), setup.architecture.ordered
    if is_ordered:
        assert frame["row"][is_seen].max() + options.get("gap", 0) < held_out.min()
    # Labels stay, since they say which rows a stratified fold has.
    for column in frame[inputs + ["gain"] * is_ordered].select_dtypes(float):
        changed.loc[~is_seen, column] = 30 - 9 * frame.loc[~is_seen, column].to_numpy()[::-1]
    _, _, other = train_first_fold(changed)
    assert not np.array_equal(other.subsets["train"].inputs, setup.subsets["train"].inputs)
    assert fits[0] == fits[1]


@pytest.mark.slow
def test_p_value_is_small_for_dependence_and_large_for_noise():
    frame = make_loans(300)
    summary = train_run(frame, shuffles=19).summary
    assert summary["p_value"] == 0.05
    assert len(set(summary["shuffle_costs"])) == 19
    noise = train_run(
        frame.drop(columns="risk").assign(bad=make_loans(300, 1)["bad"]), shuffles=19
    ).summary
    at_most_count = sum(cost <= noise["unshuffled_cost"] for cost in noise["shuffle_costs"])
    assert noise["p_value"] == (1 + at_most_count) / 20 > 0.05


@pytest.mark.slow
def test_cv_cost_estimates_test_cost_in_target_units():
    frame = make_market(900).assign(gain=lambda row: 5000 + 1e4 * row["gain"])
    summary = train_run(frame, cv=3).summary
    assert summary["cv_low"] < 100**2 < summary["cv_high"] < 1.2 * 100**2
    assert summary["cv_cost"] == pytest.approx(np.mean([row["model"] for row in summary["folds"]]))
    assert summary["baselines"]["constant"]["cv"] == pytest.approx(frame["gain"].var(), rel=0.02)


@pytest.mark.slow
def test_time_limit_stops_resampling_and_resume_completes_it(tmp_path):
    frame, options = make_loans(300), {"cv": 3, "shuffles": 4}
    stopped = train_run(frame, time=0.02, run=tmp_path, **options).summary
    assert stopped["status"] == "stopped"
    assert stopped["trials"] < stopped["trials_wanted"] == 15
    assert "p_value" not in stopped
    while "p_value" not in (resumed := mcdist.resume(tmp_path, time=1, workers=1).summary):
        assert resumed["seconds"] < 60
    assert resumed["shuffle_costs"] == train_run(frame, **options).summary["shuffle_costs"]


@pytest.mark.slow
@pytest.mark.service
def test_resampling_is_invariant_to_workers_and_kills(tmp_path):
    frame, run = make_loans(600), tmp_path / "run"
    frame.to_csv(tmp_path / "loans.csv", index=False)
    options = MCMC_OPTIONS | {"sweeps": 300, "cost": "f1", "cv": 5, "shuffles": 9}
    expected = train_run(tmp_path / "loans.csv", options).summary
    arguments = ["train", tmp_path / "loans.csv", "--target", "bad", "--run", run, "--continue"]
    arguments += [word for name, value in options.items() for word in (f"--{name}", value)]

    def count_finished_fits():
        return mcdist.status(run)["trials"] if store.has_run(str(run)) else 0

    for workers in (2, 1):
        before = count_finished_fits()
        with start_process(
            "python", "-c", SHORT_TASKS_SCRIPT, *arguments, "--workers", workers
        ) as process:
            wait_until(lambda: process.poll() is not None or count_finished_fits() > before)  # noqa: B023
            process.kill()
        assert before < count_finished_fits() < 50
    summary = mcdist.resume(run, workers=2).summary
    # `samples` counts the work of every fit, so a repeated fit would change it.
    assert {key: summary[key] for key in RESULT_KEYS} == {key: expected[key] for key in RESULT_KEYS}
