import numpy as np
import pytest

from mcdist.errors import InputError
from mcdist.methods.box import Box, count_required_draws


def test_required_draws_uses_exact_fractions():
    box, epsilon = Box(np.full(3, -3.0), np.full(3, 3.0)), np.full(3, 0.3)
    assert count_required_draws(10**5, box, epsilon, epsilon) == 100  # floats give 99
    lopsided = Box(np.array([0.0, -1]), np.array([10.0, 1]))
    assert count_required_draws(1000, lopsided, np.array([1, 0.1]), np.array([2, 0.4])) == 75


def test_required_draws_error_names_minimum_samples():
    box, epsilon = Box(np.full(3, -3.0), np.full(3, 3.0)), np.full(3, 0.3)
    with pytest.raises(InputError, match="must be 2000 or more"):
        count_required_draws(1999, box, epsilon, epsilon)
    assert count_required_draws(2000, box, epsilon, epsilon) == 2
    huge = Box(np.full(5000, -5.0), np.full(5000, 5.0))
    with pytest.raises(InputError, match=r"2\.00e\+5000"):
        count_required_draws(10**9, huge, np.full(5000, 0.5), np.full(5000, 0.5))
