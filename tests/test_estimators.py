import copy
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn.base import clone
from sklearn.datasets import load_iris, load_linnerud
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mcdist
from mcdist import MonteCarloClassifier, MonteCarloRegressor
from mcdist.model.ensemble import Ensemble
from mcdist.runtime import store
from tests.export.support import load_dataset, run_cli

X, CODES = load_iris(return_X_y=True)
# NumPy and the table reader sort the first differently, and the reader would corrupt the second.
LABELS = [["a10", "B", "a2"], ["NA", "a", "A"], ["10", "9", "1.0"], [7, -1, 3]]
EXPECTED_FAILURES = {
    # Scaling is unweighted and sums round differently, so the search takes another path. The
    # check's 15 rows of 30 columns are then fitted by another of many perfect networks.
    "check_sample_weight_equivalence_on_dense_data": "a random search, in other units",
}


def make_classifier(**parameters):
    return MonteCarloClassifier(**{"hidden_layer_sizes": 3, "chains": 1} | parameters)


def get_weights(run):
    return run.weights()["estimate"].tolist()


@pytest.mark.slow
@parametrize_with_checks(
    [MonteCarloClassifier(), MonteCarloRegressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("labels", LABELS)
def test_labels_are_preserved_in_predictions_and_cost_matrix(labels):
    y = np.array(labels)[CODES]
    model = make_classifier(chains=3).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert model.score(X, y) > 0.9
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(
        model.run_.summary["train_cost"], 1e-3
    )
    costs = pd.DataFrame(1 - np.eye(3), model.classes_, model.classes_)
    costs[labels[1]] += 9  # never worth predicting
    for matrix in (costs.to_numpy(), costs.iloc[::-1]):
        model = make_classifier(cost="matrix", matrix=matrix).fit(X, y)
        assert set(model.predict(X)) == {labels[0], labels[2]}


@pytest.mark.parametrize("labels", LABELS)
def test_cascade_parameter_uses_labels(labels):
    y = np.array(labels)[CODES]
    model = MonteCarloClassifier(method="delta", cascade=((labels[2], labels[1]), labels[0]))
    root = model.fit(X, y).run_.summary["nodes"][0]
    assert root["error"] == 0  # only setosa is linearly separable from the rest
    assert (model.predict(X[:50]) == labels[0]).all()


@pytest.mark.parametrize("labels", [("no", "yes"), ("a", "A")])
@pytest.mark.parametrize("index", [0, 1])
def test_positive_parameter_uses_labels(labels, index):
    rows, y = X[30:, :1], np.array(labels)[1 * (CODES[30:] == 1)]
    model = make_classifier(cost="f1", positive=labels[index]).fit(rows, y)
    score = f1_score(y, model.predict(rows), pos_label=labels[index])
    assert model.run_.summary["train_cost"] == pytest.approx(1 - score)
    probabilities = model.predict_proba(rows)[:, list(model.classes_).index(labels[index])]
    is_above = probabilities > model.run_.summary["threshold"]
    assert (is_above == (model.predict(rows) == labels[index])).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("labels", "wrap"), [(LABELS[0], lambda item: item), (LABELS[1], FrozenEstimator)]
)
def test_start_survives_clone_and_uses_labels(labels, wrap):
    y = np.array(labels)[CODES]
    mlp = MLPClassifier((3,), "tanh", solver="lbfgs", max_iter=30, random_state=0).fit(X, y)
    model = clone(MonteCarloClassifier(start=wrap(mlp), chains=1)).fit(X, y)
    start = replace(model.run_.predictor, nodes=(Ensemble(model.run_.setup.start[None]),))
    before = log_loss(y, mlp.predict_proba(X))
    assert start.compute_cost(model.run_.subsets["train"]) == pytest.approx(before, 1e-3)
    refitted = clone(MonteCarloClassifier(start=model, chains=1)).fit(X, y)
    assert refitted.run_.summary["train_cost"] <= model.run_.summary["train_cost"] <= before


@pytest.mark.slow
def test_sample_weights_set_class_probabilities():
    rows, y = np.zeros((6, 1)), ["a", "b", "c"] * 2
    model = make_classifier(validation=0).fit(rows, y, sample_weight=[3, 0, 1] * 2)
    np.testing.assert_allclose(model.predict_proba(rows[:1]), [[0.75, 0, 0.25]], atol=0.01)


def test_return_std_is_member_deviation_for_multiple_targets():
    rows, y = load_linnerud(return_X_y=True)
    model = MonteCarloRegressor(3, chains=2, vote=2).fit(rows, y)
    mean, std = model.predict(rows, return_std=True)
    first = model.run_.predictor.nodes[0].members[0]
    hidden, last = model.run_.predictor.network.split_layers(first)
    activations = np.tanh(StandardScaler().fit_transform(rows) @ hidden[:, :-1].T + hidden[:, -1])
    expected = (activations @ last[:, :-1].T + last[:, -1]) * y.std(axis=0) + y.mean(axis=0)
    np.testing.assert_allclose(std, abs(expected - mean), atol=1e-3)
    np.testing.assert_array_equal(mean, model.predict(rows))
    with pytest.raises(ValueError, match="needs a vote"):
        model.set_params(vote=1).fit(rows, y).predict(rows, return_std=True)


@pytest.mark.parametrize("categorical", ["year", [6], [False] * 6 + [True]])
def test_categorical_accepts_names_indices_and_masks(categorical):
    frame = load_dataset("penguins")
    model = MonteCarloClassifier(method="delta", cascade="chain", categorical=categorical)
    model.fit(frame.iloc[:, :-1], frame["species"])
    assert "year=2008" in model.run_.encoding.feature_names


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_jobs": 0}, "n_jobs"),
        ({"categorical": [4]}, "no column 4"),
        ({"positive": "rose"}, "none of the classes"),
        ({"cost": "matrix", "matrix": np.ones((2, 2))}, "a row and a column"),
    ],
)
def test_invalid_parameter_is_named_in_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**parameters).fit(X, CODES)


