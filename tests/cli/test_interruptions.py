"""Real drivers, real workers and real signals. MCDIST_KILLS=100 makes the kills thorough."""

import itertools
import json
import os
import random
import signal
import time

import pytest
from sklearn import datasets

import mcdist
from tests.cli.support import get_sample_count, load_final_result, start_driver
from tests.runtime.support import wait_until
from tests.support import (
    IRIS,
    invoke_mcdist,
    make_checkerboard,
    read_cli_summary,
    run_mcdist,
    write_table,
)

pytestmark = [pytest.mark.slow, pytest.mark.service]
KILLS = int(os.environ.get("MCDIST_KILLS", 2))
# Of the uninterrupted runs. By default, only the killed run has 1 or 2 workers.
WORKER_COUNTS = "321" if "MCDIST_KILLS" in os.environ else "3"
JOBS = {
    "paper": "--method paper --hidden 4 --cost mse --samples 4e6 --keep 50 --max-rounds 4",
    "ties": "--method paper --hidden 2 --activation step --cost error --samples 3e6 --max-rounds 4",
    "mcmc": "--chains 6 --sweeps 3000",
    "experts": "--sweeps 300",
    "zoom": "--method zoom --hidden 4 --chains 50 --vote 2",
    "cascade": "--cascade balanced --hidden 2 --cost f1 --chains 5",
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.every_case] if name == "experts" else [])
        for name in JOBS
    ]
)
def job(request, tmp_path):
    table = datasets.make_blobs(250, 3, centers=5, cluster_std=2, random_state=0)
    table = {"cascade": table, "experts": make_checkerboard(2400)}.get(request.param, IRIS)
    data = write_table(tmp_path / "table.csv", *table)
    return ["train", data, "--target", "y", *JOBS[request.param].split()]


def test_result_is_invariant_to_workers_and_kills(job, tmp_path):
    for workers in WORKER_COUNTS:
        run_mcdist(*job, "--run", tmp_path / workers, "--workers", workers)
    expected, *others = (load_final_result(tmp_path / workers) for workers in WORKER_COUNTS)
    assert all(result == expected for result in others)
    assert bool(expected["experts"]) == (JOBS["experts"].split() == job[4:])

    generator, worker_counts, kills, attempt = random.Random(0), itertools.cycle("211"), 0, 0
    while kills < KILLS:
        run, attempt = tmp_path / f"killed-{attempt}", attempt + 1
        while kills < KILLS:
            before = get_sample_count(run)
            with start_driver(
                *job, "--run", run, "--continue", "--workers", next(worker_counts)
            ) as process:
                wait_until(lambda: process.poll() is not None or get_sample_count(run) > before)  # noqa: B023
                time.sleep(generator.uniform(0, 0.25))
                process.kill()
            status = mcdist.status(run)
            assert status["samples"] >= before  # no checkpointed work is lost
            if status["status"] != "interrupted":
                break
            kills += 1
        invoke_mcdist("resume", run, "--workers", 1)
        assert load_final_result(run) == expected


@pytest.mark.parametrize(("name", "workers"), [("SIGINT", 2), ("SIGTERM", 1), ("SIGUSR1", 2)])
def test_live_run_is_readable_locked_and_saved_on_signal(name, workers, tmp_path):
    data, run = write_table(tmp_path / "iris.csv", *IRIS), tmp_path / "run"
    endless = ["--method", "paper", "--hidden", 4, "--cost", "mse", "--samples", "1e12", "--json"]
    with start_driver(
        "train", data, "--target", "y", "--run", run, "--workers", workers, *endless
    ) as process:
        sample_count = wait_until(lambda: get_sample_count(run))
        assert read_cli_summary("status", run)["status"] == "running"
        assert "another driver" in run_mcdist("resume", run, status=2).stderr
        assert len(mcdist.load(run).predict(data)) == 150
        process.send_signal(getattr(signal, name))
        stdout, stderr = process.communicate()
    assert process.returncode == 75 and "mcdist resume" in stderr and "Traceback" not in stderr
    assert json.loads(stdout)["status"] == "interrupted" == mcdist.status(run)["status"]
    assert (
        mcdist.resume(run, time="0.1s", workers=1).summary["samples"]
        > json.loads(stdout)["samples"]
        >= sample_count
    )
