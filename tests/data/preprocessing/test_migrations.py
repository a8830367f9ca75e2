"""Encodings stored in run formats 1 and 2 encode as they did."""

import json

import numpy as np
import pytest

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.preprocessing.migrations import migrate_encoding

FORMAT_2_COLUMN = {
    **{"mean": 0.0, "scale": 1.0, "fill": 0.0, "categories": [], "curves": [], "fences": None},
    **{"untrained": [], "exact": False, "quantiser": None, "level": 1, "position": 1},
}
RAMP, PEAK = {"xs": [0.0, 2.0], "ys": [0.0, 1.0]}, {"xs": [0.0, 1.0, 2.0], "ys": [0.0, 3.0, 0.0]}
BOUNDS = {"low": -5.0, "high": 20.0, "below": 2.0, "above": 6.0}
QUANTIZER = {"bits": 4, "decimals": 0, "origin": 0, "exponent": 3, "gain": 8}
NUMBER = {"kind": "number", "mean": 2.0, "scale": 4.0, "fill": 4.0}


def load_format_2_column(fields):
    stored = {
        "task": "regress",
        "columns": [FORMAT_2_COLUMN | {"name": "x"} | fields],
        **{"target_names": ["y"], "classes": [], "target_mean": [0.0], "target_scale": [1.0]},
        "scaling": {"scale": True, "shaped": True, "robust_target": False, "input_bits": 0},
        "units": [{"column": "x", "symbol": "kg", "largest": 9.0}],
    }
    encoding = Encoding.from_json(stored)
    assert encoding.scaling.expand_features and encoding.units[0].max_magnitude == 9
    current = json.loads(json.dumps(encoding.to_json()))
    assert migrate_encoding(current) == current
    assert Encoding.from_json(current) == encoding
    return encoding


@pytest.mark.parametrize(
    ("fields", "expected", "prior_groups"),
    [
        ({}, {"x": [0.5, 2, 24.5]}, [0]),
        ({"fences": BOUNDS}, {"x": [0.5, 2, 1]}, [0]),
        ({"curves": [RAMP]}, {"x": [0.25, 1, 1]}, [1]),
        (
            {"curves": [RAMP, PEAK], "fences": BOUNDS},
            {"x~1": [0.25, 1, 0.5], "x~2": [1.5, 0, 3]},
            [1, 2],
        ),
        ({"quantiser": QUANTIZER}, {"x": [4, 10, 15]}, [0]),
    ],
)
def test_format_2_number_column_keeps_features(fields, expected, prior_groups):
    encoding = load_format_2_column(NUMBER | fields)
    features = encoding.encode_rows(np.array([[np.nan], [10], [100]]))
    assert dict(zip(encoding.feature_names, features.T.tolist(), strict=True)) == expected
    assert encoding.columns[0].prior_groups == prior_groups


def test_format_2_category_column_keeps_level_exactness_and_untrained(save):
    fields = {"categories": ["AA", "Aa", "b"], "exact": True, "untrained": [2], "level": 8}
    encoding = load_format_2_column({"kind": "category", **fields})
    assert encoding.feature_names == ("x=AA", "x=Aa", "x=b")
    inputs = encoding.read_inputs(save("x,y\nAa,1\naa,1\nb,1\n"))
    assert inputs.tolist() == [[0, 8, 0], [0, 0, 0], [0, 0, 0]]


def test_format_1_encoding_keeps_features(save):
    number = {"name": "x", "position": 1, "kind": "number", "mean": 2.0, "scale": 4.0, "fill": 2.0}
    category = {"name": "c", "position": 2, "kind": "category", "mean": 0.0, "scale": 1.0}
    stored = {
        "task": "classify",
        "columns": [number | {"categories": []}, category | {"fill": 0.0, "categories": [1, "AA"]}],
        "target_names": ["y"],
        "classes": ["BB", "Cc"],
        "target_mean": [0.0],
        "target_scale": [1.0],
        "row_weight": None,
        "table_names": ["x", "c", "y"],
        "has_header": True,
        "targets_apart": False,
        "missing": [],
        "separator": ",",
        "decimal": ".",
    }
    rows = "4000002,Aa,bb\n,aa.,CC\n6,01,Bb\n"
    examples = Encoding.from_json(stored).read_examples(save("x,c,y\n" + rows * 3))
    assert examples.inputs.tolist() == [[1e6, 0, 1], [0, 0, 1], [1, 1, 0]] * 3
    assert examples.targets[:, 0].tolist() == [0, 1, 0] * 3
