"""Tests against a private Slurm instance, so that no job can reach a real queue."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from mcdist.errors import InputError, RunError
from mcdist.runtime.cluster import jobs
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.pool import open_pool
from tests.deploy.support import (
    SEARCH,
    SHELL_METACHARACTERS,
    STUDY,
    TABLE,
    assert_reference_experts,
    assert_reference_weights,
    compute_reference_results,
    read_results,
    read_status,
    run_mcdist,
    start_mcdist,
    wait_for_exit,
    wait_for_search,
    write_study_table,
)
from tests.runtime.stubs import LookupTask, StubData
from tests.runtime.support import (
    ROOT,
    build_environment,
    is_port_open,
    list_listening_addresses,
    wait_until,
)

pytestmark = pytest.mark.service


@pytest.fixture(scope="module", autouse=True)
def slurm():
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        pytest.skip("needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    ports = range(17000 + 3 * (os.getpid() % 1000), 30000, 3)
    port = next(first for first in ports if not any(is_port_open(first + i) for i in range(3)))
    state = f"{tempfile.gettempdir()}/mcdist-slurm-{port}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_TEST_DIR", state)
        patch.setenv("SLURM_TEST_PORT", str(port))
        patch.setenv("SLURM_CONF", f"{state}/slurm.conf")
        patch.setenv("PYTHONPATH", str(ROOT))
        try:
            run_command(ROOT / ".ci/slurm-up.sh", "up")
            yield
        finally:
            run_command(ROOT / ".ci/slurm-up.sh", "down")


@pytest.fixture(autouse=True)
def temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    run_command("scancel", "--me")
    wait_until(lambda: not list_jobs())


def run_command(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def list_jobs(*filters):
    return run_command("squeue", "--noheader", "--format=%i", *filters).split()


def test_lost_jobs_are_replaced_and_shutdown_cancels_all(monkeypatch):
    monkeypatch.setattr(jobs, "QUEUE_SECONDS", 0.5)
    config = ClusterConfig(cluster="slurm", workers=3, job_cpus=2, directive=("--hold",))
    with open_pool(config, StubData()) as pool:
        first = wait_until(lambda: len(ids := list_jobs()) == 2 and ids)
        wait_until(lambda: "slurm queue" in pool.get_wait_reason())
        (keys,) = Path(jobs.JOB_DIRECTORY).glob("*.pem")
        assert keys.stat().st_mode & 0o777 == 0o600
        run_command("scancel", *first)
        second = wait_until(lambda: len(ids := set(list_jobs()) - set(first)) == 2 and ids)
        run_command("scontrol", "release", ",".join(second))
        wait_until(lambda: pool.count_ready_slots() == 3)
        pool.submit_tasks([LookupTask(1)] * 9)
        assert wait_until(lambda: pool.collect_results(1))[0][1].total == 9
    assert not keys.exists()
    assert not list_jobs("--states=pending,running")


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"queue": "absent"}, InputError, "refused a worker job: .*invalid partition"),
        ({"prologue": ("exit 1",)}, RunError, "keep ending without joining"),
    ],
)
def test_permanently_failing_jobs_raise(monkeypatch, options, error_type, message):
    monkeypatch.setattr(jobs, "QUEUE_SECONDS", 0.5)
    monkeypatch.setattr(jobs, "_MAX_FAILED_STARTS", 2)
    config = ClusterConfig(cluster="slurm", workers=1, **options)
    with open_pool(config, StubData()) as pool, pytest.raises(error_type, match=message):
        wait_until(pool.count_ready_slots)


def submit_job(*args):
    return json.loads(run_mcdist("submit", "--json", *args).stdout)["job"]


def wait_for_attempt(job, attempt):
    """The job's prologue must print "Attempt"."""

    def is_searching():
        log = Path(f"mcdist-{job}.out")
        output = log.read_text() if log.exists() else ""
        assert list_jobs(), output
        return "candidates" in "".join(output.split("Attempt")[attempt:])

    wait_until(is_searching)


