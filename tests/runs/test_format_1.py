"""Runs that release 0.1.0 wrote, of every kind and stage. Never regenerate the archive."""

import json
import runpy
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdist

ARCHIVE = Path(__file__).with_name("format-1-runs.tar.xz")
with tarfile.open(ARCHIVE) as archive:
    EXPECTED = json.load(archive.extractfile("./expected.json"))
NETWORKS = [name for name in EXPECTED if not name.startswith("minimize")]
FUNCTIONS = [name for name in EXPECTED if name.startswith("minimize")]
BOUNDS = [(-5, 5)] * 2

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def expected(name, archive_directory, tmp_path, monkeypatch):
    for run_name in {name, "zoom"}:  # which is the start of another
        shutil.copytree(archive_directory / run_name, tmp_path / run_name)
    for file in ("table.csv", "own.py"):
        shutil.copy(archive_directory / file, tmp_path)
    monkeypatch.chdir(tmp_path)
    return EXPECTED[name]


def get_custom_functions(expected):
    return {role: spec for role, spec in expected["options"].items() if ".py:" in str(spec)}


def test_archive_holds_all_state_types(archive_directory):
    types = set()
    for file in archive_directory.glob("*/checkpoints/*/zarr.json"):
        json.loads(file.read_text(), object_hook=lambda item: types.add(item.get("type")))
    assert len(types - {None}) == 13


@pytest.mark.parametrize("name", [name for name in NETWORKS if "predictions" in EXPECTED[name]])
@pytest.mark.every_case
def test_run_reproduces_predictions_report_and_export(name, expected):
    run = mcdist.load(name, **get_custom_functions(expected))
    assert expected["summary"].items() <= run.summary.items()
    result = run.predictions(
        pd.read_csv("table.csv")[:40], probabilities=bool(run.encoding.classes)
    )
    assert list(result) == list(expected["predictions"])
    for column, values in expected["predictions"].items():
        uses_numpy = column.startswith("probability")  # its exp differs between processors
        assert result[column].tolist() == (pytest.approx(values, 1e-14) if uses_numpy else values)
    assert run.evaluate("table.csv")["cost"] == pytest.approx(expected["evaluated"], 1e-12)
    mcdist.write_report(run, "report.html")
    assert "<svg" in Path("report.html").read_text()
    mcdist.export_model(run, "model.json")
    member = json.loads(Path("model.json").read_text())["nodes"][0]["voters"][0]
    assert member[0]["weights"][0][0] == run.weights()["estimate"][0]


@pytest.mark.parametrize("name", NETWORKS + FUNCTIONS)
def test_run_resumes(name, expected):
    before, functions = expected["summary"], get_custom_functions(expected)
    if name in FUNCTIONS:
        functions = {"cost": runpy.run_path("own.py")["bowl"]}
    budget = {"chains": 9} if before["method"] == "zoom" and name != "zoom-timed" else {}
    run = mcdist.resume(name, workers=1, **functions, **budget)
    after = mcdist.status(name)
    assert after["status"] in ("converged", "stopped") and after["samples"] >= before["samples"]
    if "unbroken" in expected:
        assert run.weights()["estimate"].tolist() == expected["unbroken"]
    elif before["status"] == "interrupted" and before["train_cost"] is not None:
        cost_key = "validation_cost" if before.get("validation_chose") else "train_cost"
        assert after[cost_key] <= before[cost_key] + 0.02 * abs(before[cost_key])
    if name in NETWORKS:
        assert len(mcdist.load(name, **functions).predict("table.csv")) == 240


@pytest.mark.parametrize("name", NETWORKS)
def test_original_options_continue_run(name, expected):
    options = expected["options"] | {"run": name, "continues": True, "workers": 1}
    run = mcdist.train("table.csv", **options)
    assert run.summary["method"] == expected["summary"]["method"]
    assert run.summary["samples"] >= expected["summary"]["samples"]
    with pytest.raises(mcdist.InputError, match="holds a run with"):
        mcdist.train("table.csv", **options, seed=1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_minimize_continues_run(name, expected):
    quadratic = runpy.run_path("own.py")["bowl"]
    result = mcdist.minimize(quadratic, BOUNDS, run=name, workers=1, **expected["options"])
    np.testing.assert_allclose(result.x, [1, -2], atol=0.1)
    assert mcdist.load(name).weights()["estimate"].tolist() == result.x.tolist()
