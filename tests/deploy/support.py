"""Two short command-line runs, and their uninterrupted results as references."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.cli.support import load_experts
from tests.runtime.support import ROOT, build_environment, start_python
from tests.support import invoke_mcdist, make_checkerboard, read_cli_output

TABLE = ROOT / "deploy" / "example.csv"
SEARCH = ["--method=paper", "--hidden=2", "--cost=mse", "--bounds=3", "--samples=2e7", "--keep=100"]
STUDY = ["--cv=3", "--shuffles=4", "--sweeps=50"]  # with the default method and local experts
SHELL_METACHARACTERS = """a b'c"d $(touch hacked) `touch hacked` $HOME #%j"""


def build_train_args(run, *options):
    return ["train", TABLE, "--target=y", *SEARCH, "--run", run, *options]


def run_mcdist(*args, status=0, env=None):
    command = [sys.executable, "-m", "mcdist", *map(str, args)]
    process = subprocess.run(
        command, env=env or build_environment(), capture_output=True, text=True
    )
    assert process.returncode == status, process.stderr
    return process


def start_training(run, *options, **start_options):
    return start_mcdist(*build_train_args(run, *options), **start_options)


def start_mcdist(*args, env=None, short_timeouts=False):
    """Start the command `args`. With `short_timeouts`, peers time out within seconds."""
    program = ["-c", _SHORT_TIMEOUT_PROGRAM] if short_timeouts else ["-m", "mcdist"]
    return start_python(*program, *args, env=env)


_SHORT_TIMEOUT_PROGRAM = """
from mcdist.cli.main import main
from mcdist.runtime.cluster import worker_registry
from mcdist.runtime.storage import bucket, s3
worker_registry.HEARTBEAT_TIMEOUT_SECONDS = 3
s3.RETRY_SECONDS, bucket.LEASE_SECONDS = 1, 2
main()
"""


def wait_for_search(driver):
    """Return at the first progress line, when nearly all of the search remains."""
    output = []
    for line in driver.stderr:
        if "candidates" in line:
            return
        output.append(line)
    raise AssertionError("".join(output))


def wait_for_exit(driver, status):
    """Assert that `driver` exits with `status`, and return the rest of its stderr."""
    output = driver.stderr.read()
    assert driver.wait() == status, output
    assert "Traceback" not in output
    return output


def read_status(run, env=None):
    return json.loads(read_cli_output("status", run, "--json", env=env))


def assert_reference_weights(run, env=None):
    assert read_cli_output("weights", run, env=env) == _compute_reference_weights()


@functools.cache
def _compute_reference_weights():
    with tempfile.TemporaryDirectory() as run:
        invoke_mcdist(*build_train_args(run, "--workers=1"))
        return invoke_mcdist("weights", run)


def write_study_table(path, target="y"):
    header = 'a,b,c,"{}"'.format(target.replace('"', '""'))
    table = np.column_stack(make_checkerboard(2400))
    np.savetxt(path, table, "%.4f", ",", header=header, comments="")
    return path


def read_results(run, env=None):
    summary = read_status(run, env)
    names = ("train_cost", "folds", "p_value", "unshuffled_cost", "shuffle_costs")
    return {name: summary[name] for name in names}, read_cli_output("weights", run, env=env)


def compute_reference_results():
    return _train_reference_study()[0]


def assert_reference_experts(run):
    expected = _train_reference_study()[1]
    assert expected and load_experts(run) == expected


@functools.cache
def _train_reference_study():
    with tempfile.TemporaryDirectory() as directory:
        table, run = write_study_table(Path(directory, "study.csv")), Path(directory, "run")
        invoke_mcdist("train", table, "--target=y", *STUDY, "--run", run, "--workers=1")
        return read_results(run), load_experts(run)
