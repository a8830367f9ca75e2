"""The options that select where workers run."""

import os
from dataclasses import dataclass, fields
from typing import Any

from mcdist.errors import InputError

BATCH_SYSTEMS = ("slurm", "pbs", "sge", "lsf", "htcondor")
CLUSTERS = (*BATCH_SYSTEMS, "srun")

# The CPUs that Slurm, PBS Pro, Torque, SGE, LSF and HTCondor granted, most specific first.
_ALLOCATION_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
    "PYTHON_CPU_COUNT",
)
_TLS_OPTIONS = ("tls_ca_file", "tls_cert", "tls_key")


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The resources that a batch job requests."""

    job_cpus: int | None = None
    job_memory: str | None = None
    walltime: str | None = None
    queue: str | None = None
    account: str | None = None
    directive: tuple[str, ...] = ()
    drop_directive: tuple[str, ...] = ()
    prologue: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClusterConfig(JobOptions):
    """The cluster options. The default is one local worker process per allowed CPU.

    Each field except `client` is the command-line option of the same name.
    """

    workers: int | None = None
    scheduler: str | None = None  # an address or a scheduler file
    client: Any = None  # the user's distributed.Client, which is left open
    cluster: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    dashboard: str | None = None  # [HOST:]PORT
    interface: str | None = None

    def __post_init__(self) -> None:
        for name in ("scheduler", *_TLS_OPTIONS):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, os.path.expanduser(path))
        for name in ("workers", "job_cpus"):
            count = getattr(self, name)
            if count is not None and not (hasattr(count, "__index__") and count >= 1):
                raise InputError(f"{_format_flag(name)} must be a positive integer, not {count!r}")
        if sum(option is not None for option in (self.scheduler, self.client, self.cluster)) > 1:
            raise InputError("give only one of --scheduler, --cluster and a Dask client")
        if self.cluster not in (None, *CLUSTERS):
            raise InputError(f"--cluster is one of {', '.join(CLUSTERS)}, not {self.cluster!r}")
        if self.client is not None and getattr(self.client, "status", None) != "running":
            raise InputError("client must be a connected distributed.Client")
        if self.is_external:
            self._reject_options(
                ("workers", "dashboard"), "is for clusters that mcdist starts itself"
            )
        if self.scheduler is None:
            self._reject_options(_TLS_OPTIONS, "goes with --scheduler")
        if self.cluster is None:
            self._reject_options(("interface",), "goes with --cluster")
        if self.cluster not in BATCH_SYSTEMS:
            job_options = tuple(field.name for field in fields(JobOptions))
            self._reject_options(job_options, f"goes with --cluster {'|'.join(BATCH_SYSTEMS)}")
        elif self.workers is None:
            raise InputError(
                f"--cluster {self.cluster} needs --workers: the number of workers to request"
            )
        if self.cluster == "srun":
            self._reject_options(("workers",), "is set by the allocation under --cluster srun")
        if not (can_start_workers() or self.is_external or self.is_in_process):
            raise InputError(
                "starting workers needs a POSIX system: use --workers 1 (n_jobs=1), "
                "or your own Dask cluster with --scheduler (client)"
            )
        self._check_tls()
        if self.dashboard is not None:
            port = self.dashboard.rpartition(":")[2]
            if not (port.isdecimal() and 0 < int(port) < 65536):
                raise InputError(f"--dashboard takes PORT or HOST:PORT, not {self.dashboard!r}")

    @property
    def is_external(self) -> bool:
        """Whether the scheduler is run by the user, not by mcdist."""
        return self.scheduler is not None or self.client is not None

    @property
    def is_in_process(self) -> bool:
        is_local = not (self.is_external or self.cluster or self.dashboard)
        return is_local and (self.workers or count_default_workers()) == 1

    def _reject_options(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name):
                raise InputError(f"{_format_flag(name)} {reason}")

    def _check_tls(self) -> None:
        for name in _TLS_OPTIONS:
            path = getattr(self, name)
            if path is not None and not os.access(path, os.R_OK):
                raise InputError(f"cannot read {_format_flag(name)} {path}")
        if (self.tls_ca_file or self.tls_key) and not self.tls_cert:
            raise InputError("--tls-ca-file and --tls-key go with --tls-cert")


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def can_start_workers() -> bool:
    """Return whether this system can run mcdist's worker processes, which are forked."""
    return hasattr(os, "fork")


def count_default_workers() -> int:
    return count_allowed_cpus() if can_start_workers() else 1


def count_allowed_cpus() -> int:
    """Return the CPU count that affinity, cgroup quota and batch allocation all allow."""
    from dask.system import cpu_count  # accounts for affinity and cgroups

    cpu_limit = cpu_count()
    values = (os.environ.get(name, "") for name in _ALLOCATION_VARIABLES)
    allocation = next((int(count) for count in values if count.isdecimal()), cpu_limit)
    return max(1, min(cpu_limit, allocation))
