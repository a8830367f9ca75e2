import numpy as np

from mcdist.kernel import exact_math


def test_log_exp_and_power_match_numpy():
    values = np.exp(np.random.default_rng(0).uniform(-600, 600, 10_000))
    np.testing.assert_allclose(exact_math.log(values), np.log(values), 1e-12, 1e-13)
    np.testing.assert_allclose(exact_math.exp(np.log(values)), values, 1e-12)
    np.testing.assert_allclose(exact_math.power(values, 0.3), values**0.3, 1e-12)
    assert exact_math.power(np.array([0.0, 1.0]), 0.5).tolist() == [0, 1]
