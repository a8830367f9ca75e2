"""C and ONNX match a text or a number to the category that `predict` matches it to."""

import ctypes
import subprocess

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.data.io.table import load_table
from mcdist.data.options import TableOptions
from mcdist.export.categories import WHITESPACE
from tests.export.quantized_support import STRICT_FLAGS, measure_flash
from tests.export.support import assert_exports_agree, predict_with_onnx, train_small_run

pytestmark = [pytest.mark.service, pytest.mark.filterwarnings("ignore::mcdist.errors.DataWarning")]

CATEGORIES = [
    *["New York", "ＴＯＫＹＯ", "office", "straße", "Việt Nam", "ΟΔΟΣ", "서울", "ｶﾞｽ", "Brand™"],
    *[
        "it´s",
        "'tis",
        "a|b",
        "5 kg",
        "7",
        "-2.5",
        "0",
        "0.1",
        "1000",
        "1E3",
        "true",
        "1" * 40 + "x",
    ],
]
VARIANTS = [
    *[f"{space}New{space} York{space}" for space in WHITESPACE],
    *[
        "Ｎｅｗ　Ｙｏｒｋ",
        "ｎｅｗ york．",
        "𝐍ew York…",
        "NewYork",
        "New\u200bYork",
        "New York x",
        "New",
    ],
    *["'New York'", " 'New York' ", "' New York'", "'New York", "|New York|", "New York'", "'", ""],
    *["tokyo", "Ｔokyo.", "oﬃce", "ofﬁce", "oﬀice", "STRASSE", "STRAẞE", "ﬆrasse", "strase"],
    *["VIỆT NAM", "Vie\u0323\u0302t Nam", "Viet Nam", "οδος", "Οδοσ", "\u1109\u1165울", "서우"],
    *["ガス", "カス", "brandtm", "IT´S", "''tis'", "'tis'", "tis", "A｜B", "5\u00a0㎏", "5kg"],
    *["７", "+07.00", "7,", "7.", "7..", "07..", "70", "7.01", "-7", "++7", "-02,50", "2.5", "-0"],
    *[".0", "00", "0.", ",10", "0.10000000149011612", "0.100000002", "1e3", "1000.0", "100"],
    *["TRUE", "1", "1.0", "false"],
    *["NA", " n/a ", "Ｎ.Ａ.", "'null'", "\\N", "..", ",;,", "-", "none", "-99", "-099,0", "-990"],
    *[
        "ITEM 10",
        "item 100",
        "item 010",
        "Item  1.",
        "item 1" + " " * 200,
        "item 1" + " " * 200 + "x",
    ],
]
FIND_CATEGORY = """
#include "model.c"
double find_category(const char *text) { return mcdist_category(0, text); }
"""


@pytest.mark.parametrize("spellings", ["merge", "keep"])
@pytest.mark.parametrize("options", [{}, {"bits": 8, "hidden": 0}], ids=["float", "integer"])
@pytest.mark.parametrize("extra_count", [0, 40], ids=["few levels", "many levels"])
def test_texts_match_as_in_predict(extra_count, options, spellings, tmp_path):
    kinds = [*CATEGORIES, *(f"item {index}" for index in range(extra_count)), None, "-99"]
    training = pd.DataFrame({"kind": kinds * 3, "y": [*range(len(kinds))] * 3})
    options = options | {"sweeps": 40, "task": "regress", "categorical": "kind", "method": None}
    run = train_small_run(training, spellings=spellings, missing="-99", **options)
    frame = pd.DataFrame({"kind": CATEGORIES + VARIANTS})
    cells = load_table(frame, TableOptions(missing=("-99",))).columns[0]
    expected = np.nan_to_num(run.encoding.columns[0].read_values(cells, lambda note: None), nan=-1)
    unknown = len(run.encoding.columns[0].categories)
    assert (expected[: len(CATEGORIES) + len(WHITESPACE)] % (unknown + 1) < unknown).all()
    if "bits" in options:  # there is no missing indicator
        expected[expected == unknown] = -1

    mcdist.export_model(run, tmp_path / "model.onnx")
    predictions = predict_with_onnx(tmp_path / "model.onnx", frame)[1][:, 0]
    differs = ~np.isclose(predictions, run.predict(frame), rtol=0, atol=1e-9)
    assert frame["kind"][differs].tolist() == []

    mcdist.export_model(run, tmp_path / "model.c")
    (tmp_path / "main.c").write_text(FIND_CATEGORY)
    command = [
        "gcc",
        "-std=c99",
        *STRICT_FLAGS,
        "-shared",
        "-fPIC",
        "main.c",
        "-o",
        "main.so",
        "-lm",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    find_category = ctypes.CDLL(str(tmp_path / "main.so")).find_category
    find_category.restype = ctypes.c_double
    actual = np.nan_to_num([find_category(text.encode()) for text in frame["kind"]], nan=-1)
    assert frame["kind"][actual != expected].tolist() == []
    for invalid_utf8 in (
        b"\xff",
        b"7\xff",
        b"7\xfe7",
        b"\x80",
        b"New\xc2York",
        b"New York\xe3\x80",
    ):
        assert not 0 <= find_category(invalid_utf8) < unknown
    if "bits" in options:
        assert measure_flash(tmp_path)[1] == run.summary["model_bytes"]


def test_booleans_match_zero_and_one(tmp_path):
    frame = pd.DataFrame({"flag": [True, False] * 10, "y": np.arange(20) % 2 + np.arange(20) / 99})
    run = train_small_run(frame, hidden=0)
    texts = pd.DataFrame({"flag": ["1", "0", "1.0", "TRUE", "false", "2"]})
    assert len(set(run.predict(texts))) == 3
    assert_exports_agree(run, texts, tmp_path, ("c", "onnx"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numeric_categories_match_across_float_widths(dtype, tmp_path):
    levels = np.array([0.1, 0.7, 3, 2**24 + 2], dtype).astype(float)
    frame = pd.DataFrame({"dose": np.tile(levels, 5), "y": np.tile([1.5, 7, 3, 12], 5)})
    run = train_small_run(frame, hidden=0, categorical="dose", task="regress")
    doses = [0.1, float(np.float32(0.1)), 0.7, float(np.float32(0.7)), 0.1000000001, 0.1001]
    doses += [3, 3 + 1e-9, 3.001, 2**24 + 2, 2**24 + 3, 2**24 + 1, np.nan]
    predictions = run.predict(pd.DataFrame({"dose": doses}))
    assert predictions[0] == predictions[1] != predictions[-1]
    assert_exports_agree(run, pd.DataFrame({"dose": doses}), tmp_path, ("c", "onnx"))
