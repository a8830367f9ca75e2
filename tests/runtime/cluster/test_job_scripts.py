"""Scripts for batch systems, checked as text and by the shell."""

import re
import shlex
import signal
import sys

import dask
import pytest

from mcdist.errors import InputError
from mcdist.runtime.cluster.job_scripts import make_job
from mcdist.runtime.cluster.jobs import JobLauncher
from mcdist.runtime.cluster_config import BATCH_SYSTEMS, ClusterConfig
from mcdist.runtime.slurm import BatchJob, parse_walltime
from tests.deploy.support import SHELL_METACHARACTERS
from tests.runtime.support import build_environment, start_process


@pytest.fixture(autouse=True)
def temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def render_worker_script(cluster, **options):
    config = ClusterConfig(cluster=cluster, workers=8, **options)
    return make_job(
        config, "tls://127.0.0.1:1", "job0", 4, ["--keys", SHELL_METACHARACTERS]
    ).job_script()


@pytest.mark.parametrize(
    ("cluster", "lines"),
    [
        ("slurm", ["#SBATCH -p long", "#SBATCH -A lab", "#SBATCH --mem=6G", "#SBATCH -t 01:00"]),
        ("pbs", ["#PBS -q long", "#PBS -A lab", "#PBS -l select=1:ncpus=4:mem=6144MB"]),
        ("sge", ["#$ -q long", "#$ -P lab", "#$ -l h_rt=01:00"]),
        ("lsf", ["#BSUB -q long", '#BSUB -P "lab"', "#BSUB -n 4", "#BSUB -W 01:00"]),
    ],
)
def test_worker_script_contains_options(cluster, lines):
    site = {"queue": "long", "account": "lab", "walltime": "01:00", "job_memory": "6G"}
    script = render_worker_script(
        cluster, directive=("-x 1",), prologue=("module load gcc",), **site
    )
    prefix = lines[0].split()[0]
    assert {*lines, f"{prefix} -x 1", "module load gcc"} <= set(script.splitlines())
    command = shlex.split(script.splitlines()[-1])
    assert command[:4] == [sys.executable, "-P", "-m", "mcdist.runtime.cluster.workers"]
    assert command[command.index("--nthreads") + 1] == "4"
    assert command[-2:] == ["--keys", SHELL_METACHARACTERS]


def test_htcondor_script_contains_options_and_escapes_macros():
    script = render_worker_script("htcondor", directive=("Requirements = (Arch == 1)",))
    assert {"Requirements = (Arch == 1)", "MY.DaskWorkerCores = 4"} <= set(script.splitlines())
    (arguments,) = re.findall("(?m)^Arguments.*", script)
    assert "$" not in arguments.replace("$(DOLLAR)", "")
    with pytest.raises(InputError, match="use --directive"):
        render_worker_script("htcondor", queue="long")


def test_site_settings_apply_and_directives_can_be_dropped():
    render_worker_script("slurm")  # loads dask-jobqueue's defaults
    site = {"jobqueue.slurm.queue": "site", "jobqueue.slurm.job-extra-directives": ["--qos=site"]}
    with dask.config.set(site):
        script = render_worker_script("slurm", directive=("--nice",), drop_directive=("--mem",))
    assert {"#SBATCH -p site", "#SBATCH --qos=site", "#SBATCH --nice"} <= set(script.splitlines())
    assert "#SBATCH --mem" not in script


SITES = [
    (
        "slurm",
        {"job-cpu": 9, "job-mem": "99G", "job-extra-directives": ["--mem=99G", "--qos=site"]},
        ["--cpus-per-task=4", "--mem=8000M", "-t 1-04:00:30", "--qos=site"],
    ),
    (
        "pbs",
        {"resource-spec": "select=1:ncpus=9:mem=99GB:ib=true"},
        ["-l select=1:ncpus=4:mem=8000MB:ib=true", "-l walltime=28:00:30"],
    ),
    ("pbs", {"resource-spec": "nodes=1:ppn=99"}, ["-l nodes=1:ppn=4,mem=8000MB"]),
    ("pbs", {"resource-spec": "select=1:ib=99"}, ["-l select=1:mem=8000MB:ncpus=4:ib=99"]),
    ("sge", {"resource-spec": "arch=x,h_vmem=99G"}, ["-l arch=x,h_vmem=2000M", "-l h_rt=28:00:30"]),
    ("lsf", {"ncpus": 9, "mem": 99e9, "lsf-units": "mb"}, ["-n 4", "-M 8389", "-W 28:01"]),
]


