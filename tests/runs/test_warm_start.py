import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.neural_network import MLPClassifier, MLPRegressor

import mcdist
from mcdist.api import build_network_setup
from mcdist.model.predictor import Ensemble, Predictor
from tests.support import IRIS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NOISY = datasets.make_classification(300, 5, weights=[0.2], flip_y=0.2, shift=3, random_state=0)
CURVE = datasets.make_friedman1(200, 5, noise=0.3, random_state=0)


@pytest.mark.parametrize(
    ("estimator_type", "table"),
    [(MLPClassifier, NOISY), (MLPClassifier, IRIS), (MLPRegressor, CURVE)],
)
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.slow
def test_mlp_start_computes_same_function(estimator_type, table, activation):
    mlp = estimator_type(
        hidden_layer_sizes=(4, 3), activation=activation, solver="lbfgs", random_state=1
    ).fit(*table)
    setup = build_network_setup(table[0], mcdist.TrainConfig(start=mlp), table[1])
    architecture = setup.architecture
    model = Predictor(architecture.network, architecture.loss_spec, (Ensemble(setup.start[None]),))
    scores = model.compute_scores(architecture.encoding.read_inputs(table[0]))
    if estimator_type is MLPRegressor:
        np.testing.assert_allclose(
            model.predict_values(scores)[:, 0], mlp.predict(table[0]), atol=1e-3
        )
    else:
        expected = mlp.predict_proba(table[0])[:, list(architecture.encoding.classes)]
        np.testing.assert_allclose(model.compute_probabilities(scores), expected, atol=1e-3)


@pytest.mark.slow
def test_mlp_start_improves_under_new_cost():
    mlp = MLPClassifier((3,), "tanh", solver="lbfgs", alpha=1, random_state=0).fit(*NOISY)
    run = mcdist.train(*NOISY, start=mlp, cost="f1", positive=0, chains=3, workers=1)
    before, after = (
        metrics.f1_score(NOISY[1], model.predict(NOISY[0]), pos_label=0) for model in (mlp, run)
    )
    assert after > before + 0.02


@pytest.mark.parametrize(
    "options", [{"time": 1e-6}, {"chains": 2}, {"chains": 2, "validation": 0.3}]
)
@pytest.mark.slow
def test_run_start_never_gets_worse(options, tmp_path):
    first = mcdist.train(*CURVE, hidden=3, validation=0, run=tmp_path, workers=1)
    second = mcdist.train(*CURVE, start=tmp_path, cost="median-ae", workers=1, **options)
    assert second.summary["sizes"] == [5, 3, 1]
    for subset, examples in second.subsets.items():
        unchanged = Predictor(
            first.predictor.network, second.predictor.loss_spec, first.predictor.nodes
        )
        assert second.summary[f"{subset}_cost"] <= unchanged.compute_cost(examples)


@pytest.mark.slow
def test_polish_lowers_smooth_cost_and_drops_intervals():
    options = {"hidden": 6, "validation": 0, "chains": 1, "workers": 1}
    plain, polished = mcdist.train(*CURVE, **options), mcdist.train(*CURVE, polish=True, **options)
    assert polished.summary["train_cost"] < plain.summary["train_cost"]
    assert np.isnan(polished.weights()["std"]).all()
    with pytest.raises(mcdist.InputError, match="step has none"):
        mcdist.train(*CURVE, polish=True, activation="step", **options)


@pytest.mark.slow
def test_zoom_starts_at_best_member_of_ensemble():
    ensemble = mcdist.train(*CURVE, sweeps=50, vote=5, workers=1)
    run = mcdist.train(*CURVE, start=ensemble, cost="mae", method="zoom", chains=1, workers=1)
    model, inputs = ensemble.predictor, ensemble.encoding.read_inputs(CURVE[0])
    member_predictions = [
        model.predict_values(values)[:, 0]
        for values in model.nodes[0].compute_member_outputs(model.network, inputs)
    ]
    assert run.summary["train_cost"] <= min(
        abs(values - CURVE[1]).mean() for values in member_predictions
    )
    assert "best of them" in run.setup.notes[-1]
