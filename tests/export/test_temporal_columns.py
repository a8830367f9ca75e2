"""Exports take dates, times and durations as seconds, and agree with `predict`."""

import numpy as np
import pandas as pd
import pytest

import mcdist
from tests.export.quantized_support import assert_quantized_exports_agree
from tests.export.support import assert_exports_agree

pytestmark = [pytest.mark.service, pytest.mark.filterwarnings("ignore::mcdist.errors.DataWarning")]


@pytest.mark.parametrize("options", [{}, {"hidden": 2}, {"hidden": 2, "bits": 8}], ids=str)
def test_exports_agree_on_dates_as_seconds(options, tmp_path):
    rows = np.arange(240)
    seconds = pd.Series(1.6e9 + rows // 3 * 893_000.0).mask(rows % 20 == 7)
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(seconds, unit="s"),
            "wait": pd.to_timedelta(rows % 7, unit="min"),
            "y": np.sin(rows // 3) + rows / 50 + rows % 7,
        }
    )
    run = mcdist.train(frame, target="y", sweeps=20, workers=1, **options)
    new_seconds = [*seconds[:40], seconds[239], seconds[239] + 1, 1.61e9 + 0.5, 2e8, 4e9]
    new_rows = pd.DataFrame({"when": new_seconds, "wait": [0.0, 90.0, np.nan] * 15})
    typed_rows = pd.DataFrame(
        {
            "when": pd.to_datetime(new_rows["when"], unit="s"),
            "wait": pd.to_timedelta(new_rows["wait"], unit="s"),
        }
    )
    np.testing.assert_array_equal(run.predict(new_rows), run.predict(typed_rows))
    assert len(set(run.predict(new_rows.assign(wait=0)))) > 3
    assert_agree = assert_quantized_exports_agree if "bits" in options else assert_exports_agree
    assert_agree(run, new_rows, tmp_path)
