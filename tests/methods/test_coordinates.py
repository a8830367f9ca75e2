"""`--no-scale` changes the units of the weights, and not the fit."""

import numpy as np
import pytest
from sklearn import datasets

import mcdist

ZOOM = {"method": "zoom", "validation": 0, "chains": 12, "workers": 1}
CURVE = datasets.make_friedman1(200, 5, noise=0.3, random_state=0)
UNITS = {
    "far": (np.array([2000, -300, 0, 50, 1e4]), np.array([10, 1, 1e3, 5, 100]), 4e5, 3e4),
    "tiny": (0.0, np.array([1e-6, 1e-4, 1, 1e-9, 1e-3]), 0.0, 1e-5),
}


def make_braking_table():
    random = np.random.default_rng(0)
    speed = random.integers(4, 26, 50).astype(float)
    return speed[:, None], 4 * speed - 17 + random.normal(0, 13, 50)


def compute_least_squares_cost(inputs, targets):
    return np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], targets)[1][0] / len(inputs)


@pytest.mark.parametrize("options", [{"bounds": 50, "validation": None}, {}, {"bounds": 1e6}])
def test_unscaled_linear_model_reaches_least_squares(options):
    run = mcdist.train(*make_braking_table(), hidden=0, scale=False, **ZOOM | options)
    assert run.summary["train_cost"] == pytest.approx(
        compute_least_squares_cost(*make_braking_table()), 0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(("hidden", "cost"), [(0, "mse"), (3, "mse"), (3, "median-ae")])
def test_unscaled_fit_is_invariant_to_units(units, hidden, cost):
    shift, factor, target_shift, target_factor = UNITS[units]
    table = CURVE[0] * factor + shift, CURVE[1] * target_factor + target_shift
    scaled, unscaled = (
        mcdist.train(*table, hidden=hidden, cost=cost, scale=scale, **ZOOM).summary["train_cost"]
        for scale in (True, False)
    )
    assert unscaled <= scaled * (1.3 if hidden else 1.001)  # the chains reach different minima


@pytest.mark.parametrize("polish", [False, True])
def test_unscaled_fit_reaches_optimum_within_bounds(polish):
    from scipy.optimize import lsq_linear

    inputs, targets = make_braking_table()
    inputs += 100  # the intercept would be near -400
    best = lsq_linear(np.c_[inputs, np.ones(50)], targets, (-50, 50))
    run = mcdist.train(inputs, targets, hidden=0, scale=False, bounds=50, polish=polish, **ZOOM)
    np.testing.assert_allclose(run.weights()["estimate"], best.x, 2e-3)
    assert abs(run.weights()["estimate"]).max() <= 50
    assert ["bound" in note for note in run.weights()["note"]] == [False, True]
