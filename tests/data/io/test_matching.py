"""Equal values of different types match one category or class."""

import numpy as np
import pandas as pd
import pytest

from mcdist.errors import InputError

FLAGS = [[True, False], [1, 0], [1.0, 0.0], ["true", "false"], ["TRUE", "FALSE"], ["1", "0"]]
DOSES = np.array([0.1, 0.2, 0.3])


def make_frame(values):
    return pd.DataFrame({"x": values, "y": np.arange(len(values)) + 0.5})


def match_rows(fit, trained, given, **options):
    """Return the index in `trained` that each of `given` is encoded as, or None."""
    prepared = fit(make_frame(trained), categorical=("x",), **options)
    known = prepared.train.inputs.tolist()
    rows = prepared.encoding.read_inputs(make_frame(given)).tolist()
    return [known.index(row) if any(row) else None for row in rows]


@pytest.mark.parametrize("trained", FLAGS, ids=str)
@pytest.mark.parametrize("given", FLAGS, ids=str)
def test_booleans_match_digits(trained, given, fit, save):
    assert match_rows(fit, trained, given) == [0, 1]
    encoding = fit(pd.DataFrame({"x": [0.5, 1.5], "y": trained}), positive=str(given[1])).encoding
    frame = pd.DataFrame({"x": [0.5, 1.5], "y": given})
    for source in (frame, save(frame.to_csv(index=False))):
        assert encoding.read_examples(source).targets[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("given", FLAGS, ids=str)
def test_binary_number_column_takes_booleans(given, fit, save):
    encoding = fit(make_frame([1, 0, 0, 0])).encoding
    frame = make_frame([*given, None])
    for source in (frame, save(frame.to_csv(index=False))):
        assert encoding.read_inputs(source)[:, 0].tolist() == [1, 0, 0.25]


def test_other_number_columns_reject_booleans(fit):
    with pytest.raises(InputError, match="'True' in column 'x' is not a number"):
        fit(make_frame([20, 30, 40])).encoding.read_inputs(make_frame([True, False]))
    with pytest.raises(InputError, match="'true' in column 'x' is not a number"):
        fit(make_frame([0.5, 0.25, 0.75, "true"]))


@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8"), (str, "f4"), ("f4", str)])
def test_float32_matches_float64(dtypes, fit):
    trained, given = (DOSES.astype(dtype) for dtype in dtypes)
    assert match_rows(fit, trained, given) == [0, 1, 2]
    encoding = fit(pd.DataFrame({"x": DOSES, "y": trained}), task="classify").encoding
    assert encoding.read_examples(DOSES[:, None], given).targets[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (["true", "1", "0"], ["1", "TRUE", "false"], [1, 0, 2]),
        ([0.1, float(np.float32(0.1))], [float(np.float32(0.1)), 0.1], [1, 0]),
        ([0.1, 0.1 + 1e-12], [float(np.float32(0.1))], [None]),
        ([0.1, 0.2], [0.1 + 1e-12, 1e300], [None, None]),
        ([2**24 + 1, 5], [2**24], [None]),
    ],
)
def test_distinct_values_stay_distinct(trained, given, expected, fit):
    assert match_rows(fit, trained, given) == expected


def test_unmerged_variants_match_only_other_types(fit):
    trained = ["true", "1.10"]
    assert match_rows(fit, trained, ["TRUE", "1.1"], spellings="keep") == [None, None]
    assert match_rows(fit, trained, [True], spellings="keep") == [0]
