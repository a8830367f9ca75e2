"""What the command line prints about lost or replaced data is a DataWarning in Python."""

import numpy as np
import pandas as pd
import pytest

import mcdist
from tests.support import run_mcdist

pytestmark = pytest.mark.filterwarnings("error::mcdist.DataWarning")

FAST = {"target": "y", "workers": 1, "method": "mcmc", "sweeps": 10}
FRAME = pd.DataFrame(
    {"x": np.linspace(0.5, 9, 40), "site": ["a", "b"] * 20, "y": ["no"] * 20 + ["yes"] * 20}
)


@pytest.fixture(scope="module")
def run():
    return mcdist.train(FRAME, **FAST)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"day": "2024-01-31"}, r"left out: day \(the same"),
        ({"empty": np.nan}, r"left out: empty \(no values"),
        ({"y": FRAME["y"].mask(FRAME.index < 2)}, "2 rows with no target"),
    ],
)
def test_training_warns_before_creating_run(columns, message, tmp_path):
    with pytest.raises(mcdist.DataWarning, match=message):
        mcdist.train(FRAME.assign(**columns), run=tmp_path / "run", **FAST)
    assert not (tmp_path / "run").exists()


def test_test_table_warns():
    with pytest.raises(mcdist.DataWarning, match=r"--test: .*missing in every row.*'x'"):
        mcdist.train(FRAME, test=FRAME.assign(x=np.nan), **FAST)


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predictions", "evaluate", "importance"]
)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": np.nan}, "missing in every row.*'x'"),
        ({"site": ["a", "c"] * 20}, "'site'.*20 rows.*'c'"),
    ],
)
def test_prediction_warning_points_at_calling_line(run, method, columns, message):
    with pytest.warns(mcdist.DataWarning, match=message) as records:
        getattr(run, method)(FRAME.assign(**columns))
    assert [warning.filename for warning in records] == [__file__]


def test_missing_value_of_one_record_warns_only_if_training_had_none(run):
    record = {"x": None, "site": "a"}
    with pytest.raises(mcdist.DataWarning, match=r"missing in every row.*'x'"):
        run.predict(record)
    with_missing = mcdist.train(FRAME.assign(x=FRAME["x"].mask(FRAME.index % 5 == 0)), **FAST)
    with_missing.predict(record)
    with_missing.predict(pd.DataFrame([record]))
    with pytest.raises(mcdist.DataWarning, match=r"missing in every row.*'x'"):
        with_missing.predict([record, record])


def test_routine_notes_do_not_warn():
    frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index == 3), note="text")
    run = mcdist.train(frame, ignore="note", sample_weight=[0] + [1] * 39, **FAST)
    run.evaluate(frame)


@pytest.mark.slow
def test_command_line_prints_each_message_once(tmp_path):
    FRAME.assign(day="2024-01-31").to_csv(tmp_path / "train.csv", index=False)
    FRAME.assign(x=np.nan).to_csv(tmp_path / "new.csv", index=False)
    options = ["--target=y", "--workers=1", "--method=mcmc", "--sweeps=10"]
    trained = run_mcdist("train", "train.csv", *options, cwd=tmp_path)
    predicted = run_mcdist("predict", "runs/train", "new.csv", cwd=tmp_path)
    assert trained.stderr.count("day (the same") == predicted.stderr.count("in every row") == 1
    assert "DataWarning" not in trained.stderr + predicted.stderr
