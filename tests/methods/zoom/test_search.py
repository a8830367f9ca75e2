import numpy as np
import pytest
import zarr
from sklearn import datasets, metrics
from sklearn.model_selection import train_test_split

import mcdist
from mcdist.methods.zoom.search import MAX_CHAINS
from mcdist.methods.zoom.tuning import ZoomTuning
from tests.support import IRIS, XOR, build_search, run_search

MOONS = datasets.make_moons(400, noise=0.15, random_state=0)


def train_zoom(*table, **options):
    return mcdist.train(*table, method="zoom", **options)


def get_weights(run):
    return run.weights()["estimate"].tolist()


@pytest.mark.slow
def test_zoom_defaults_learn_xor_and_moons():
    assert train_zoom(*XOR, workers=1).predict(XOR[0]).tolist() == XOR[1].tolist()
    train_inputs, test_inputs, train_labels, labels = train_test_split(*MOONS, random_state=0)
    assert (
        np.mean(train_zoom(train_inputs, train_labels, workers=1).predict(test_inputs) != labels)
        <= 0.04
    )


@pytest.mark.slow
def test_step_units_solve_parity():
    bits = np.arange(16)[:, None] >> np.arange(4) & 1
    options = {"hidden": 4, "activation": "step", "cost": "error", "validation": 0, "chains": 40}
    assert train_zoom(bits, bits.sum(1) % 2, workers=1, **options).summary["train_cost"] == 0


@pytest.mark.slow
def test_zoom_fits_noiseless_data_exactly():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 3))
    targets = np.tanh(inputs @ random.normal(size=(3, 3))) @ random.normal(size=3)
    run = train_zoom(inputs, targets, hidden=3, validation=0, workers=1)
    assert np.mean((run.predict(inputs) - targets) ** 2) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("rows", [150, 3000])  # without and with subsampling
def test_zoom_is_invariant_to_pauses_and_result_order(rows):
    table = datasets.make_moons(rows, noise=0.2, random_state=0)
    zoom = build_search(*table, method="zoom", hidden=3, cost="error", chains=3, vote=2)
    schedules = [{}, {"seconds": 0.0, "slots": 2, "order": -1}, {"slots": 3}]
    outcomes = [zoom.get_outcome(run_search(zoom, **schedule)) for schedule in schedules]
    digests = {
        (outcome.weights.tobytes(), outcome.retained_draws.tobytes(), outcome.counts.samples)
        for outcome in outcomes
    }
    assert len(digests) == 1


@pytest.mark.slow
def test_resume_with_more_chains_matches_direct_run(tmp_path):
    train_zoom(*MOONS, chains=2, run=tmp_path, workers=1)
    extended, direct = (
        mcdist.resume(tmp_path, chains=5, workers=1),
        train_zoom(*MOONS, chains=5, workers=1),
    )
    assert get_weights(extended) == get_weights(direct)
    assert extended.summary["samples"] == direct.summary["samples"]
    with pytest.raises(mcdist.InputError, match="needs 5 or more"):
        mcdist.resume(tmp_path, chains=3, workers=1)


@pytest.mark.slow
def test_resume_extends_time_limit_without_chain_limit(tmp_path):
    first = train_zoom(*IRIS, time=0.3, run=tmp_path, workers=1).summary
    assert first["status"] == "stopped" and "time" in first["reason"] and first["seconds"] > 0.25
    assert mcdist.resume(tmp_path, workers=1).summary["samples"] == first["samples"]
    second = mcdist.resume(tmp_path, time=0.3, workers=1).summary
    assert second["seconds"] > first["seconds"] + 0.2 and second["samples"] > first["samples"]


@pytest.mark.slow
def test_resume_finishes_timed_out_chains(tmp_path):
    timed_out = train_zoom(*MOONS, chains=6, time=0.002, run=tmp_path, workers=1).summary
    assert timed_out["status"] == "stopped" and timed_out["nodes"][0]["chains"] < 6
    finished = mcdist.resume(tmp_path, chains=6, workers=1)
    assert finished.summary["status"] == "converged"
    assert get_weights(finished) == get_weights(train_zoom(*MOONS, chains=6, workers=1))


