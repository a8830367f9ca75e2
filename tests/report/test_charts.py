import numpy as np
import pytest

from mcdist.report.charts import Axis
from tests.report.support import parse_number


@pytest.mark.parametrize("values", [[0, 0], [5, 5], [-3, 7e9], [1e-12, 0.7], [0.011, 0.6]])
def test_axis_covers_values_with_few_ticks(values):
    axis = Axis.from_values(np.array(values, float), (0, 100), may_log=True)
    assert all(0 < pixel < 100 for pixel in axis.to_pixels(np.array(values, float)))
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8
    for pixel, text in axis.ticks:
        assert axis.to_pixels(parse_number(text)) == pytest.approx(pixel, abs=0.1)
