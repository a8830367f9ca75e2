"""The emulator, the host, JSON and ONNX against `predict`, on real tables and on extreme inputs."""

import json

import numpy as np
import pandas as pd
import pytest

import mcdist
from tests.export.quantized_support import (
    encode_c_rows,
    measure_flash,
    predict_on_emulator,
    predict_on_host,
    predict_with_quantized_json,
    run_command,
)
from tests.export.support import load_dataset, predict_with_onnx

pytestmark = pytest.mark.service

SPECIES = ["Adelie", "Chinstrap", "Gentoo"]
COSTS = pd.DataFrame([[0, 1, 4], [30, 0, 9], [2, 1, 0]], SPECIES, SPECIES)
COLUMN_COSTS = pd.DataFrame(
    [[0, "0.001*body_mass_g", 1], ["bill_depth_mm", 0, 9], [2, 1, 0]], SPECIES, SPECIES
)
COST_COLUMNS = ["body_mass_g", "bill_depth_mm"]
MODELS = {
    "ternary sign": ("breast_cancer", {"bits": 2, "activation": "sign", "cost": "f1"}),
    "coarse inputs": ("wine", {"bits": 3, "input_bits": 2, "activation": "step", "vote": 3}),
    "missing values and categories": ("penguins", {"bits": 8, "cost": "balanced-error"}),
    "no units": ("digits", {"bits": 8, "hidden": 0}),
    "cascade": ("digits", {"max_bytes": 700, "cascade": "balanced", "cost": "balanced-error"}),
    "matrix": ("penguins", {"max_bytes": 60, "cost": "matrix", "matrix": COSTS}),
    "cost columns": ("penguins", {"bits": 4, "cost": "matrix", "matrix": COLUMN_COSTS}),
    "numbers": ("diabetes", {"max_bytes": 100, "vote": 2, "target": ["target", "bmi"]}),
}


def append_extreme_rows(frame, inputs):
    """Return `frame` and more rows, with extreme, zero or missing numbers and new categories."""
    random = np.random.default_rng(0)
    extremes = frame.sample(60, random_state=0).reset_index(drop=True)
    for name in inputs:
        if frame[name].dtype.kind in "fi":
            choices = [1e18, -1e18, 0, 2**31 - 1, -(2**31), 3 * frame[name].max()]
            choices += [np.nan] * (name not in COST_COLUMNS)
            extremes[name] = [1e18, -1e18, *random.choice(choices, len(extremes) - 2)]
        else:
            extremes.loc[::3, name] = "unheard of"
    return pd.concat([frame, extremes], ignore_index=True)


@pytest.mark.parametrize(("name", "options"), MODELS.values(), ids=MODELS)
def test_quantized_exports_match_predict_exactly(name, options, tmp_path):
    options = {"target": -1, "sweeps": 60, "workers": 1, "run": tmp_path / "run"} | options
    frame, has_cost_columns = load_dataset(name), options.get("matrix") is COLUMN_COSTS
    frame = frame.dropna(subset=COST_COLUMNS) if name == "penguins" else frame
    if "matrix" in options:
        options["matrix"].to_csv(tmp_path / "costs.csv")
        options["matrix"] = tmp_path / "costs.csv"
    mcdist.train(frame, **options)
    trained = mcdist.load(tmp_path / "run")
    for suffix in ("c", "json", "onnx"):
        mcdist.export_model(trained, tmp_path / f"model.{suffix}")
    frame = append_extreme_rows(
        frame.head(600), [column.name for column in trained.encoding.columns]
    )
    rows, predicted = encode_c_rows(tmp_path, frame), trained.predict(frame)

    results = predict_on_emulator(tmp_path, rows, *["-lgcc"] * has_cost_columns)
    assert np.array_equal(results, predict_on_host(tmp_path, rows))
    assert np.array_equal(results, predict_with_quantized_json(tmp_path / "model.json", frame))
    labels, numbers = predict_with_onnx(tmp_path / "model.onnx", frame)
    assert labels == predicted.tolist()
    if classes := trained.encoding.classes:
        assert np.array(classes)[results[:, 0]].tolist() == predicted.tolist()
        assert np.mean(predicted[:-60] == frame.iloc[:-60, -1]) > 0.8
        assert numbers == pytest.approx(trained.predict_proba(frame), abs=1e-4)
    else:
        targets = json.loads((tmp_path / "model.json").read_text())["targets"]
        factors = [10.0 ** target["decimals"] for target in targets]
        assert np.array_equal(results[:, 1:] / factors, predicted)
    assert (
        measure_flash(tmp_path)[1]
        == trained.summary["model_bytes"]
        <= options.get("max_bytes", np.inf)
    )


def test_small_network_needs_under_600_flash_bytes_and_no_library(tmp_path):
    frame = load_dataset("breast_cancer").iloc[:, [0, 1, 4, 8, 9, -1]]
    trained = mcdist.train(frame, target=-1, bits=4, hidden=16, sweeps=60, workers=1)
    mcdist.export_model(trained, tmp_path / "model.c")
    assert sum(measure_flash(tmp_path)) <= 600
    assert not run_command(
        "arm-none-eabi-nm", "--undefined-only", "model.o", directory=tmp_path
    ).stdout


def test_special_names_compile_as_string_literals(tmp_path):
    trained = mcdist.train(load_dataset("awkward"), target=-1, bits=4, sweeps=5, workers=1)
    mcdist.export_model(trained, tmp_path / "model.c")
    assert measure_flash(tmp_path)[1] == trained.summary["model_bytes"]
