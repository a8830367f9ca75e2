import json

import numpy as np
import pandas as pd
import pytest

from mcdist.data.io.table import load_table
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError

TRAINING = """id;body mass;zone;w;y
1;1,5;A;1;cat
2;2,5;7;2;dog
3;-9;A;1;cat
4;2;A;1;dog
"""


@pytest.fixture
def encoding(fit):
    fitted = fit(TRAINING, missing=("-9",), row_weight="w").encoding
    stored = Encoding.from_json(json.loads(json.dumps(fitted.to_json(), allow_nan=False)))
    assert stored == fitted
    assert stored.feature_names == ("body mass", "zone=7", "zone=A")
    return stored


@pytest.mark.parametrize(
    "text",
    [
        "zone,extra,body mass\n7,x,1.25\n",
        "ZONE;BodyMass\n7,0;1,25\n",
        "Animals\nbody mass,zone,y\n1.25,7,\n\n",
        "id;body mass;zone;w;y\n1;1,250;7;1;cat\n",
        "1;1,25;7;1;cat\n",
        "1;1,25;7;1\n",
        ";1,25;7\n",
        "1,25;7\n",
        "1.25 7\n",
    ],
)
def test_encoding_reads_one_row_file(text, encoding, save):
    assert encoding.read_inputs(save(text)).tolist() == [[1.25, 1, 0]]


def test_encoding_reads_frames_arrays_and_tables(encoding):
    frame = pd.DataFrame({"zone": [7, 7], "body mass": [1.25, -9]})
    for source in (frame, load_table(frame), np.array([[1.25, 7], [-9, 7]])):
        assert encoding.read_inputs(source).tolist() == [[1.25, 1, 0], [2, 1, 0]]


def test_missing_values_and_unseen_categories_keep_rows(encoding, save):
    notes = []
    path = save("body mass,zone\n-9, a\n,\n\n1,Mars\nNA,NA\n")
    inputs = encoding.read_inputs(path, on_message=notes.append)
    assert inputs.dtype == np.float32
    assert inputs.tolist() == [[2, 0, 1], [2, 0, 0], [1, 0, 0], [2, 0, 0]]
    assert "took 'a' as 'A' (1 row)" in notes[0]
    assert "1 row: 'Mars'" in notes[1]
    assert "body mass (3), zone (2)" in notes[2]  # the unseen category is not a missing value


@pytest.mark.parametrize("text", ["body mass\n1,5\nNA\n", "1,5\n2\n", 'body mass\n1.5\n""\n'])
def test_encoding_reads_one_column_file(text, fit, save):
    encoding = fit(TRAINING, missing=("-9",), ignore=("zone", "w")).encoding
    assert encoding.read_inputs(save(text)).tolist() == [[1.5], [2]]


def test_row_of_known_labels_is_not_header(fit, save):
    encoding = fit("colour,shape,y\nred,round,a\nblue,flat,b\n").encoding
    assert encoding.read_inputs(save("red,flat\n")).tolist() == [[0, 1, 1, 0]]


def test_leading_target_column_is_optional(fit, save):
    encoding = fit(" y a b ID\n 1 1 3 row_1\n 0 2 4 row_2\n", ignore=("ID",)).encoding
    assert encoding.read_inputs(save(" 5 6 row_9\n")).tolist() == [[5, 6]]
    assert encoding.read_examples(save(" 1 5 6 row_9\n")).inputs.tolist() == [[5, 6]]


def test_read_examples_returns_targets_and_weights(encoding, save):
    examples = encoding.read_examples(save("y,w,zone,body mass\nDOG,3,A,1\n,1,A,2\ncat,4,7,3\n"))
    assert examples.inputs.tolist() == [[1, 0, 1], [3, 1, 0]]
    assert examples.targets.tolist() == [[1], [0]]
    assert examples.weights.tolist() == [3, 4]
    assert encoding.read_examples(save("y,zone,body mass\ndog,A,1\n")).weights.tolist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zone,y\nA,cat\n", "no column 'body mass', which the run needs"),
        ("zone,body mass\nA,1\n", "no column 'y'"),
        ("zone,body mass,y\nA,1,cat\nA,1,cow\n", r"line 3 .*'cow'.* classes \(cat, dog\)"),
        ("zone,body mass,y\nA,big,cat\n", "line 2 .*'big' in column 'body mass' is not a number"),
        ("1,2,3,4,5,6\n", "has 6 columns, but without names to match it needs 5 or 3"),
    ],
)
def test_read_examples_rejects_invalid_table(text, message, encoding, save):
    with pytest.raises(InputError, match=message):
        encoding.read_examples(save(text))
