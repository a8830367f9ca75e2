import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcdist
from mcdist.methods.linear import compute_moments, run_delta_rule
from tests.support import XOR

seeds, sizes = st.integers(0, 10**6), st.integers(1, 8)


@given(seeds, sizes, st.sampled_from([0, 1, 1000]), st.booleans())
def test_delta_rule_converges_to_least_squares(seed, size, distance, collinear):
    random = np.random.default_rng(seed)
    inputs = (random.normal(size=(40, size)) * 10 ** random.uniform(-1, 1, size)).astype("f4")
    inputs = np.c_[inputs, inputs[:, 0]] if collinear else inputs
    targets, weights = random.normal(size=(40, 1)), random.uniform(0.5, 2, 40)
    start = distance * random.normal(size=inputs.shape[1] + 1)
    solution, _, has_converged = run_delta_rule(*compute_moments(inputs, targets, weights), start)
    rows, root = np.c_[inputs, np.ones(40)], np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(rows * root, targets * root)[0][:, 0]
    assert has_converged
    np.testing.assert_allclose(rows @ solution, rows @ expected, atol=1e-5)


def test_delta_rule_doubling_matches_gradient_descent():
    random = np.random.default_rng(0)
    gram, cross = compute_moments(
        random.normal(size=(30, 2)), random.normal(size=(30, 1)), np.ones(30)
    )
    solution, steps, _ = run_delta_rule(gram, cross, np.ones(3))
    expected = np.ones(3)
    for _ in range(steps):
        expected += (cross[:, 0] - gram @ expected) / abs(gram).sum(axis=1).max()
    np.testing.assert_allclose(solution, expected, atol=1e-13)


@pytest.mark.slow
@given(seeds, st.sampled_from([1, 2, 5]))
def test_perceptron_separates_separable_rows(seed, size):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(80, size))
    margins = inputs @ random.normal(size=size)
    margins = (margins - np.quantile(margins, random.uniform(0.2, 0.8))) / margins.std()
    inputs, labels = inputs[abs(margins) > 0.05], margins[abs(margins) > 0.05] > 0
    run = mcdist.train(inputs, labels, method="perceptron", workers=1)
    assert run.summary["status"] == "converged" and (run.predict(inputs) == labels).all()


def test_perceptron_returns_best_weights_on_inseparable_rows():
    run = mcdist.train(*XOR, method="perceptron", max_rounds=50, workers=1)
    assert run.summary["status"] == "stopped" and "no line separated" in run.summary["reason"]
    assert run.summary["train_cost"] == np.mean(run.predict(XOR[0]) != XOR[1]) <= 0.5
    assert np.isnan(run.weights()["error_low"]).all()


def test_delta_method_matches_least_squares():
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(100, 3)), random.integers(2, size=100)
    run = mcdist.train(inputs, labels, method="delta", scale=False, positive=1, workers=1)
    expected = np.linalg.lstsq(np.c_[inputs, np.ones(100)], labels - 0.5)[0]
    assert run.weights()["estimate"] == pytest.approx(expected, abs=1e-6)
