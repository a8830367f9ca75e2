"""Quantisation keeps a skewed column's information, and does not reach the baselines."""

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.model.quantization.ranges import fit_quantizers
from tests.export.quantized_support import (
    encode_c_rows,
    measure_flash,
    predict_on_emulator,
    predict_with_quantized_json,
)
from tests.export.support import predict_with_onnx

OPTIONS = {"target": "y", "workers": 1, "sweeps": 200}


def make_skewed_table(row_count=800):
    amounts = np.random.default_rng(0).lognormal(4, 2.5, row_count)
    return pd.DataFrame({"amount": amounts, "y": np.where(amounts > 50, "big", "small")})


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sigma", [1.5, 2.5, 3.5])
def test_quantizers_merge_few_rows_of_skewed_column(sigma, sign):
    values = sign * np.random.default_rng(0).lognormal(0, sigma, 5000)
    parts = fit_quantizers(values, values[:0], 8, is_regression=False).parts
    _, sizes = np.unique(
        [part.compute_levels(values) for part in parts], axis=1, return_counts=True
    )
    assert sizes.max() < 0.035 * len(values)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_symmetric_column_has_one_quantizer(bits):
    values = np.random.default_rng(0).normal(size=5000)
    assert not fit_quantizers(values, values[:0], bits, is_regression=True).extras


@pytest.mark.service
def test_skewed_threshold_is_learned_and_exported_within_max_bytes(tmp_path):
    frame = make_skewed_table()
    frame.loc[:40, ["amount", "y"]] = -1e7, "big"
    run = mcdist.train(frame, max_bytes=40, **OPTIONS)
    predicted = run.predict(frame)
    assert np.mean(predicted != frame["y"]) < 0.02
    for suffix in ("c", "json", "onnx"):
        mcdist.export_model(run, tmp_path / f"model.{suffix}")
    results = predict_on_emulator(tmp_path, encode_c_rows(tmp_path, frame))
    assert np.array(run.encoding.classes)[results[:, 0]].tolist() == predicted.tolist()
    assert np.array_equal(results, predict_with_quantized_json(tmp_path / "model.json", frame))
    assert predict_with_onnx(tmp_path / "model.onnx", frame)[0] == predicted.tolist()
    assert measure_flash(tmp_path)[1] == run.summary["model_bytes"] <= 40


@pytest.mark.slow
def test_linear_effect_of_skewed_column_includes_tail():
    frame = make_skewed_table().assign(y=lambda table: 3 * table["amount"])
    run = mcdist.train(frame, bits=8, **OPTIONS)
    assert np.mean((run.predict(frame) - frame["y"]) ** 2) < 0.005 * frame["y"].var()


@pytest.mark.parametrize("test_rows", ["fraction", "table"])
@pytest.mark.parametrize("options", [{"bits": 4, "input_bits": 2}, {}], ids=str)
@pytest.mark.slow
def test_linear_baseline_sees_real_values(options, test_rows, tmp_path):
    x = np.random.default_rng(0).lognormal(0, 1, 400)
    frame = pd.DataFrame({"x": x, "y": 3 * x})
    test = 0.2 if test_rows == "fraction" else frame.head(50)
    mcdist.train(frame, test=test, cv=2, run=tmp_path / "run", **OPTIONS | options | {"sweeps": 10})
    run = mcdist.load(tmp_path / "run")
    costs = run.summary["baselines"]["linear"]
    assert max(costs[part] for part in ("train", "test", "cv")) < 1e-6
    stored = run.setup.get_baseline_examples("train")
    assert np.corrcoef(stored.inputs[:, 0], stored.targets[:, 0])[0, 1] > 0.99999