@pytest.mark.slow
def test_repeated_last_stages_save_no_duplicate_draws(tmp_path):
    train_zoom(*MOONS, chains=1, save_samples=True, run=tmp_path, workers=1)
    for more in [{"chains": 2}, {"chains": 3}, {"time": 0.1}, {"time": 0.005}, {"time": 0.1}]:
        mcdist.resume(tmp_path, workers=1, **more)
    samples = zarr.open_group(tmp_path / "samples", mode="r")
    keys = np.c_[samples["stream"][:], samples["index"][:]]
    assert len(np.unique(keys[keys[:, 0] >= MAX_CHAINS, 0] // 16)) >= 3
    assert len(np.unique(keys, axis=0)) == len(keys)


@pytest.mark.slow
def test_resume_uses_stored_tuning(tmp_path, monkeypatch):
    direct = train_zoom(*MOONS, chains=2, workers=1)
    train_zoom(*MOONS, chains=1, run=tmp_path, workers=1)
    monkeypatch.setattr("mcdist.methods.zoom.DEFAULT_TUNING", ZoomTuning(damping=3.0))
    assert get_weights(train_zoom(*MOONS, chains=2, workers=1)) != get_weights(direct)
    train_zoom(*MOONS, chains=1, run=tmp_path, continues=True, workers=1)  # tuning is not compared
    assert get_weights(mcdist.resume(tmp_path, chains=2, workers=1)) == get_weights(direct)


@pytest.mark.parametrize("method", ["zoom", "paper"])
@pytest.mark.parametrize("scale", [True, False])
def test_equal_bounds_fix_weight(method, scale):
    bounds = np.tile([-5.0, 5.0], (13, 1))
    bounds[[0, 2, 12]] = [[0.25], [-1], [0]]
    options = {"method": method, "hidden": 3, "bounds": bounds, "scale": scale, "workers": 1}
    options |= {"samples": 20_000, "max_rounds": 3} if method == "paper" else {"chains": 2}
    run = mcdist.train(MOONS[0] + 1, MOONS[1], **options)
    assert run.weights()["estimate"][[0, 2, 12]].tolist() == [0.25, -1, 0]
    assert np.mean(run.predict(MOONS[0] + 1) == MOONS[1]) > 0.8


def test_validation_split_needs_minimum_row_count():
    assert train_zoom(*IRIS, chains=1, workers=1).summary["validation_cost"] is None
    assert train_zoom(*MOONS, chains=1, workers=1).summary["rows"] == {
        "train": 320,
        "validation": 80,
    }


@pytest.mark.slow
def test_ordered_split_holds_out_last_rows_and_ignores_test_labels():
    inputs, labels = MOONS
    options = {
        "ordered": True,
        "validation": 0.25,
        "test": 0.2,
        "cost": "error",
        "chains": 2,
        "workers": 1,
    }
    run = train_zoom(inputs, labels, **options)
    is_error = run.predict(inputs) != labels
    actual = [run.summary[f"{part}_cost"] for part in ("train", "validation", "test")]
    assert actual == [is_error[:240].mean(), is_error[240:320].mean(), is_error[320:].mean()]
    flipped = np.r_[labels[:320], 1 - labels[320:]]
    assert get_weights(train_zoom(inputs, flipped, **options)) == get_weights(run)


@pytest.mark.slow
def test_baselines_match_constant_and_linear_fits():
    inputs, targets = datasets.load_diabetes(return_X_y=True)
    actual = train_zoom(inputs, targets, validation=0, chains=1, workers=1).summary["baselines"]
    residual = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], targets)[1][0] / len(inputs)
    assert actual["constant"]["train"] == pytest.approx(targets.var(), 1e-5)
    assert actual["linear"]["train"] == pytest.approx(residual, 1e-4)


@pytest.mark.slow
def test_ensemble_predicts_mean_and_std_of_members():
    inputs, targets = datasets.make_friedman1(150, 5, noise=1, random_state=0)
    run = train_zoom(inputs, targets, vote=3, hidden=3, workers=1)
    model, columns = run.predictor, run.predictions(inputs, spread=True)
    member_predictions = [
        model.predict_values(scores)[:, 0]
        for scores in model.nodes[0].compute_member_outputs(
            model.network, run.encoding.read_inputs(inputs)
        )
    ]
    assert len(member_predictions) == 3
    np.testing.assert_allclose(columns["prediction"], np.mean(member_predictions, axis=0), 1e-5)
    np.testing.assert_allclose(columns["spread"], np.std(member_predictions, axis=0))
    assert run.summary["train_cost"] == pytest.approx(
        np.mean((columns["prediction"] - targets) ** 2), 1e-5
    )


