"""Columns with many levels or with missing values, in every export and in the report."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest

import mcdist
from tests.export.quantized_support import (
    assert_quantized_exports_agree,
    encode_c_rows,
    measure_flash,
    predict_on_emulator,
    predict_on_host,
    predict_with_quantized_json,
)
from tests.export.support import assert_exports_agree, predict_with_onnx

pytestmark = [pytest.mark.service, pytest.mark.filterwarnings("ignore::mcdist.errors.DataWarning")]

OPTIONS = {"target": "y", "sweeps": 30, "workers": 1}


def make_sales(level_count=40, row_count=600):
    """Return a table in which a missing value of any column adds 2 to the target."""
    rng = np.random.default_rng(0)
    shops, codes = (rng.permutation(row_count) % level_count for _ in range(2))
    frame = pd.DataFrame(
        {
            "shop": [f"Shop {shop}" for shop in shops],
            "code": codes * 10.0,
            "city": rng.choice(["Lima", "Oslo"], row_count),
            "x": rng.normal(size=row_count).round(2),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    effects = (shops % 3) + (codes % 2)
    return frame.assign(y=2 * frame.isna().sum(axis=1) + effects + rng.normal(0, 0.1, row_count))


def make_new_rows(frame):
    """Return rows with each column in turn missing, named by --missing, and unknown."""
    first = frame.dropna().head(1)
    changes = [{"shop": shop} for shop in (None, "n/a", "-999", "Shop 999")]
    changes += [{"city": city} for city in (None, "n/a", "-999", "Atlantis")]
    changes += [{name: value} for name in ("code", "x") for value in (np.nan, -999.0, 15.0)]
    return pd.concat([*(first.assign(**change) for change in changes), frame.head(60)])


def test_exports_separate_missing_from_unknown_categories(tmp_path):
    frame = make_sales()
    run = mcdist.train(frame, categorical="code", missing="-999", **OPTIONS)
    rows = make_new_rows(frame).astype({"shop": "str", "city": "str"})
    predictions = run.predict(rows)
    for missing, unknown in ((0, 3), (4, 7), (8, 10)):
        assert len(set(predictions[missing:unknown])) == 1
        assert predictions[missing] - predictions[unknown] > 0.05
    assert_exports_agree(run, rows, tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 4


def test_graph_weights_and_report_do_not_grow_with_levels(tmp_path):
    sizes = []
    for level_count in (300, 600):
        # `vote` excludes local experts, whose trees add a varying number of nodes.
        run = mcdist.train(make_sales(level_count, 2400), categorical="code", vote=32, **OPTIONS)
        mcdist.export_model(run, tmp_path / "model.onnx")
        mcdist.write_report(run, tmp_path / "report.html")
        assert sorted(run.importance()["column"]) == ["city", "code", "shop", "x"]
        node_count = len(onnx.load(tmp_path / "model.onnx").graph.node)
        sizes.append([node_count, len(run.weight_names), (tmp_path / "report.html").stat().st_size])
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)


def test_integer_exports_carry_level_tables_and_missing_indicators(tmp_path):
    frame = make_sales()
    frame["member"] = np.where(np.arange(len(frame)) % 2, 1.0, np.nan)
    frame["y"] += 3 * frame["member"].fillna(0)
    run = mcdist.train(frame, bits=8, hidden=0, missing="-999", **OPTIONS)
    row = frame.dropna().head(1)
    mean = frame["x"].mean()
    for name, present, effect in (("x", mean, 2), ("member", 1.0, -3)):
        difference = run.predict(row.assign(**{name: np.nan})) - run.predict(
            row.assign(**{name: present})
        )
        assert difference == pytest.approx(effect, rel=0.5)
    assert_quantized_exports_agree(run, make_new_rows(frame), tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    assert document["format_version"] == 2
    (lookup,) = document["columns"][0]["transforms"][0]["branches"][0]
    assert len(lookup["tables"][0]) == 40
    assert measure_flash(tmp_path)[1] == run.summary["model_bytes"]


def test_quantized_level_effects_span_dominant_levels():
    shops = np.arange(800) % 40
    targets = np.linspace(-2, 2, 40)[shops] ** 3  # up to 2.5 standard deviations
    frame = pd.DataFrame({"shop": [f"Shop {shop}" for shop in shops], "y": targets})
    run = mcdist.train(frame, bits=8, hidden=0, **OPTIONS)
    assert np.mean((run.predict(frame) - targets) ** 2) < 0.005 * targets.var()


def test_byte_budget_counts_level_tables(tmp_path):
    frame = make_sales(50).dropna()[["shop"]]
    frame["y"] = frame["shop"].str[5:].astype(int).mod(3).map("class {}".format)
    options = OPTIONS | {"input_bits": 3, "hidden": 0}
    with pytest.raises(mcdist.InputError, match="table of levels of 'shop' takes"):
        mcdist.train(frame, max_bytes=20, **options)
    run = mcdist.train(frame, max_bytes=80, **options)
    assert (run.predict(frame) == frame["y"]).all()
    for suffix in ("c", "json", "onnx"):
        mcdist.export_model(run, tmp_path / f"model.{suffix}")
    frame = pd.concat([frame.drop_duplicates(), pd.DataFrame({"shop": [None, "Shop 999"]})])
    rows, expected = encode_c_rows(tmp_path, frame), run.predict(frame).tolist()
    results = predict_on_host(tmp_path, rows)
    assert np.array(run.encoding.classes)[results[:, 0]].tolist() == expected
    assert predict_with_onnx(tmp_path / "model.onnx", frame)[0] == expected
    assert np.array_equal(results, predict_with_quantized_json(tmp_path / "model.json", frame))
    assert 20 < measure_flash(tmp_path)[1] == run.summary["model_bytes"] <= 80
    assert np.array_equal(results, predict_on_emulator(tmp_path, rows))
