"""The anneal search, its input checks, and the quantization of its result."""

import random
import signal

import numpy as np
import pytest
from sklearn import datasets

import mcdist
from mcdist.errors import InputError
from mcdist.estimators import MonteCarloClassifier
from mcdist.model.quantization import fixed_point
from mcdist.model.quantization.quantizer import INT32
from mcdist.model.quantization.ranges import fit_quantizers
from tests.cli.support import get_sample_count, load_final_result, start_driver
from tests.runtime.support import wait_until
from tests.support import IRIS, build_search, invoke_mcdist, run_mcdist, run_search, write_table

CANCER = datasets.load_breast_cancer(return_X_y=True)
DIABETES = datasets.load_diabetes(return_X_y=True)


def train_anneal(inputs, targets, **options):
    return mcdist.train(inputs, targets, **{"workers": 1, "sweeps": 200} | options)


@pytest.mark.parametrize("activation", ["sign", "step", "relu"])
@pytest.mark.slow
def test_ternary_network_learns_nonlinear_boundary(activation):
    inputs = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    labels = abs(inputs).sum(axis=1) < 1
    run = train_anneal(
        inputs[:1000], labels[:1000], bits=2, hidden=8, activation=activation, sweeps=1000
    )
    assert np.mean(run.predict(inputs[1000:]) == labels[1000:]) > 0.88
    table = run.weights()
    weights = table["estimate"][[not name.startswith("bias") for name in table["name"]]]
    assert set(weights) <= {-1, 0, 1}
    assert (table["estimate"] % 1 == 0).all()


@pytest.mark.parametrize("options", [{"hidden": 0}, {"vote": 2}, {"activation": "step"}])
def test_integer_regression_approaches_least_squares(options):
    inputs, targets = DIABETES
    run = train_anneal(inputs, targets, bits=4, **options)
    with_ones = np.column_stack([inputs, np.ones(len(inputs))])
    min_error = np.linalg.lstsq(with_ones, targets)[1][0]
    assert np.sum((run.predict(inputs) - targets) ** 2) < 1.06 * min_error


def test_decision_rule_changes_labels_but_not_probabilities():
    inputs, labels = datasets.make_classification(2000, 5, flip_y=0.3, random_state=0)
    plain = train_anneal(inputs, labels, bits=4, hidden=0, positive=1)
    weighted = train_anneal(
        inputs, labels, bits=4, hidden=0, positive=1, cost="matrix", matrix=[[0, 1], [4, 0]]
    )
    probabilities = weighted.predict_proba(inputs)[:, 1]
    assert probabilities.mean() == pytest.approx(labels.mean(), abs=0.03)
    assert abs(probabilities - plain.predict_proba(inputs)[:, 1]).mean() < 0.03
    is_clear = abs(probabilities - 0.2) > 0.003
    assert np.array_equal(weighted.predict(inputs)[is_clear], probabilities[is_clear] > 0.2)


def test_multiclass_matrix_selects_lowest_expected_cost():
    inputs, labels = IRIS[0][:, :2], IRIS[1]
    matrix = np.array([[0, 1, 1], [5, 0, 5], [1, 0.5, 0]])
    run = train_anneal(inputs, labels, bits=4, cost="matrix", matrix=matrix)
    expected = run.predict_proba(inputs) @ matrix
    assert (expected[np.arange(150), run.predict(inputs)] - expected.min(axis=1)).max() < 0.01


@pytest.mark.slow
def test_max_bytes_selects_best_fitting_candidate():
    summary = train_anneal(*CANCER, max_bytes=128).summary
    candidates = summary["candidates"]
    (chosen,) = (candidate for candidate in candidates if candidate["chosen"])
    assert len(candidates) > 2
    assert all(candidate["model_bytes"] <= 128 for candidate in candidates)
    assert chosen["cost"] == min(candidate["cost"] for candidate in candidates)
    assert all(chosen[key] == summary[key] for key in ("sizes", "bits", "model_bytes"))


@pytest.mark.slow
def test_anneal_supports_cross_validation_and_permutations():
    summary = train_anneal(
        *IRIS, bits=3, hidden=4, cost="error", cv=3, shuffles=2, sweeps=60
    ).summary
    assert summary["cv_cost"] < 0.1 < 0.5 < min(summary["shuffle_costs"])


def test_estimator_accepts_quantization_options():
    model = MonteCarloClassifier(4, bits=3, input_bits=4, sweeps=100).fit(*IRIS)
    assert model.score(*IRIS) > 0.9
    assert model.run_.subsets["train"].inputs.max() == 15