@pytest.mark.parametrize(("cluster", "site", "directives"), SITES)
def test_user_options_override_site_settings(cluster, site, directives):
    render_worker_script(cluster)  # loads dask-jobqueue's defaults
    site = site | {"interface": "ib9", "python": "apptainer exec a.sif python"}
    options = {"job_cpus": 4, "job_memory": "8000", "walltime": "1-04:00:30", "interface": "lo"}
    with dask.config.set({f"jobqueue.{cluster}.{key}": value for key, value in site.items()}):
        *header, command = render_worker_script(cluster, **options).splitlines()
        site_script = render_worker_script(cluster)
    actual = [line.partition(" ")[2] for line in header]
    assert set(directives) <= set(actual) and "--mem=99G" not in actual
    assert command.startswith("apptainer exec a.sif python -P ")
    assert command.endswith("--interface lo") and "ib9" not in command
    assert "99" in site_script.partition("apptainer")[0] and "--interface ib9" in site_script


def test_sge_requests_memory_per_slot():
    assert "#$ -l mem_free=2048M" in render_worker_script("sge").splitlines()
    assert "mem_free" not in render_worker_script("sge", drop_directive=("mem_free",))


def test_htcondor_drops_directives_by_substring():
    script = render_worker_script(
        "htcondor", drop_directive=("Disk", "--mem"), directive=("Disk = 1",)
    )
    assert [line for line in script.splitlines() if "Disk" in line] == ["Disk = 1"]


def test_invalid_job_memory_is_reported():
    with pytest.raises(InputError, match="--job-memory is a size"):
        render_worker_script("slurm", job_memory="plenty")


@pytest.mark.parametrize("cluster", BATCH_SYSTEMS)
def test_missing_submit_command_is_reported(cluster, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="not on PATH"):
        JobLauncher(ClusterConfig(cluster=cluster, workers=1, interface="lo"), [])


def test_batch_job_accepts_site_directives():
    job = BatchJob(
        nodes=2,
        job_memory="4G",
        walltime="6",
        directive=("--mem-per-cpu=1G",),
        drop_directive=("--mem",),
    )
    lines = job.render_script(["train"], "/").splitlines()
    assert {"#SBATCH --nodes=2", "#SBATCH --mem-per-cpu=1G"} <= set(lines)
    assert "#SBATCH --signal=B:USR1@60" in lines
    assert "#SBATCH --mem=4G" not in lines
    for fields in ({"queue": "a\ntouch hacked"}, {"directive": ("--nice\ntouch hacked",)}):
        with pytest.raises(InputError, match="one line"):
            BatchJob(**fields).render_script(["train"], "/")


def test_walltime_parses_slurm_formats():
    texts = ["5", "5:30", "1:00:30", "1-1", "1-0:30", "2-0:0:5"]
    assert list(map(parse_walltime, texts)) == [300, 330, 3630, 90000, 88200, 172805]
    with pytest.raises(InputError, match="--walltime"):
        parse_walltime("2h")


DRIVER = """
import signal, sys, time
for signum in signal.SIGUSR1, signal.SIGTERM:
    if sys.argv[1] != "uncaught":
        signal.signal(signum, lambda *_: (time.sleep(0.2), sys.exit(int(sys.argv[1]))))
print(sys.argv[2], flush=True)
time.sleep(100)
"""


@pytest.mark.parametrize(
    ("signals", "driver_exit", "job_exit", "requeued"),
    [
        ([signal.SIGUSR1], "75", 75, True),
        ([signal.SIGUSR1], "uncaught", 138, True),
        ([signal.SIGUSR1], "0", 0, False),
        ([signal.SIGUSR1], "1", 1, False),
        ([signal.SIGTERM], "75", 75, False),
        ([signal.SIGUSR1, signal.SIGTERM], "75", 75, False),
    ],
)
@pytest.mark.slow
def test_job_requeues_only_after_usr1(tmp_path, signals, driver_exit, job_exit, requeued):
    directory = tmp_path / SHELL_METACHARACTERS
    directory.mkdir()
    job = BatchJob(prologue=('scontrol() { echo "$@"; }',))
    script = job.render_script(
        [sys.executable, "-c", DRIVER, driver_exit, SHELL_METACHARACTERS], str(directory)
    )
    with start_process("bash", "-c", script, env=build_environment(SLURM_JOB_ID="7")) as shell:
        assert shell.stdout.readline() == f"{SHELL_METACHARACTERS}\n"
        for signum in signals:
            shell.send_signal(signum)
        assert shell.stdout.read() == ("requeue 7\n" if requeued else "")
        assert shell.wait() == job_exit
    assert not list(tmp_path.rglob("hacked"))
