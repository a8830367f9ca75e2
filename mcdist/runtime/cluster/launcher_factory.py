"""Create the launcher for a cluster configuration. Only batch jobs import Dask here."""

import os
import shutil
import sys

from mcdist.errors import InputError
from mcdist.runtime.cluster.launchers import (
    WORKERS_MODULE,
    Launcher,
    ProcessLauncher,
    get_reachable_host,
)
from mcdist.runtime.cluster_config import BATCH_SYSTEMS, ClusterConfig, count_allowed_cpus


def create_launcher(config: ClusterConfig, preload: str) -> Launcher:
    """Return the launcher for `config`. Workers import the module `preload` before forking."""
    if config.is_external:
        return Launcher()
    worker_options = ["--preload", preload] if preload.startswith("mcdist.") else []
    if config.cluster in BATCH_SYSTEMS:
        from mcdist.runtime.cluster.jobs import JobLauncher

        return JobLauncher(config, worker_options)
    if config.interface:
        worker_options += ["--interface", config.interface]
    command = [sys.executable, "-P", "-m", WORKERS_MODULE, *worker_options]
    if config.cluster == "srun":
        return ProcessLauncher(
            [*_build_srun_command(), *command], 0, get_reachable_host(config.interface)
        )
    workers = config.workers or count_allowed_cpus()
    return ProcessLauncher([*command, "--processes", str(workers)], workers, "127.0.0.1")


def _build_srun_command() -> list[str]:
    """Return an srun command for one task per node, which survives the loss of a node."""
    nodes = os.environ.get("SLURM_JOB_NUM_NODES")
    if not (nodes and shutil.which("srun")):
        raise InputError("--cluster srun works only inside a Slurm job: use mcdist submit")
    # Since Slurm 22.05, srun does not inherit the job's CPUs per task.
    cpus = os.environ.get("SLURM_CPUS_PER_TASK")
    cpu_option = f"--cpus-per-task={cpus}" if cpus else "--whole"
    layout = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", cpu_option]
    fault_options = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    return ["srun", *layout, *fault_options, "--input=all", "--export=ALL", "--mpi=none", "--quiet"]