def test_requeued_two_node_job_matches_local_metrics_and_experts(tmp_path, monkeypatch):
    (tmp_path / SHELL_METACHARACTERS).mkdir()
    monkeypatch.chdir(tmp_path / SHELL_METACHARACTERS)
    table, run = (
        write_study_table(Path(f"-{SHELL_METACHARACTERS}.csv"), SHELL_METACHARACTERS),
        f"run {SHELL_METACHARACTERS}",
    )
    site = ["--nodes=2", "--job-cpus=1", "--walltime=30", "--prologue=echo Attempt"]
    quoting_options = [
        "--target",
        SHELL_METACHARACTERS,
        "--run",
        run,
        "--account",
        SHELL_METACHARACTERS,
    ]
    job = submit_job(*STUDY, *site, *quoting_options, "--", table)
    for attempt in (1, 2):
        wait_for_attempt(job, attempt)
        assert (
            run_command("squeue", "--steps", "--noheader", "--format=%N").split()[0] == "node[1-2]"
        )
        run_command("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: not list_jobs())
    job_info = run_command("scontrol", "show", "job", job)
    assert "JobState=COMPLETED" in job_info and "Restarts=2" in job_info
    assert f"Account={SHELL_METACHARACTERS.lower()} " in job_info
    assert (
        read_results(run)[0] == compute_reference_results()[0]
    )  # the weights' names hold the target's
    assert_reference_experts(run)
    assert not list(tmp_path.rglob("hacked"))


def test_scancel_ends_job_and_submit_continues_run():
    args = [TABLE, "--target=y", *SEARCH, "--run=run", "--workers=2", "--prologue=echo Attempt"]
    job = submit_job(*args)
    wait_for_attempt(job, 1)
    run_command("scancel", job)
    wait_until(lambda: not list_jobs())
    assert "SIGTERM" in read_status("run")["reason"]
    assert "holds a run with" in run_mcdist("submit", *args, "--seed=1", status=2).stderr
    submit_job(*args)
    wait_until(lambda: not list_jobs())
    assert_reference_weights("run")


SITE = """
jobqueue:
  slurm:
    local-directory: $SCRATCH/dask
    death-timeout: 2 minutes
    job-cpu: 99
    job-mem: 999G
    interface: ib9
    job-extra-directives: [--comment=site]
"""


def test_run_survives_cancelled_and_requeued_worker_jobs(tmp_path):
    """No node satisfies the site's settings, so a job runs only if the options override them."""
    (tmp_path / "jobqueue.yaml").write_text(SITE)
    env = build_environment(DASK_CONFIG=str(tmp_path), SCRATCH=str(tmp_path))
    cancelled = set()

    def find_active_job():
        """Return a running job whose worker has accepted a connection from the scheduler."""
        for job in set(list_jobs("--states=running")) - cancelled:
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if process.environ().get("SLURM_JOB_ID") == job and is_connected(process):
                        return job

    def is_connected(worker):
        accepted = [connection.laddr for connection in worker.net_connections() if connection.raddr]
        return worker.cwd() == os.getcwd() and list_listening_addresses([worker]).intersection(
            accepted
        )

    study = [write_study_table("study.csv"), "--target=y", *STUDY, "--run=run"]
    cluster_options = [
        "--cluster=slurm",
        "--workers=2",
        "--job-cpus=2",
        "--job-memory=800",
        "--interface=lo",
    ]
    with start_mcdist("train", *study, *cluster_options, env=env) as driver:
        wait_for_search(driver)
        assert run_command("squeue", "--noheader", "--format=%C %m %k").split() == [
            "2",
            "800M",
            "site",
        ]
        assert list(tmp_path.glob("dask/mcdist-workers-*"))
        for command in (["scancel"], ["scontrol", "requeue"], ["scancel"], ["scancel"]):
            cancelled.add(job := wait_until(find_active_job))
            run_command(*command, job)
        wait_for_exit(driver, 0)
    assert not list_jobs("--states=pending,running")
    assert read_results("run") == compute_reference_results()
    assert_reference_experts("run")
