import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 300
OUTLIER_ROWS = [5, 90, 200]


def make_linear_table(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROW_COUNT)
    return pd.DataFrame({"x": x, "y": x + 0.2 * rng.normal(size=ROW_COUNT)})


@pytest.mark.parametrize("cells", [[99999] * 3, [-999, 1e12, 70], [-200] * 3])
def test_input_outliers_preserve_scale_and_linear_effect(cells, fit):
    frame = make_linear_table()
    frame.loc[OUTLIER_ROWS, "x"] = cells
    prepared = fit(frame, scale=True)
    assert prepared.encoding.columns[0].scale == pytest.approx(
        frame["x"].drop(OUTLIER_ROWS).std(ddof=0)
    )
    assert np.corrcoef(prepared.train.inputs[:, 0], frame["y"])[0, 1] > 0.93
    assert any("3 values far beyond" in note for note in prepared.notes)


def test_frequent_sentinel_is_outlier(fit):
    frame = make_linear_table()
    frame.loc[::12, "x"] = -999
    assert fit(frame, scale=True).encoding.columns[0].scale < 1.1


def test_new_rows_extrapolate_only_within_outlier_bounds(fit):
    frame = make_linear_table()
    inputs = fit(frame).encoding.read_inputs(np.array([[50.0], [99999.0]]))
    assert inputs[:, 0].tolist() == [50, np.float32(frame["x"].max())]


def test_outliers_of_rare_class_stay_at_extreme(fit):
    frame = make_linear_table().assign(y=np.isin(np.arange(ROW_COUNT), OUTLIER_ROWS))
    frame.loc[OUTLIER_ROWS, "x"] = 5000
    inputs = fit(frame).train.inputs
    assert (inputs[OUTLIER_ROWS, 0] == inputs[:, 0].max()).all()
    assert np.flatnonzero(inputs[:, 1]).tolist() == OUTLIER_ROWS


def test_target_outliers_set_scale_only_without_robust_loss(fit):
    frame = make_linear_table()
    frame.loc[OUTLIER_ROWS, ["x", "y"]] = 999999
    robust = fit(frame, scale=True, robust_target=True).encoding
    assert robust.target_scale[0] == pytest.approx(frame["y"].drop(OUTLIER_ROWS).std(ddof=0))
    squared = fit(frame, scale=True).encoding
    assert squared.target_scale[0] == pytest.approx(frame["y"].std(ddof=0))
    assert squared.columns[0].scale == pytest.approx(frame["x"].drop(OUTLIER_ROWS).std(ddof=0))


def test_robust_search_gets_clipped_target_outliers(fit):
    frame = make_linear_table()
    frame.loc[OUTLIER_ROWS, "y"] = 999999
    prepared = fit(frame, robust_target=True)
    seen = prepared.encoding.clip_target_outliers(prepared.train).targets[:, 0]
    assert np.array_equal(np.delete(seen, OUTLIER_ROWS), frame["y"].drop(OUTLIER_ROWS))
    assert all(10 < target < 50 for target in seen[OUTLIER_ROWS])
    assert prepared.train.targets.max() == 999999


def test_skewed_and_sparse_columns_have_no_outliers(fit):
    rng = np.random.default_rng(0)
    shape = (ROW_COUNT, 10)
    values = np.hstack(
        [
            rng.lognormal(0, 2, shape),
            rng.pareto(1, shape),
            rng.poisson(0.3, shape),
            rng.lognormal(8, 1.5, shape) * (rng.random(shape) < 0.1),
            rng.normal(1, 0.1, shape) * np.where(np.arange(ROW_COUNT) % 15, 1, 1000)[:, None],
            1e6 * (rng.random(shape) < 0.02),
        ]
    )
    table = np.column_stack([rng.normal(size=ROW_COUNT), values])
    assert np.array_equal(fit(table, "1").train.inputs, values.astype(np.float32))
