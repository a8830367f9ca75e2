import json
from dataclasses import replace

import llvmlite.binding
import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import mcdist
from mcdist.errors import InputError
from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.samplers.mcmc import budget
from mcdist.methods.samplers.mcmc.search import McmcState
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.model.ensemble import Ensemble
from mcdist.serialization import from_json, to_json
from tests.kernel.support import run_script
from tests.support import IRIS, build_search, make_checkerboard, run_search

DIGEST = """
import hashlib, mcdist, numpy as np
from sklearn.datasets import load_iris
inputs, classes = load_iris(return_X_y=True)
for targets in (classes, classes > 1, inputs[:, 0] ** 2):
    task = "regress" if targets.dtype == float else "classify"
    run = mcdist.train(inputs[:, 1:], targets, task=task, method="mcmc", sweeps=30, workers=1)
    print(hashlib.sha256(run.predictor.nodes[0].members.tobytes()).hexdigest())
single = mcdist.train(inputs[:, :2], classes, task="classify", hidden=9, sweeps=30, workers=1)
print(hashlib.sha256(single.predictor.nodes[0].members.tobytes()).hexdigest())
"""


def make_wave_data(rows, seed=0):
    """Return inputs, the conditional means, and targets with noise of standard deviation 0.3."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(rows, 3))
    means = np.sin(2 * inputs[:, 0]) + inputs[:, 1] * inputs[:, 2] / 2
    return inputs, means, means + 0.3 * random.normal(size=rows)


def train_mcmc(inputs, targets, **options):
    return mcdist.train(inputs, targets, **{"method": "mcmc", "workers": 1} | options)


def compute_outcome(search, **limits):
    return search.get_outcome(run_search(search, **limits))


def round_trip_state(state):
    arrays = []

    def store_array(array):
        arrays.append(array)
        return {"array": len(arrays) - 1}

    return from_json(
        json.loads(json.dumps(to_json(state, store_array))), lambda item: arrays[item["array"]]
    )


def sample_linear_model(inputs, targets, **options):
    return compute_outcome(
        build_search(inputs, targets, method="mcmc", hidden=0, scale=False, **options)
    )


def test_linear_model_matches_closed_form_posterior():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(400, 3)) @ [[1, 9, 0], [0, 1, 0], [0, 0, 1e-3]] + [0, 500, 0]
    targets = inputs @ [3, -2, 4000] + 70 + 2 * random.normal(size=400)
    design = np.c_[inputs, np.ones(400)]
    means, (squares,), *_ = np.linalg.lstsq(design, targets)
    stds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (400 - 4 - 2))
    outcome = sample_linear_model(inputs, targets)
    assert abs((outcome.weights[0] - means) / stds).max() < 0.15
    assert outcome.statistics["std"] == pytest.approx(stds, rel=0.07)
    assert outcome.cost == pytest.approx(squares / 400, rel=0.03)


@pytest.mark.parametrize("task", ["regress", "classify"])
@pytest.mark.slow
def test_credible_intervals_cover_true_weights(task):
    random, covered = np.random.default_rng(0), []
    for seed in range(40):
        inputs, expected = random.normal(size=(200, 7)), random.normal(size=8) / 2
        sums = inputs @ expected[:-1] + expected[-1]
        noise = random.normal(size=200) if task == "regress" else random.logistic(size=200)
        targets = sums + noise if task == "regress" else sums + noise > 0
        statistics = sample_linear_model(
            inputs, targets, task=task, seed=seed, chains=1, sweeps=600
        ).statistics
        covered += list(
            (statistics["credible_low"] < expected) & (expected < statistics["credible_high"])
        )
    assert 0.91 < np.mean(covered) < 0.985


@pytest.mark.parametrize("task", ["regress", "classify"])
def test_mcmc_weights_are_invariant_to_checkpoints_and_result_order(task):
    inputs, _, targets = make_wave_data(700)
    targets = targets if task == "regress" else np.digitize(targets, [-0.5, 0.5])
    search = build_search(inputs, targets, task=task, method="mcmc", sweeps=12, chains=2)
    start = search.create_state()
    # As on a large table: pauses fall within sweeps, and segments take different rows.
    config = replace(start.batch.config, stages=budget.StageLimits(0, 37, 5), rows=600)

    def run_to_completion(seconds, slots):
        state = McmcState(replace(start.batch, config=config))
        while tasks := search.plan_tasks(state, [], SchedulingLimits(slots, seconds, 0)):
            for result in [task.run_task(search) for task in tasks][::-1]:
                state = search.apply_result(state, result)
            state = round_trip_state(state)
        return search.get_outcome(state)

    unpaused, paused = run_to_completion(np.inf, 1), run_to_completion(0.0, 2)
    assert unpaused.weights.tobytes() == paused.weights.tobytes()
    assert unpaused.out_of_fold_outputs.tobytes() == paused.out_of_fold_outputs.tobytes()


def test_resume_with_more_chains_matches_single_run(tmp_path):
    options = {"task": "classify", "sweeps": 100}
    train_mcmc(*IRIS, chains=2, run=tmp_path / "run", **options)
    resumed, direct = (
        mcdist.resume(tmp_path / "run", chains=7, workers=1),
        train_mcmc(*IRIS, chains=7, **options),
    )
    assert resumed.predict_proba(IRIS[0]).tobytes() == direct.predict_proba(IRIS[0]).tobytes()
    assert resumed.summary["validation_cost"] == direct.summary["validation_cost"]


@pytest.mark.skipif(
    not llvmlite.binding.get_host_cpu_features().get("avx512f"), reason="has no wider vectors"
)
@pytest.mark.slow
def test_mcmc_draws_are_identical_with_narrower_vectors():
    narrow_cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert run_script(DIGEST, NPY_DISABLE_CPU_FEATURES="X86_V3", **narrow_cpu) == run_script(DIGEST)


@pytest.mark.slow
def test_ensemble_estimates_mean_and_generalization_error():
    (inputs, _, targets), (new, means, new_targets) = (
        make_wave_data(600),
        make_wave_data(3000, seed=1),
    )
    run = train_mcmc(inputs, targets)
    assert np.sqrt(np.mean((run.predict(new) - means) ** 2)) < 0.2
    error = np.mean((run.predict(new) - new_targets) ** 2)
    assert run.summary["train_cost"] < error
    assert run.summary["validation_cost"] == pytest.approx(error, rel=0.4)
    columns = run.predictions(new, interval=0.9)
    covered = (columns["low"] < new_targets) & (new_targets < columns["high"])
    assert 0.86 < covered.mean() < 0.95


@pytest.mark.parametrize("chains", [4, 8])
@pytest.mark.slow
def test_single_network_has_calibrated_cost_and_probabilities(chains):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(8000, 12))
    classes = inputs[:, :6].sum(axis=1) + random.logistic(size=8000) > 0
    run = train_mcmc(inputs[:1000], classes[:1000], hidden=32, activation="step", chains=chains)
    probabilities, expected = run.predict_proba(inputs[1000:])[:, 1].astype(float), classes[1000:]
    assert run.summary["validation_cost"] == pytest.approx(
        log_loss(expected, probabilities), rel=0.1
    )
    slope = LogisticRegression(C=1e6).fit(logit(probabilities)[:, None], expected).coef_.item()
    assert 0.8 < slope < 1.2


@pytest.mark.slow
def test_mcmc_mean_is_unbiased_under_skewed_noise():
    inputs, means, _ = make_wave_data(1000)
    means = np.exp(means / 2)
    targets = means * np.random.default_rng(1).lognormal(-0.5, 1, 1000)
    predicted = train_mcmc(inputs, targets).predict(inputs)
    assert predicted.mean() == pytest.approx(targets.mean(), rel=0.01)
    assert np.mean((predicted - means) ** 2) < 0.6 * means.var()


@pytest.mark.slow
def test_long_chains_do_not_overfit_large_noisy_targets():
    def make_skewed_data(rows, seed):
        random = np.random.default_rng(seed)
        inputs = random.normal(size=(rows, 6))
        inputs[:, 0] = np.exp(inputs[:, 0])
        return inputs, inputs[:, 0] * random.lognormal(-0.125, 0.5, rows)

    (inputs, targets), (new, _) = make_skewed_data(400, 0), make_skewed_data(4000, 1)
    run = train_mcmc(inputs, targets, sweeps=5000)
    largest = np.argsort(inputs[:, 0])[-10:]
    residuals, noise = (values - targets for values in (run.predict(inputs), inputs[:, 0]))
    assert np.mean(residuals[largest] ** 2) > 0.5 * np.mean(noise[largest] ** 2)
    in_range = new[new[:, 0] < inputs[:, 0].max()]
    assert np.mean((run.predict(in_range) - in_range[:, 0]) ** 2) < 0.1 * in_range[:, 0].var()


@pytest.mark.parametrize("options", [{"cost": "mae"}, {"cost": "pinball", "quantile": 0.8}])
@pytest.mark.slow
def test_quantile_is_robust_to_target_outliers(options):
    inputs, means, targets = make_wave_data(600)
    targets[::40] = 1e9 * (-1) ** np.arange(15)
    quantiles = means + 0.3 * (0.84 if "quantile" in options else 0)
    assert np.median(abs(train_mcmc(inputs, targets, **options).predict(inputs) - quantiles)) < 0.13


def test_mcmc_is_invariant_to_scale_of_row_weights():
    inputs, means, targets = make_wave_data(400)
    targets[::2] += 5
    weights = np.tile([2.0**-20, 1], 200)
    light, heavy = (
        train_mcmc(inputs, targets, sample_weight=weights * size, sweeps=300).predict(inputs)
        for size in (1, 2.0**60)
    )
    assert light.tolist() == heavy.tolist() and abs(np.mean(light - means)) < 0.1


def test_mcmc_weights_respect_active_bounds():
    inputs, _, targets = make_wave_data(200)
    members = (
        train_mcmc(inputs, targets, bounds=(-0.25, 0.5), sweeps=200).predictor.nodes[0].members
    )
    assert -0.25 <= members.min() < -0.24 and 0.49 < members.max() <= 0.5


@pytest.mark.slow
def test_class_oversampling_preserves_odds():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(30_000, 2))
    probabilities = expit(2 * inputs[:, 0] - 6)
    classes, means = random.random(30_000) < probabilities, []
    for seed in range(4):  # one run's mean varies by a tenth
        search = build_search(inputs, classes, hidden=2, vote=32, sweeps=200, seed=seed)
        state = search.create_state()
        state = McmcState(replace(state.batch, config=replace(state.batch.config, rows=1000)))
        for task in search.plan_tasks(state, [], SchedulingLimits(4, np.inf, 0)):
            state = search.apply_result(state, task.run_task(search))
        ensemble = Ensemble(search.get_outcome(state).weights, pooling="probabilities")
        means.append(
            expit(
                ensemble.compute_outputs(search.problem.network, search.problem.train.inputs)
            ).mean()
        )
    assert np.mean(means) == pytest.approx(probabilities.mean(), rel=0.15)


def test_holdout_fold_never_takes_entire_class():
    inputs, _, targets = make_wave_data(100)
    labels = np.where(np.arange(100) == 0, 2, targets > 0)
    search = build_search(inputs, labels, task="classify", method="mcmc", sweeps=20)
    is_held_out = np.isfinite(compute_outcome(search).out_of_fold_outputs).all(axis=1)
    assert search.problem.train.targets[~is_held_out].tolist() == [[2]]


@pytest.mark.slow
def test_time_limit_enlarges_then_extends_chains():
    inputs, _, targets = make_wave_data(200)
    search = build_search(inputs, targets, method="mcmc", time=1)

    def run_batch(state, seconds_left):
        """Run the next batch, as if work took its nominal time."""
        state = search.start_next_batch(
            replace(state, seconds=state.work), SchedulingLimits(2, 1, 0, 0.5, False, seconds_left)
        )
        while not state.batch.is_finished:
            for task in search.plan_tasks(state, [], SchedulingLimits(2, np.inf, 0)):
                state = search.apply_result(state, task.run_task(search))
        return state

    pilot = run_batch(search.create_state(), 0.2)
    main = run_batch(pilot, 0.2)
    extended = run_batch(main, 0.05)
    first, second, third = (search.get_outcome(state) for state in (pilot, main, extended))
    assert second.network.sizes[1] > first.network.sizes[1] and third.network == second.network
    assert first.details["sweeps"] < second.details["sweeps"] < third.details["sweeps"]
    assert len(third.weights) == len(second.weights)

    started = search.start_next_batch(pilot, SchedulingLimits(2, 1, 0, 0.5, False, 1.0))
    late_tasks = search.plan_tasks(started, [], SchedulingLimits(19, 1, 0, 0.5, False, 1.0))
    assert len(late_tasks) == 19
    assert all(task.chain is None for task in late_tasks)
    started = search.apply_result(started, replace(late_tasks[0], seconds=0).run_task(search))
    limits = SchedulingLimits(19, 1, 0, 0.5, False, 0.01)
    forks = search.plan_tasks(replace(started, work=0.0), [], limits)[3:-1]
    assert [task.chain.index for task in forks] == [0] * 15  # too late for a warm-up


def test_surplus_time_adds_chains_and_regression_units():
    def plan_batch(targets, rows, seconds):
        search = build_search(
            make_wave_data(rows)[0], targets(make_wave_data(rows)[2]), method="mcmc", time=1
        )
        search = getattr(search, "root", search)  # the global chains of a large table
        limits = SchedulingLimits(1, 1, 0, 0.9, False, seconds)
        pilot = replace(
            search.start_next_batch(search.create_state(), limits), work=1.0, seconds=1.0
        )
        return search.start_next_batch(pilot, limits).batch

    regression, classes = plan_batch(lambda y: y, 300, 8), plan_batch(lambda y: y > 0, 300, 8)
    assert min(regression.chain_count, classes.chain_count) > McmcTuning().chains
    assert regression.config.units > 1.5 * classes.config.units
    assert min(regression.config.sweeps, classes.config.sweeps) >= McmcTuning().sufficient_sweeps
    assert (
        plan_batch(lambda y: y, 50_000, 30).chain_count == McmcTuning().chains
    )  # too few sweeps for a surplus


@pytest.mark.parametrize("options", [{}, {"hidden": 3}, {"hidden": 0}])
@pytest.mark.slow
def test_timed_run_resumes_with_more_time_or_chains(tmp_path, options):
    inputs, _, targets = make_wave_data(100)
    first = train_mcmc(inputs, targets, time=0.2, run=tmp_path / "run", **options).summary
    second = mcdist.resume(tmp_path / "run", time=1, workers=1).summary
    chains = second["nodes"][0]["chains_begun"] + 1
    third = mcdist.resume(tmp_path / "run", chains=chains, workers=1).summary
    assert first["samples"] < second["samples"] < third["samples"]
    assert third["status"] == "converged" and third["nodes"][0]["chains"] == chains


def test_stage_is_short_on_largest_tables():
    for rows, features, outputs in ((10**6, 20, 1000), (10**4, 10**4, 1), (10**7, 5, 1)):
        size = budget.ProblemSize(rows, features, outputs, 1e-10 * outputs, 1e-10)
        config = budget.create_chain_config(size, McmcTuning(), 1e6, 32, None, 64, 16)
        assert config.stages.sweeps * size.estimate_sweep_seconds(config.units, config.rows) < 0.5
        assert config.stages.unit_moves * config.rows * size.unit_row_seconds < 0.5


@pytest.mark.parametrize("options", [{"hidden": (3, 3)}, {"cost": "max-error"}])
def test_unsupported_options_are_rejected_and_default_to_zoom(options):
    inputs, _, targets = make_wave_data(60)
    with pytest.raises(InputError, match="use --method zoom"):
        train_mcmc(inputs, targets, **options)
    assert type(build_search(inputs, targets, **options)).__name__ == "ZoomSearch"


@pytest.mark.slow
def test_pilot_is_kept_only_if_its_chains_agree(tmp_path):
    inputs, noise = np.random.default_rng(0).normal(size=(2, 300, 2))
    table = inputs, inputs[:, 0] + noise[:, 0]
    pilot, full = train_mcmc(*table, run=tmp_path), train_mcmc(*table, chains=5)
    assert pilot.summary["nodes"][0]["chains_agree"]
    assert pilot.summary["samples"] < 0.4 * full.summary["samples"]
    resumed = mcdist.resume(tmp_path, chains=5, workers=1)
    np.testing.assert_array_equal(resumed.predict(inputs), full.predict(inputs))


@pytest.mark.slow
def test_pilot_whose_chains_differ_is_continued_with_more_units(tmp_path):
    inputs, targets = make_checkerboard(900)
    search = build_search(inputs, targets, method="mcmc")
    state = search.create_state()
    for task in search.plan_tasks(state, [], SchedulingLimits(4, np.inf, 0)):
        state = search.apply_result(state, task.run_task(search))
    pilot, batch = state.batch, round_trip_state(search.finish_pilot(state)).batch
    assert batch.config.units > pilot.config.units
    rows = search.problem.train.inputs
    for old, new in zip(pilot.chains, batch.chains, strict=True):
        narrow, wide = (search.create_runner(item, old.index).network for item in (pilot, batch))
        weights = search.data.scaling.to_problem_units(wide, new.integrator[0])
        np.testing.assert_allclose(
            Ensemble(weights[None]).compute_outputs(wide, rows),
            Ensemble(old.holdout_network[None]).compute_outputs(narrow, rows),
            atol=0.02,
        )

    default, full = train_mcmc(inputs, targets, run=tmp_path), train_mcmc(inputs, targets, chains=5)
    assert default.summary["sizes"] == full.summary["sizes"]
    assert default.summary["samples"] < 0.9 * full.summary["samples"]
    resumed = mcdist.resume(tmp_path, chains=5, workers=1)
    np.testing.assert_array_equal(resumed.predict(inputs), full.predict(inputs))


@pytest.mark.slow
def test_subsampled_chain_discards_the_energy_of_new_batches():
    inputs, means, _ = make_wave_data(20_000)
    search = build_search(inputs, means, method="mcmc", vote=8, chains=1)

    def compute_error(**changes):
        tuning = replace(search.tuning, seconds=0.015, **changes)
        outcome = compute_outcome(replace(search, tuning=tuning))
        train = search.problem.train
        assert outcome.details["rows_at_once"] < len(train) / 2
        outputs = Ensemble(outcome.weights).compute_outputs(outcome.network, train.inputs)
        return np.mean((outputs - search.problem.loss_spec.standardize_targets(train.targets)) ** 2)

    long_trajectory_error = compute_error(large_trajectory_length=100, large_momentum_scale=1.0)
    assert compute_error() < 0.85 * long_trajectory_error


@pytest.mark.slow
def test_weighted_subsamples_lower_the_loss_of_many_separable_classes():
    inputs, labels = make_classification(
        11_000, 8, n_informative=8, n_redundant=0, n_classes=12, n_clusters_per_class=1,
        class_sep=2.5, flip_y=0, random_state=0,
    )  # fmt: skip
    search = build_search(inputs, labels, method="mcmc", vote=8, chains=1)

    def compute_loss(**changes):
        tuning = replace(search.tuning, seconds=0.005, **changes)
        outcome, train = compute_outcome(replace(search, tuning=tuning)), search.problem.train
        assert outcome.details["rows_at_once"] < len(train) / 4
        scores = Ensemble(outcome.weights).compute_outputs(outcome.network, train.inputs)
        return log_loss(train.targets[:, 0], softmax(scores.astype(float), axis=1))

    assert compute_loss() < 0.9 * compute_loss(max_weighted_rows=0)
