import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.data.preprocessing.one_hot import NO_INDEX, OneHot
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.transform import Branch, Branches
from tests.export.support import READERS, assert_exports_agree, load_dataset, train_small_run

pytestmark = pytest.mark.service

DEFAULT = {"method": None, "sweeps": 40, "vote": 5}
CASES = {
    "text and missing values": ("penguins", {}),
    "categories that are numbers": ("penguins", {"categorical": "year", "target": "sex"}),
    "a sentinel": ("penguins", {"missing": "2008"}),
    "two classes": ("breast_cancer", {"activation": "logistic", "cost": "error"}),
    "steps": ("wine", {"activation": "step", "cost": "error"}),
    "an ensemble of two layers": ("wine", {"activation": "relu", "hidden": "3,2", "vote": 3}),
    "a cascade of ensembles": ("wine", {"activation": "sign", "cascade": "chain", "vote": 2}),
    "a deep cascade of units": ("digits", {"method": "delta", "cascade": "balanced"}),
    "one node": ("breast_cancer", {"method": "delta", "cascade": "(0,1)"}),
    "one node, reversed": ("breast_cancer", {"method": "delta", "cascade": "(1,0)"}),
    "regression": ("diabetes", {"activation": "identity"}),
    "several targets": ("linnerud", {"target": [-3, -2, -1], "vote": 2}),
    "positions": ("returns", {"cost": "sharpe", "scale": False}),
    "a threshold": ("breast_cancer", {"cost": "recall-at-precision", "precision": 0.99}),
    "shifted probabilities": ("wine", {"cost": "balanced-error", "method": "zoom", "chains": 1}),
    "a matrix": (
        "wine",
        {"cost": "matrix", "matrix": [[0, 1, 9], [40, 0, 1], [1, 90, 0]], "cascade": "chain"},
    ),
    "cost columns that are inputs or not": (
        "breast_cancer",
        {
            "cost": "matrix",
            "matrix": [[0, "mean area"], ["3*mean radius", 1]],
            "ignore": "mean area",
        },
    ),
    "the default for classes": ("penguins", DEFAULT),
    "the default for two classes": ("breast_cancer", DEFAULT),
    "the default for numbers": ("diabetes", DEFAULT),
    "the default in a cascade": ("wine", DEFAULT | {"cascade": "chain"}),
    "special names": ("awkward", {"hidden": 0}),
}


@pytest.mark.parametrize("case", CASES)
def test_exports_match_predict_on_every_row(case, tmp_path):
    name, options = CASES[case]
    assert_exports_agree(train_small_run(name, **options), load_dataset(name), tmp_path)


def test_exports_handle_variants_unseen_categories_and_huge_numbers(tmp_path):
    islands = ["  DREAM ", "dream.", "Dreams", "Dre", "", None, "Atlantis"]
    rows = list(itertools.product(islands, [40.0, np.nan, 1e300, -1e300]))
    frame = load_dataset("penguins").head(len(rows)).copy()
    frame["island"], frame["bill_length_mm"] = zip(*rows, strict=True)
    assert_exports_agree(train_small_run("penguins"), frame, tmp_path, ("c", "onnx"))


def test_exports_encode_curves_outliers_and_untrained_categories(tmp_path, monkeypatch):
    frame = load_dataset("penguins").copy()
    frame.loc[[5, 50, 200], "body_mass_g"] = 9e9, 8e9, -9e9
    run = train_small_run(frame)
    island, length, _, *others = run.encoding.columns
    bent = PiecewiseLinear((-1.5, -0.1, 0.3, 2.0), (-1.0, 0.1, 0.7, 1 / 3))
    curves = Branches((Branch((bent,)), Branch((PiecewiseLinear((0.0, 0.7), (0.0, 1.0)),))))
    columns = (
        replace(island, transforms=(OneHot((0, NO_INDEX, 2), island.categories),)),
        replace(length, transforms=(*length.transforms, curves)),
        *others,
    )
    monkeypatch.setattr(type(run), "encoding", replace(run.encoding, columns=columns))
    assert_exports_agree(run, frame, tmp_path)


@pytest.mark.parametrize("spellings", ["keep", "merge"])
def test_exports_match_categories_as_predict_does(spellings, tmp_path):
    frame = pd.DataFrame({"kind": ["AA", "Aa", "été", "7", "straße"] * 4, "y": np.arange(20) / 3})
    run = train_small_run(frame, hidden=0, spellings=spellings)
    others = ["aa", " Aa ", "AA.", "ÉTÉ", "e\u0301te\u0301", "7.0", "07", "STRASSE", "'AA'", "70"]
    assert_exports_agree(run, pd.DataFrame({"kind": others}), tmp_path, ("c", "onnx"))


def test_onnx_handles_text_only_table_with_boolean_classes(tmp_path):
    frame = pd.DataFrame({"colour": ["red", "dark  blue", "Green"] * 4, "on": [True, False] * 6})
    frame["liked"] = frame["colour"] == "red"
    mcdist.export_model(run := train_small_run(frame, hidden=0), tmp_path / "model.onnx")
    labels, _ = READERS["onnx"](tmp_path / "model.onnx", frame.astype(str))
    assert labels == run.predict(frame).tolist() == frame["liked"].tolist()


def test_exports_handle_unequal_member_counts_in_cascade(tmp_path):
    run = train_small_run("wine", activation="sign", cascade="chain", vote=2)
    first, second = run.predictor.nodes
    run.predictor = replace(
        run.predictor, nodes=(replace(first, members=first.members[:1]), second)
    )
    assert_exports_agree(run, load_dataset("wine"), tmp_path)


def test_custom_activation_exports_only_to_json(tmp_path):
    def softsign(z):
        return z / (1 + abs(z))

    train_small_run("returns", activation=softsign, run=tmp_path / "run")
    for name in ("c", "onnx"):
        with pytest.raises(mcdist.InputError, match="custom activation softsign"):
            mcdist.export_model(tmp_path / "run", tmp_path / f"model.{name}")
    mcdist.export_model(tmp_path / "run", tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["activation"]["name"] == "softsign"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "run"]
