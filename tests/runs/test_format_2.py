"""Runs and pickled estimators that release 0.2.0 wrote, of every method and in every stage.

make_format_2_runs.py wrote the archive from commit 1a604e1. Never regenerate it from later code.
"""

import hashlib
import json
import pickle
import shutil
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist import serialization
from tests.export.support import READERS

ARCHIVE = Path(__file__).with_name("format-2-runs.tar.xz")
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile(archive.next()))  # expected.json is the first member
RUNS, PICKLES = EXPECTED["runs"], EXPECTED["pickles"]
PAUSED_RUNS = [name for name in RUNS if "resumed" in RUNS[name]]

# Keys that release 0.2.0 wrote and that later releases may ignore, by stored type name.
RETIRED_KEYS = {
    "mcmc.tuning": {
        "band_rows",
        "band_trend",
        "disagreement",
        "even_output_shape",
        "freedom",
        "outlier_loss",
        "rows_per_freedom",
        "smallest_core",
    },
    "mcmc.chain": {"misses"},
    "mcmc.draws": {"noise"},
    "zoom.polish": {"slope", "last_step", "memory"},
}
# The export formats whose outputs are compared with `predict`. The readers of JSON and C take
# floating-point models only.
COMPARED_EXPORTS = {
    "mcmc-default-regression": ("json", "onnx", "c"),
    "mcmc-two-targets": ("json", "onnx"),
    "mcmc-matrix": ("json", "onnx", "c"),
    "mcmc-cascade": ("json", "onnx"),
    "mcmc-regression-sampling": ("json", "onnx"),
    "zoom-sharpe": ("json", "onnx"),
    "anneal-regression": ("onnx",),
    "anneal-matrix": ("onnx",),
}
# The limit on a resumed run's training cost over release 0.2.0's, where the weights may differ.
# Another seed gives ratios of up to 1.2.
MAX_COST_RATIO = 1.3

# NumPy's exp, log and tanh differ in the last bit between processors.
NUMPY_MATCHES_ARCHIVE = all(
    getattr(np, name)(np.linspace(0.01, 5, 200)).tolist() == values
    for name, values in EXPECTED["numpy_probe"].items()
)


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-2")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def enter_archive_directory(archive_directory, monkeypatch):
    monkeypatch.chdir(archive_directory)


def assert_columns_equal(actual, expected, may_use_numpy_functions):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        if may_use_numpy_functions(name) and not NUMPY_MATCHES_ARCHIVE:
            np.testing.assert_allclose(actual[name], values, rtol=1e-14, err_msg=name)
        else:
            assert actual[name].tolist() == values, name


def has_changed_likelihood(expected):
    """Whether a later release may sample the run's remaining draws from another likelihood."""
    options, method = expected["options"], expected["summary"]["method"]
    if method == "mcmc" and options["target"] == "y":
        return True
    return method in ("mcmc", "anneal") and "row_weight" in options


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.every_case
def test_run_reproduces_summary_weights_predictions_report_and_exports(name, tmp_path):
    expected = RUNS[name]
    run = mcdist.load(f"runs/{name}", **expected["functions"])
    assert {key: run.summary[key] for key in expected["summary"]} == expected["summary"]

    if "weight_digests" in expected:
        weight_table = run.weights()
        for column, digest in expected["weight_digests"].items():
            text = json.dumps(np.asarray(weight_table[column]).tolist())
            assert hashlib.sha256(text.encode()).hexdigest() == digest, column
    if "predictions" in expected:
        assert_columns_equal(
            run.predictions("predict.csv", **expected["prediction_options"]),
            expected["predictions"],
            lambda column: column.startswith("probability") or "sharpe" in name,
        )
    if expected["has_report"]:
        mcdist.write_report(run, tmp_path / "report.html")
        assert "<svg" in (tmp_path / "report.html").read_text()
    for export_format in expected["export_formats"]:
        mcdist.export_model(run, tmp_path / f"model.{export_format}")
        assert (tmp_path / f"model.{export_format}").stat().st_size > 0


