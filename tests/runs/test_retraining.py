import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.kernel.sampler.batch import WEIGHTS
from mcdist.kernel.sampler.mcmc_state import NOISE_RATE
from tests.support import build_search, run_search

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond the training range")


def make_table(row_count, seed=0, noise=0.5):
    random = np.random.default_rng(seed)
    inputs = random.uniform(-2, 2, (row_count, 4))
    means = np.sin(2 * inputs[:, 0]) + inputs[:, 1] * inputs[:, 2] / 2
    return inputs, means + noise * random.normal(size=row_count)


TABLE = make_table(400)


@pytest.fixture(scope="module")
def start():
    return mcdist.train(*TABLE, workers=1)


@pytest.mark.slow
def test_retraining_on_seen_rows_matches_fresh_fit_with_half_the_work(start):
    run, (inputs, targets) = mcdist.train(*TABLE, start=start, workers=1), make_table(4000, 1)
    assert run.summary["method"] == "mcmc" and run.encoding == start.encoding
    assert (run.summary["sizes"], run.summary["vote"]) == (start.summary["sizes"], 32)
    assert run.summary["samples"] < start.summary["samples"] / 2
    loss, fresh_loss = (np.mean((model.predict(inputs) - targets) ** 2) for model in (run, start))
    assert loss < 1.03 * fresh_loss and run.summary["train_cost"] < 0.85 * loss
    assert run.summary["validation_cost"] == pytest.approx(loss, rel=0.15)
    columns = run.predictions(inputs, interval=0.9)
    assert 0.87 < np.mean((columns["low"] < targets) & (targets < columns["high"])) < 0.94


def test_chain_begins_at_member_with_its_noise(start):
    inputs, targets = make_table(3000, 2)
    keep = inputs[:, 0] > -0.5  # so that the sampler centers the features differently
    search = build_search(inputs[keep], targets[keep], start=start)
    runner = search.create_runner(search.create_state().batch, 1)
    chain, node = search.create_chain(runner), start.predictor.nodes[0]
    weights = runner.data.scaling.to_problem_units(runner.network, chain.integrator[WEIGHTS])
    np.testing.assert_allclose(weights, node.members[1], atol=1e-5)
    model, encoded = start.predictor, start.encoding.read_inputs(inputs[keep])
    predictions = model.predict_values(node.compute_member_outputs(model.network, encoded)[1])
    variance = np.mean((predictions[:, 0] - targets[keep]) ** 2) / targets[keep].var()
    assert 0.5 / chain.noise[NOISE_RATE, 0] == pytest.approx(variance, rel=0.25)


@pytest.mark.slow
def test_retraining_is_invariant_to_tasks_and_resumes(start, tmp_path):
    table, options = make_table(300, 3), {"start": start, "sweeps": 20}
    mcdist.train(*table, run=tmp_path, chains=2, workers=1, **options)
    mcdist.train(*table, run=tmp_path, continues=True, chains=2, workers=1, **options)
    resumed = mcdist.resume(tmp_path, chains=5, workers=1)
    search = build_search(*table, chains=5, **options)
    state = run_search(search, seconds=0.0, slots=3, order=-1)
    assert (
        search.get_outcome(state).weights.tobytes() == resumed.predictor.nodes[0].members.tobytes()
    )


def test_estimator_start_keeps_log_link():
    inputs, targets = TABLE[0], np.exp(TABLE[1] / 2)
    first = mcdist.MonteCarloRegressor(link="log", sweeps=30).fit(inputs, targets)
    second = mcdist.MonteCarloRegressor(start=first, sweeps=10).fit(inputs, targets)
    assert (second.run_.summary["method"], second.run_.summary["link"]) == ("mcmc", "log")
    with pytest.raises(mcdist.InputError, match="--link identity differs"):
        mcdist.train(inputs, targets, start=first.run_, link="identity")
    with pytest.raises(mcdist.InputError, match="needs targets of zero or more"):
        mcdist.train(inputs, targets - 1, start=first.run_)


def test_new_category_warns_and_new_class_is_rejected():
    table = pd.DataFrame({"x": TABLE[0][:90, 0], "shop": list("pqr") * 30, "y": list("ab") * 45})
    options = {"target": "y", "sweeps": 30, "workers": 1}
    first = mcdist.train(table, **options)
    with pytest.warns(mcdist.DataWarning, match="'shop' has values that training did not see.*'s'"):
        run = mcdist.train(table.replace("r", "s"), start=first, **options)
    assert run.summary["method"] == "mcmc"
    with pytest.raises(mcdist.InputError, match="'c' in column 'y' is none of the run's classes"):
        mcdist.train(table.assign(y=list("abc") * 30), start=first, **options)


@pytest.mark.parametrize("options", [{"polish": True}, {"validation": 0.2}, {"bounds": 100}])
def test_ensemble_start_with_zoom_option_uses_zoom(start, options):
    assert type(build_search(*TABLE, start=start, **options)).__name__ == "ZoomSearch"


def test_single_network_start_uses_zoom():
    single = mcdist.train(*TABLE, hidden=2, sweeps=10, workers=1)
    assert type(build_search(*TABLE, start=single)).__name__ == "ZoomSearch"
    with pytest.raises(mcdist.InputError, match="only a default ensemble"):
        build_search(*TABLE, start=single, method="mcmc")
