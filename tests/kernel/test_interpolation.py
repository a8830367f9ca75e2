import numpy as np
import pytest

from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear


@pytest.mark.parametrize("knots", [2, 3, 25])
@pytest.mark.parametrize("rows", [0, 1, 256, 1000])
def test_piecewise_linear_matches_numpy_interp(knots, rows):
    random = np.random.default_rng(knots)
    xs, ys = np.sort(random.normal(size=knots)), random.normal(size=knots)
    values = np.concatenate([2 * random.normal(size=rows), xs, [-1e30, 1e30]])[::-1][:rows]
    values.flags.writeable = False
    actual = PiecewiseLinear(tuple(xs), tuple(ys))(values)
    assert actual == pytest.approx(np.interp(values, xs, ys), abs=1e-12)
