import copy
from dataclasses import fields, replace

import numpy as np
import pytest

from mcdist.kernel.sampler.batch import WEIGHTS
from mcdist.kernel.sampler.mcmc import run_sweeps
from mcdist.kernel.sampler.mcmc_state import McmcSweepState
from mcdist.methods.samplers.data import view_matrices
from tests.kernel.sampler.reference import ReferenceSampler
from tests.support import build_search

ROW_COUNT, SWEEP_COUNT = 150, 7


@pytest.mark.parametrize("has_prior_means", [False, True])
@pytest.mark.parametrize(
    ("class_count", "feature_count", "options"),
    [
        (0, 3, {"hidden": 4}),
        (0, 3, {"hidden": 0}),
        (0, 3, {"hidden": 2, "bounds": (-0.5, 0.5)}),
        (2, 16, {"hidden": 3}),  # enough features that only some move in each sweep
        (3, 3, {"hidden": 3}),
        (5, 16, {"hidden": 3}),  # on the surrogate
        *((class_count, 17, {"hidden": 3}) for class_count in (0, 2, 5)),  # with sparse inputs
    ],
    ids=str,
)
def test_run_sweeps_matches_numpy_reference(class_count, feature_count, options, has_prior_means):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(ROW_COUNT, feature_count)) + random.normal(size=(ROW_COUNT, 1))
    targets = np.sin(inputs[:, :2]) + 0.3 * random.normal(size=(ROW_COUNT, 2))
    if class_count:
        targets = np.digitize(targets[:, 0], sorted([-0.4, 0.4, 0.8, 0.0][: class_count - 1]))
    task = "classify" if class_count else "regress"
    search = build_search(inputs, targets, task=task, method="mcmc", activation="tanh", **options)
    sparse_features = [2, 3, 11, 16] if feature_count == 17 else []
    for feature in sparse_features:
        search.problem.train.inputs[:, feature] = random.permutation(ROW_COUNT) <= feature
    search = replace(
        search,
        tuning=replace(
            search.tuning, max_sparse_fraction=0.125 * search.problem.loss_spec.output_count
        ),
    )
    runner = search.create_runner(search.create_state().batch, 0)
    runner = replace(runner, input_kinds=np.arange(feature_count) % 2)
    data, chain = runner.data, runner.create_chain()
    offsets = np.zeros(runner.network.sizes[-1])
    batch = data.create_batch(runner.network, data.scaling, np.arange(ROW_COUNT), offsets)
    config = runner.create_sweep_config(runner.config.segments // 4, inverse_temperature=0.5)
    config = replace(config, trajectory_length=3, momentum_scale=0.9)
    if has_prior_means:
        config = replace(config, prior_means=0.3 * random.normal(size=runner.network.weight_count))
    assert bool(config.max_surrogate_weight) == (class_count == 5)
    if (
        config.max_surrogate_weight
    ):  # large weights cause rejections, and one unit exceeds the limit
        output = view_matrices(runner.network, chain.integrator[WEIGHTS])[1]
        output[:, 1:] = np.outer(np.linspace(-1, 1, class_count), [7, -10, 14])
    generator = np.array([1, 2, 0])
    state = McmcSweepState(generator, chain.integrator, chain.hyperparameters, chain.noise, 0)
    original = copy.deepcopy(state)

    actual = run_sweeps(state, config, batch, [SWEEP_COUNT * runner.network.weight_count])

    inputs = (data.examples.inputs - data.scaling.input_center) / data.scaling.input_scale
    targets = data.examples.targets[:, 0].astype(int)
    if not class_count:
        targets = data.likelihood.loss_spec.standardize_targets(data.examples.targets)
    assert np.flatnonzero(data.is_sparse).tolist() == sparse_features
    reference = ReferenceSampler(
        state, config, inputs, targets, runner.config.units, data.is_sparse
    )
    expected = reference.run_sweeps(SWEEP_COUNT)
    assert bool(reference.surrogate_rejection_count) == (class_count == 5)
    assert (actual.generator == expected.generator).all()
    assert actual.proposal_count == expected.proposal_count
    for name in (field.name for field in fields(state)):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), 1e-3, 1e-3), name
        assert np.array_equal(getattr(state, name), getattr(original, name)), name
