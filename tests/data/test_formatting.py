import numpy as np
import pandas as pd
import pytest

from mcdist.data.formatting import format_number
from mcdist.data.options import ColumnOptions, SplitOptions
from mcdist.data.prepare import prepare_data


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1.51e10, "15.1 billion"),
        (-12_500_400, "-12.5 million"),
        (9_999_999.9, "10 million"),
        (122_883.4, "122,883"),
        (999.97, "1,000"),
        (100.0, "100"),
        (0.5, "0.5"),
        (0.0000123456, "0.00001235"),
        (-0.0, "0"),
        (3e-12, "3e-12"),
        (1e300, "1e+300"),
        (np.inf, "inf"),
        (np.nan, "-"),
        (None, "-"),
    ],
)
def test_format_number_rounds_to_four_digits(value, expected):
    assert format_number(value) == expected


def test_note_on_excluded_columns_is_truncated():
    frame = pd.DataFrame(
        {f"c{index}": 1 for index in range(50)} | {"x": [1.5, 2, 4], "y": [0, 1, 0]}
    )
    notes = prepare_data(frame, ColumnOptions(targets=("y",)), SplitOptions(0.0)).notes
    (note,) = (note for note in notes if "c19 (" in note)
    assert note.endswith("and 30 more") and "c20" not in note
