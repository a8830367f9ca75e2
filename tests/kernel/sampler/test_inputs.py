import numpy as np
import pytest

from mcdist.kernel.sampler.inputs import gather_inputs


@pytest.mark.parametrize("order", ["C", "F"])
def test_gather_inputs_matches_numpy(order):
    random = np.random.default_rng(0)
    table = np.array(random.normal(size=(200, 3)), np.float32, order=order)
    rows, columns = random.permutation(200)[:70], np.zeros((3, 192), np.float32)
    table[rows[:2], 1] = 3e38, -1e9
    table.flags.writeable = False
    center, scale = np.float32([0.1, -2, 0]), np.float32([3, 0.7, 1])

    gather_inputs(table, rows, center, scale, columns)

    with np.errstate(over="ignore"):
        expected = ((table[rows] - center) / scale).clip(-1e6, 1e6)
    assert np.array_equal(columns[:, :70], expected.T)
    assert not columns[:, 70:].any()
