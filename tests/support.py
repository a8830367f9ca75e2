"""Tables, problems and commands that many tests share."""

import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from click.testing import CliRunner
from sklearn import datasets

from mcdist.cli.main import cli
from mcdist.config import TrainConfig
from mcdist.methods.protocol import SchedulingLimits
from mcdist.model.examples import Examples
from mcdist.runs.request import build_network_setup
from tests.runtime.support import build_environment

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0])
IRIS = datasets.load_iris(return_X_y=True)


def make_random_examples(rows, inputs, classes=0, targets=1, weighted=False, seed=0):
    random = np.random.default_rng(seed)
    target_values = random.normal(3, 2, (rows, targets))
    if classes:
        target_values = random.permutation(np.arange(rows) % classes)[:, None].astype(float)
    weights = random.integers(1, 5, rows).astype(float) if weighted else np.ones(rows)
    return Examples(random.normal(size=(rows, inputs)).astype("f4"), target_values, weights)


def make_checkerboard(row_count, seed=0):
    """Return a low-noise regression that varies too much for one small network."""
    random = np.random.default_rng(seed)
    inputs = random.uniform(-1, 1, (row_count, 3))
    targets = np.sin(6 * inputs[:, 0] * inputs[:, 1] + 4 * np.sign(inputs[:, 2]) * inputs[:, 0])
    return inputs, targets + random.normal(0, 0.05, row_count)


def make_nonnegative(examples, has_zeros):
    return replace(examples, targets=examples.targets.clip(0 if has_zeros else 0.1))


def write_table(path, inputs, targets):
    pd.DataFrame(inputs).add_prefix("x").assign(y=targets).to_csv(path, index=False)
    return path


def build_search(inputs, targets, **options):
    return build_network_setup(inputs, TrainConfig(**options), targets).create_searches()[0]


def run_search(search, seconds=1.0, rate=0.0, slots=1, order=1):
    """Drive `search` with tasks of `seconds`. An `order` of -1 applies the results in reverse."""
    state = search.create_state()
    while tasks := search.plan_tasks(state, [], SchedulingLimits(slots, seconds, rate)):
        for result in [task.run_task(search) for task in tasks][::order]:
            state = search.apply_result(state, result)
    return state


def run_mcdist(*arguments, status=0, **options):
    command = [sys.executable, "-m", "mcdist", *map(str, arguments)]
    options.setdefault("env", build_environment())
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == status, process.stderr
    return process


def invoke_mcdist(*arguments):
    """Run a command in this process, which saves about 1.5 s of imports, and return its stdout."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def read_cli_output(*arguments, **options):
    """Return a command's stdout. It runs in a new process only if `options` has a value."""
    if any(options.values()):
        return run_mcdist(*arguments, **options).stdout
    return invoke_mcdist(*arguments)


def read_cli_summary(*arguments, **options):
    return json.loads(read_cli_output(*arguments, "--json", **options))


def read_cli_table(*arguments, **options):
    return pd.read_csv(io.StringIO(read_cli_output(*arguments, **options)))