@pytest.mark.service
@pytest.mark.parametrize(
    ("name", "export_format"),
    [(name, each) for name, formats in COMPARED_EXPORTS.items() for each in formats],
)
def test_export_matches_stored_predictions(name, export_format, tmp_path):
    export_path, columns = tmp_path / f"model.{export_format}", RUNS[name]["predictions"]
    mcdist.export_model(f"runs/{name}", export_path)
    text_columns = ["flag", "grade"] if export_format == "onnx" else ["flag"]
    table = pd.read_csv("predict.csv", dtype=dict.fromkeys(text_columns, str))
    labels, numbers = READERS[export_format](export_path, table)
    if probabilities := [columns[key] for key in columns if key.startswith("probability")]:
        assert labels == columns["prediction"]
        np.testing.assert_allclose(numbers, np.transpose(probabilities), atol=1e-4)
    else:
        expected = list(columns.values())[: np.size(RUNS[name]["options"]["target"])]
        np.testing.assert_allclose(numbers, np.transpose(expected), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAUSED_RUNS)
def test_paused_run_resumes_to_released_result(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # which would dominate the time
    expected, resumed = RUNS[name], RUNS[name]["resumed"]
    run_path = shutil.copytree(f"runs/{name}", tmp_path / "run")
    run = mcdist.resume(run_path, workers=1, **expected["functions"])
    summary = mcdist.status(run_path)
    assert summary["status"] == resumed["summary"]["status"]
    assert summary["samples"] >= expected["summary"]["samples"]
    if "time" in expected["options"]:  # a busy machine may add little to the paused model
        max_cost = max(expected["summary"]["train_cost"], resumed["summary"]["train_cost"])
        assert summary["train_cost"] <= MAX_COST_RATIO * max_cost
    elif expected["options"].get("polish"):  # release 0.2.0 had another L-BFGS implementation
        assert summary["train_cost"] <= 1.01 * resumed["summary"]["train_cost"]
    elif has_changed_likelihood(expected):
        assert summary["train_cost"] <= MAX_COST_RATIO * resumed["summary"]["train_cost"]
    else:
        assert run.weights()["estimate"].tolist() == resumed["weights"]
    if "trials" in resumed["summary"]:
        assert summary["trials"] == resumed["summary"]["trials"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("stage", ["after-fit", "after-predict"])
@pytest.mark.parametrize("name", PICKLES)
def test_pickled_estimator_reproduces_predictions_and_exports(name, stage, tmp_path):
    if "lambda" in name and list(sys.version_info[:2]) != EXPECTED["python_version"]:
        pytest.skip("cloudpickle stores bytecode, which is specific to a Python version")
    expected = PICKLES[name]
    estimator = pickle.loads(Path(f"pickles/{name}-{stage}.pickle").read_bytes())
    inputs = pd.read_csv("predict.csv").astype(expected["dtypes"])[EXPECTED["input_columns"]]

    predictions = {"predict": estimator.predict(inputs)}
    if "predict_proba" in expected["predictions"]:
        predictions["predict_proba"] = estimator.predict_proba(inputs)
    if "std" in expected["predictions"]:
        _, *outputs = estimator.predict(inputs, return_std=True, interval=0.9)
        predictions |= dict(zip(["std", "low", "high"], outputs, strict=True))
    assert_columns_equal(predictions, expected["predictions"], lambda key: key == "predict_proba")

    summary = json.loads(json.dumps(estimator.run_.summary))
    assert {key: summary[key] for key in expected["summary"]} == expected["summary"]
    assert len(estimator.run_.weights()["estimate"]) > 0
    for export_format in ("json", "onnx", "c"):
        mcdist.export_model(estimator.run_, tmp_path / f"model.{export_format}")
    assert np.array_equal(
        pickle.loads(pickle.dumps(estimator)).predict(inputs), predictions["predict"]
    )


def test_stored_type_names_and_keys_are_still_read():
    """A loader ignores an unknown key and uses the field's default, so a rename would be silent."""
    archived_keys = defaultdict(set)

    def collect_keys(item):
        if "type" in item:
            archived_keys[item["type"]] |= item.keys() - {"type"}

    for pattern in ("*/setup/zarr.json", "*/checkpoints/*/zarr.json"):
        for path in Path("runs").glob(pattern):
            json.loads(path.read_text(), object_hook=collect_keys)
    assert len(archived_keys) == 48

    mcdist.load("runs/mcmc-matrix")  # imports the modules that register the types
    current_keys = {
        name: set(serialization.get_field_keys(cls).values())
        for name, cls in serialization._CLASSES.items()
    }
    assert archived_keys.keys() <= current_keys.keys()
    for type_name, keys in archived_keys.items():
        if type_name in {run["summary"]["method"] for run in RUNS.values()}:
            keys.remove("method")  # which is written beside a method's fields
        retired_keys = RETIRED_KEYS.get(type_name, set())
        assert retired_keys <= keys, type_name
        assert keys - retired_keys <= current_keys[type_name], type_name
