"""Pickles as versioned data, and the pickles that release 0.2.0 wrote.

make_format_2_pickles.py wrote the archive from commit 1a604e1. Never regenerate it from later code.
test_format_2.py covers that release's estimators without `start`.
"""

import io
import json
import pickle
import pickletools
import subprocess
import sys
import tarfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.model import network
from tests.runtime.support import build_environment
from tests.support import IRIS

with tarfile.open(Path(__file__).with_name("format-2-pickles.tar.xz")) as archive:
    FILES = {member.name: archive.extractfile(member).read() for member in archive}
EXPECTED = json.loads(FILES["expected.json"])
INPUTS = pd.read_csv(io.BytesIO(FILES["inputs.csv"]))
LOADERS = {"pickle": pickle.load, "joblib": joblib.load}
each_loader = pytest.mark.parametrize("loader", LOADERS)


def load_released(name, loader="pickle"):
    is_bytecode = name in ("run-lambda-activation", "run-function")
    if is_bytecode and list(sys.version_info[:2]) != EXPECTED["python_version"]:
        pytest.skip("cloudpickle stores bytecode, which is specific to a Python version")
    return LOADERS[loader](io.BytesIO(FILES[f"{name}.{loader}"]))


def find_module_names(content):
    """Return the mcdist modules that the pickle `content`, or a pickle within it, names."""
    names = set()
    for _, argument, _ in pickletools.genops(content):
        if isinstance(argument, str) and argument.startswith("mcdist."):
            names.add(argument)
        elif isinstance(argument, bytes) and argument.startswith(b"\x80\x05\x95"):
            names |= find_module_names(argument)
    return names


@each_loader
@pytest.mark.parametrize("name", [name for name in EXPECTED["predictions"] if name != "minimum"])
def test_released_pickle_reproduces_predictions(name, loader):
    model = load_released(name, loader)
    assert model.predict(INPUTS).tolist() == EXPECTED["predictions"][name]
    content = pickle.dumps(model)
    assert find_module_names(content) <= {"mcdist.estimators", "mcdist.runs.run"}
    assert pickle.loads(content).predict(INPUTS).tolist() == EXPECTED["predictions"][name]


@pytest.mark.parametrize("name", ["estimator-start-estimator", "estimator-start-run"])
def test_released_estimator_refits_from_start(name):
    estimator = load_released(name)
    assert estimator.fit(INPUTS, estimator.start.predict(INPUTS)).run_.summary["sizes"][1] == 2


@each_loader
def test_released_minimum_and_function_run_load(loader):
    minimum, run = load_released("minimum", loader), load_released("run-function", loader)
    assert minimum.parameters == EXPECTED["predictions"]["minimum"]
    for copy in (run, pickle.loads(pickle.dumps(run))):
        assert (copy.weight_names, copy.summary["train_cost"]) == (["a"], minimum.cost)


def test_released_pickle_ignores_current_class_at_old_path(monkeypatch):
    monkeypatch.setattr(network, "Network", None)
    assert load_released("run-cascade").summary["sizes"] == [3, 2, 1]
    assert network.Network is None


@each_loader
def test_truncated_released_pickle_leaves_current_classes_visible(loader):
    expected, content = network.Network, FILES[f"run-cascade.{loader}"]
    with pytest.raises((EOFError, pickle.UnpicklingError)) as error:
        LOADERS[loader](io.BytesIO(content[: content.index(b"Labelled") + 200]))
    assert error.traceback and network.Network is expected


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_estimator_pickle_round_trips_without_training_rows(protocol):
    estimator = mcdist.MonteCarloClassifier(3, sweeps=10, chains=1).fit(*IRIS)
    expected = estimator.predict_proba(IRIS[0])
    content = pickle.dumps(estimator, protocol)
    assert estimator.run_.subsets["train"].inputs[:5].tobytes() not in content
    np.testing.assert_array_equal(pickle.loads(content).predict_proba(IRIS[0]), expected)


def test_newer_format_is_rejected():
    run = load_released("run-cascade")
    state = run.__getstate__()
    state["setup"]["format"] += 1
    with pytest.raises(mcdist.InputError, match="upgrade mcdist"):
        run.__setstate__(state)
    with pytest.raises(mcdist.InputError, match="upgrade mcdist"):
        mcdist.MonteCarloRegressor().__setstate__({"format": state["setup"]["format"]})


@pytest.mark.slow
def test_migration_is_imported_only_by_released_pickle():
    script = """if True:
        import pickle, sys
        pickle.load(sys.stdin.buffer)
        assert "mcdist.runs.legacy_pickles" not in sys.modules
        assert pickle.load(sys.stdin.buffer).run_.summary["task"] == "regress"
    """
    name = "estimator-start-run"
    content = pickle.dumps(load_released(name)) + FILES[f"{name}.pickle"]
    command = [sys.executable, "-c", script]
    subprocess.run(command, input=content, env=build_environment(), check=True)
