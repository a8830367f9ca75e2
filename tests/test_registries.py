"""A method, a cost or an activation is one entry, and nothing else knows its name."""

import ast
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from mcdist.methods.registry import METHODS
from mcdist.model.activations import ACTIVATIONS
from mcdist.model.costs import COSTS
from tests import oracle
from tests.runtime.support import ROOT, build_environment
from tests.support import write_table


@pytest.mark.slow
def test_toy_method_cost_and_activation_need_only_registry_entries(tmp_path):
    def run_toy_cli(line, status=0):
        command = [sys.executable, "-m", "tests.toy_entries", *line.split()]
        process = subprocess.run(
            command, cwd=tmp_path, env=build_environment(), capture_output=True, text=True
        )
        assert process.returncode == status, process.stderr
        return process.stdout + process.stderr

    inputs = np.linspace(-2, 2, 40)[:, None]
    targets = 3 * inputs[:, 0].clip(-1, 1) + 0.01
    write_table(tmp_path / "t.csv", inputs, targets)
    train = (
        "train t.csv --target y --workers 1 --no-scale --hidden 1 --activation clip --cost slack"
    )
    assert "--draw-count goes with --method toy" in run_toy_cli(
        f"{train} --method zoom --draw-count 5", 2
    )
    assert "500 random draws" in run_toy_cli(f"{train} --slack 0.25 --draw-count 500 --bounds 4")
    summary = json.loads(
        run_toy_cli("resume runs/t --draw-count 90000 --workers 1 --json").splitlines()[0]
    )
    assert (summary["method"], summary["samples"]) == ("toy", 90_000)

    weights = np.loadtxt(run_toy_cli("weights runs/t").splitlines()[1:5], delimiter=",", usecols=1)
    outputs = oracle.compute_outputs((1, 1, 1), lambda z: z.clip(-1, 1), weights, inputs)[:, 0]
    expected = np.maximum(abs(outputs - targets) - 0.25, 0).mean()
    assert summary["train_cost"] == pytest.approx(expected, abs=1e-5) and expected < 0.1
    run_toy_cli("report runs/t -o t.html")
    run_toy_cli("export runs/t -o t.c")
    assert "--slack" in (tmp_path / "t.html").read_text()


def find_compared_strings(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            is_lookup = isinstance(node.ops[0], ast.In | ast.NotIn)
            for side in node.comparators if is_lookup else [node.left, *node.comparators]:
                for item in getattr(side, "elts", [side]):
                    yield getattr(item, "value", None) if isinstance(item, ast.Constant) else None


@pytest.mark.slow
def test_registry_names_are_never_compared():
    """Only the migrations may compare one, since the formats that they read are fixed."""
    names = {*METHODS, *COSTS, *ACTIVATIONS}
    for path in (ROOT / "mcdist").rglob("*.py"):
        if path.name != "migrations.py" and "cluster" not in path.parts:  # Dask has an "error"
            assert not names & set(find_compared_strings(path.read_text())), path
    for path in (ROOT / "mcdist").rglob("*.jinja"):
        compared = re.findall(r'(?:[=!]= *| in \()"([^"]+)"', path.read_text())
        assert not names & set(compared), path