@pytest.mark.slow
def test_error_rate_model_has_calibrated_probabilities():
    inputs, labels = datasets.make_classification(3000, 4, flip_y=0.3, random_state=0)
    run = train_zoom(inputs, labels, cost="error", hidden=0, chains=2, workers=1)
    probabilities = run.predict_proba(inputs)
    assert (probabilities.argmax(axis=1) == run.predict(inputs)).all()
    assert probabilities.max(axis=1).mean() == pytest.approx(
        np.mean(run.predict(inputs) == labels), abs=0.05
    )


@pytest.mark.slow
def test_last_stage_bounds_only_determined_weights():
    def compute_cost(x):
        return 1 + (x[0] - 1) ** 2 + 9 * (x[1] + 2) ** 2

    ratios = []
    for seed in range(5):  # the std of a few dozen draws is noisy
        table = mcdist.minimize(compute_cost, [(-5, 5)] * 3, seed=seed, workers=1).intervals
        assert table["note"].tolist() == ["", "", "not determined"]
        assert (table["range_low"][:2] < [1, -2]).all()
        assert (table["range_high"][:2] > [1, -2]).all()
        ratios.append(table["std"][0] / table["std"][1])
    assert 2 < np.median(ratios) < 4


@pytest.mark.slow
def test_chains_leave_majority_class_plateau():
    inputs, labels = datasets.make_classification(
        3000, 6, weights=[0.98], class_sep=2, flip_y=0, random_state=0
    )
    for cost in ("error", "f1", "balanced-error"):
        run = train_zoom(
            inputs, labels, cost=cost, activation="step", hidden=3, chains=3, workers=1
        )
        assert metrics.recall_score(labels, run.predict(inputs)) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"hidden": (4,) * 5}, {"hidden": (4,) * 5, "activation": "relu"}, {"scale": False}]
)
def test_zoom_fits_deep_networks_and_unscaled_columns(options):
    inputs = np.c_[IRIS[0] * [1, 100, 0.5, 1] + [1000, 0, 0, 0], np.ones(150)]
    run = train_zoom(inputs, IRIS[1], workers=1, **options)
    assert np.mean(run.predict(inputs) == IRIS[1]) > 0.9


def test_sharpe_cost_includes_transaction_costs():
    random = np.random.default_rng(0)
    features = random.normal(size=(1500, 3))
    returns = 0.004 * features[:, 0] + random.normal(0, 0.01, 1500)
    run = train_zoom(features, returns, cost="sharpe", transaction_cost=0.001, hidden=2, workers=1)
    positions = run.predict(features[1200:])
    net_returns = positions * returns[1200:] - 0.001 * abs(np.diff(positions, prepend=0))
    assert run.summary["validation_cost"] == pytest.approx(
        -net_returns.mean() / net_returns.std(), 1e-5
    )
    assert run.summary["validation_cost"] < -0.15 and abs(positions).max() <= 1


@pytest.mark.slow
def test_cost_matrix_is_indexed_by_label(tmp_path):
    (tmp_path / "costs.csv").write_text("well,true,ill,why\n20,ill,0,a\n0,well,1,b\n")
    inputs, numbers = datasets.make_classification(300, 4, flip_y=0.3, random_state=0)
    labels = np.array(["well", "ill"])[numbers]
    run = train_zoom(
        inputs,
        labels,
        cost="matrix",
        matrix=tmp_path / "costs.csv",
        validation=0,
        chains=2,
        hidden=0,
        workers=1,
    )
    y_pred = run.predict(inputs)
    assert run.summary["train_cost"] == pytest.approx(
        np.mean((y_pred != labels) * (1 + 19 * numbers))
    )
    assert np.mean(y_pred == "ill") > 0.7


def test_row_weights_resolve_conflicting_targets():
    inputs, targets = np.tile([[0.0], [1.0]], (20, 1)), np.repeat([0.0, 10.0], 20)
    run = train_zoom(
        inputs,
        targets,
        sample_weight=np.repeat([1, 4], 20),
        task="regress",
        hidden=0,
        validation=0,
        workers=1,
    )
    np.testing.assert_allclose(run.predict(inputs), 8, 1e-2)
