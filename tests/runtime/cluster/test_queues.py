"""Batch systems that cannot be installed, simulated by scripts that print the same output."""

import os
from pathlib import Path

import pytest

from mcdist.errors import InputError, RunError
from mcdist.runtime.cluster import jobs
from mcdist.runtime.cluster.queues import query_job_states
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.pool import open_pool
from tests.runtime.stubs import StubData
from tests.runtime.support import wait_until


@pytest.fixture
def install_command(tmp_path, monkeypatch):
    def install(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(jobs, "QUEUE_SECONDS", 0.1)
    return install


SGE_LINE = "  {} 0.55500 mcdist-wor me   {}   01/04/2027 10:00:00      1"
LISTINGS = [
    ("slurm", "squeue", "{},{}", ["Priority", "JobHeldAdmin", "launch failed requeued held"]),
    ("pbs", "qstat", "{}.head  me  workq  mcdist-wo*  --  1  4  8gb 00:30 {}   -- ", "QHC"),
    ("sge", "qstat", SGE_LINE, ["qw", "hqw", "Eqw"]),
    (
        "lsf",
        "bjobs",
        "{}  me  {}  normal  head  worker  Jan  4 10:00",
        ["PEND", "PSUSP", "EXIT"],
    ),
    ("htcondor", "condor_q", " {}.0  me  1/4  10:00  0+00:00:00 {}  0  0.0 sh -c", "IRH"),
]


@pytest.mark.parametrize(("cluster", "name", "line", "codes"), LISTINGS)
def test_queue_listing_is_parsed(install_command, cluster, name, line, codes):
    lines = [line.format(number, code) for number, code in enumerate(codes, 1)]
    install_command(name, "\n".join(["cat <<END", "JOBID USER STATE", *lines, "END"]))
    second = "live" if cluster == "htcondor" else "held"
    assert query_job_states(cluster) == {"1": "live", "2": second, "3": "failed"}


def test_empty_lsf_queue_differs_from_unresponsive_lsf(install_command):
    install_command("bjobs", "echo 'No unfinished job found' >&2; exit 255")
    assert query_job_states("lsf") == {}
    install_command("bjobs", "echo 'LSF is down. Please wait ...' >&2; exit 255")
    assert query_job_states("lsf") is None


def wait_for_workers(cluster):
    with open_pool(ClusterConfig(cluster=cluster, workers=1, interface="lo"), StubData()) as pool:
        wait_until(pool.count_ready_slots)


@pytest.mark.slow
def test_lsf_rejection_reason_is_reported(install_command):
    install_command("bsub", "grep -q BSUB && echo 'long: No such queue.' >&2; exit 255")
    with pytest.raises(InputError, match=r"refused a worker job: long: No such queue\.$"):
        wait_for_workers("lsf")


@pytest.mark.parametrize(
    ("state", "message", "submitted"),
    [("Eqw", "keep ending without joining", 2), ("hqw", "stays held", 1)],
)
@pytest.mark.slow
def test_jobs_stuck_in_queue_raise(install_command, monkeypatch, state, message, submitted):
    monkeypatch.setattr(jobs, "_MAX_FAILED_STARTS", 2)
    monkeypatch.setattr(jobs, "HELD_SECONDS", 0.1)
    install_command("qsub", "echo 'Your job 7 has been submitted' | tee -a submitted")
    install_command("qstat", f"echo '{SGE_LINE.format(7, state)}'")
    install_command("qdel", "echo $1 >> cancelled")
    with pytest.raises(RunError, match=message):
        wait_for_workers("sge")
    assert len(Path("submitted").read_text().splitlines()) == submitted
    assert Path("cancelled").read_text().split() == ["7"] * submitted