def test_unknown_parameter_is_not_dropped():
    @dataclass(eq=False, repr=False)
    class ExtendedClassifier(MonteCarloClassifier):
        chain_count: int = 2

    with pytest.raises(TypeError, match="chain_count"):
        ExtendedClassifier().fit(X, CODES)


def test_reaching_max_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="epochs"):
        MonteCarloClassifier(method="perceptron", max_rounds=3).fit(X, CODES == 1)


@pytest.mark.slow
def test_grid_search_uses_one_run_directory_per_fit(tmp_path):
    pipeline = make_pipeline(StandardScaler(), make_classifier(run=tmp_path / "fit"))
    grid = {"montecarloclassifier__random_state": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, CODES)
    assert search.best_score_ > 0.85
    assert {item.name for item in tmp_path.iterdir()} == {"fit", "fit-2", "fit-3", "fit-4", "fit-5"}
    best = search.best_estimator_[-1].run_
    assert best.location == str(tmp_path / "fit-5")
    assert get_weights(mcdist.load(best.location)) == get_weights(best)


def test_locked_run_directory_is_skipped(tmp_path):
    with store.RunWriter(str(tmp_path / "fit")) as other:
        assert other._storage.acquire_lock()
        assert make_classifier(run=tmp_path / "fit").fit(X, CODES).run_.location == str(
            tmp_path / "fit-2"
        )


def test_continues_rejects_other_data(tmp_path):
    model = make_classifier(run=tmp_path / "fit", continues=True)
    assert model.fit(X, CODES).run_.summary == clone(model).fit(X, CODES).run_.summary
    with pytest.raises(ValueError, match="other data"):
        model.fit(X[1:], CODES[1:])


@pytest.mark.slow
def test_client_and_lambda_survive_clone_and_pickle():
    expected = make_classifier(activation=lambda z: z / (1 + abs(z))).fit(X, CODES)
    cluster_options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, **cluster_options) as client:
        model = clone(clone(expected).set_params(client=client)).fit(X, CODES)
        assert model.client is client
        copies = [copy.copy(model), copy.deepcopy(model)]
        assert all(duplicate.client is client for duplicate in copies)
        assert copies[1].run_ is not model.run_
        restored = pickle.loads(pickle.dumps(model))
        assert restored.client == client.scheduler.address
    for duplicate in (restored, *copies):  # predicting needs no cluster
        np.testing.assert_array_equal(duplicate.predict_proba(X), expected.predict_proba(X))

    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="client was closed before this estimator was pickled"):
        restored.fit(X, CODES)


@pytest.mark.slow
@pytest.mark.service
def test_parallel_grid_search_trains_on_cluster_of_client():
    cluster_options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, protocol="tcp", host="127.0.0.1", **cluster_options) as client:
        grid, model = {"random_state": [1]}, make_classifier(sweeps=30, client=client)
        search = GridSearchCV(model, grid, cv=2, n_jobs=2, refit=False, error_score="raise")
        with parallel_config("loky", idle_worker_timeout=1):
            scores = search.fit(X, CODES).cv_results_["mean_test_score"]
        assert client.cluster.workers[0].state.executed_count > 0
    expected = cross_val_score(make_classifier(sweeps=30, random_state=1), X, CODES, cv=2)
    assert scores.tolist() == [expected.mean()]


@pytest.mark.slow
@pytest.mark.service
def test_pickle_omits_tls_keys_and_fit_reports_them_missing():
    cluster_options = {"n_workers": 0, "dashboard_address": None, "host": "127.0.0.1"}
    cluster = LocalCluster(processes=False, protocol="tls", security=True, **cluster_options)
    with cluster, Client(cluster) as client:
        pickled = pickle.dumps(make_classifier(client=client))
        assert b"PRIVATE KEY" not in pickled
        with pytest.raises(ValueError, match=r"uses TLS: give .* a connected client"):
            pickle.loads(pickled).fit(X, CODES)


UNGUARDED = """
import pandas as pd, mcdist
frame = pd.read_csv("birds.csv")
model = mcdist.MonteCarloClassifier(3, chains=2, random_state=5, n_jobs=2, run="two jobs")
model.fit(frame.drop(columns="species"), frame["species"])
print("ran once")
"""


@pytest.mark.slow
@pytest.mark.service
def test_two_jobs_without_main_guard_match_one_job_and_cli(tmp_path):
    # The rarer class sorts first, so the command line's positive class is not NumPy's second.
    frame = load_dataset("penguins").replace({"Gentoo": "Other", "Chinstrap": "Other"})
    frame.to_csv(tmp_path / "birds.csv", index=False)
    (tmp_path / "script.py").write_text(UNGUARDED)
    script = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert script.stdout == b"ran once\n", script.stderr
    options = ["--target=species", "--hidden=3", "--chains=2", "--seed=5", "--workers=1"]
    run_cli("train", tmp_path / "birds.csv", "--run", tmp_path / "command", *options)
    model = make_classifier(chains=2, random_state=5).fit(
        frame.drop(columns="species"), frame["species"]
    )
    for other in ("two jobs", "command"):
        assert get_weights(mcdist.load(tmp_path / other)) == get_weights(model.run_)