@pytest.mark.slow
def test_timed_run_resumes_with_more_chains(tmp_path):
    train_anneal(*IRIS, bits=4, sweeps=None, time="0.02s", run=tmp_path / "run")
    assert mcdist.resume(tmp_path / "run", chains=2, workers=1).summary["nodes"][0]["chains"] == 2


@pytest.mark.parametrize("options", [{"max_bytes": 100}, {"bits": 2, "activation": "sign"}])
@pytest.mark.slow
def test_anneal_weights_are_invariant_to_pauses_and_result_order(options):
    search = build_search(*CANCER, sweeps=50, vote=2, cost="error", **options)
    unpaused, paused = (
        search.get_outcome(run_search(search, **schedule))
        for schedule in ({"seconds": 100}, {"seconds": 0, "slots": 3, "order": -1})
    )
    assert unpaused.weights.tobytes() == paused.weights.tobytes()
    assert unpaused.counts == paused.counts


@pytest.mark.slow
@pytest.mark.service
def test_anneal_result_is_invariant_to_workers_and_kills(tmp_path):
    data = write_table(tmp_path / "table.csv", *IRIS)
    command = ["train", data, "--target", "y", "--max-bytes", "60", "--chains", "12"]
    command += ["--sweeps", "1500"]
    run_mcdist(*command, "--run", tmp_path / "uninterrupted", "--workers", 2)
    run, kills = tmp_path / "killed", 0
    for arguments in ([*command, "--run", run], ["resume", run]):
        before = get_sample_count(run)
        with start_driver(*arguments, "--workers", 1) as process:
            wait_until(lambda before=before: get_sample_count(run) > before)
            process.send_signal(signal.SIGKILL)
            process.wait()
        kills += mcdist.status(run)["status"] == "interrupted"
    invoke_mcdist("resume", run, "--workers", 1)
    assert kills
    assert load_final_result(run) == load_final_result(tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 1}, "--bits must be an integer from 2 to 8"),
        ({"bits": 4, "input_bits": 9}, "--input-bits must be"),
        ({"input_bits": 4}, "give --bits or --max-bytes"),
        ({"bits": 4, "activation": "tanh"}, "tanh does not give"),
        ({"bits": 4, "hidden": "4,4"}, "one hidden layer"),
        ({"bits": 4, "cost": "max-error"}, "max-error is not"),
        ({"bits": 4, "method": "zoom"}, "--bits goes with --method anneal"),
        ({"bits": 4, "polish": True}, "--polish goes with"),
        ({"max_bytes": 3}, r"no model fits --max-bytes 3: .* takes \d+ bytes"),
        ({"max_bytes": 50, "hidden": 30}, "no model fits"),
    ],
)
def test_unsupported_options_are_rejected_with_reason(options, message):
    with pytest.raises(InputError, match=message):
        mcdist.train(*DIABETES, **options)


def test_target_beyond_int32_resolution_is_rejected():
    with pytest.raises(InputError, match="subtract its mean"):
        train_anneal(DIABETES[0], DIABETES[1] + 1e12, bits=4)


def test_integer_model_is_rejected_as_start():
    with pytest.raises(InputError, match="--start cannot"):
        mcdist.train(*IRIS, start=train_anneal(*IRIS, bits=2, sweeps=2))


@pytest.mark.parametrize("bits", [1, 3, 8])
def test_quantizer_maps_any_column_monotonically_onto_levels(bits):
    scalar_rng, array_rng = random.Random(bits), np.random.default_rng(bits)
    for _ in range(200):
        scale = 10.0 ** scalar_rng.randint(-30, 30)
        values = (
            np.sort(array_rng.uniform(size=300) + scalar_rng.choice([0, -0.5, 1e4, -1e5])) * scale
        )
        quantizer = fit_quantizers(values, values[:0], bits, is_regression=False)
        levels = quantizer.compute_levels(np.array([-np.inf, *values, np.inf]))
        assert (
            INT32.min < quantizer.low < INT32.max
            and 8 <= quantizer.multiplier <= 15
            and quantizer.exponent <= 26
        )
        assert (np.diff(levels) >= 0).all() and levels[0] == 0 and levels[-1] == 2**bits - 1
        assert np.ptp(levels[1:-1]) >= 0.75 * (2**bits - 1)


def test_fixed_point_functions_approximate_real_ones():
    scores = np.arange(-3000, 3000)
    odds = scores * fixed_point.SCORE_UNIT
    actual = fixed_point.approximate_log_sigmoid(scores) * fixed_point.SCORE_UNIT
    assert abs(actual + np.logaddexp(0, -odds)).max() < 0.05
    margins = np.arange(600)
    assert fixed_point.approximate_odds(margins) == pytest.approx(
        2.0 ** (20 - margins / 64), rel=0.004
    )
