"""Build dask-jobqueue worker jobs, with the user's options overriding the site's settings.

dask-jobqueue reads jobqueue.yaml for every argument that is None, and some of that file's keys
override `cores` and `memory`. So each option that the user gave is set under all of its names.
"""

import math
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
from dask.utils import parse_bytes, parse_timedelta

from mcdist.errors import InputError, import_extra
from mcdist.runtime.cluster.launchers import WORKERS_MODULE
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.slurm import parse_walltime

JOB_DIRECTORY = "mcdist-jobs"  # in the working directory; holds job logs and the cluster's keys
_MEBIBYTES_PER_CPU = 2048
_SGE_MEMORY = "mem_free|m_mem_free|virtual_free|[hs]_vmem|[hs]_rss|[hs]_data"
_LEGACY_KEYS = {
    "job-extra-directives": "job-extra",
    "job-script-prologue": "env-extra",
    "job-directives-skip": "header-skip",
}

Site = dict[str, Any]


@dataclass(frozen=True)
class _JobRequest:
    config: ClusterConfig
    site: Site
    cpus: int
    mebibytes: int


def read_site_settings(cluster: str) -> Site:
    """Return the section of jobqueue.yaml for `cluster`, with dask-jobqueue's defaults."""
    import_extra("dask_jobqueue", "jobqueue")
    site = {
        key.replace("_", "-"): value
        for key, value in dask.config.get(f"jobqueue.{cluster}").items()
    }
    return site | {new: site.get(new) or site.get(old) or () for new, old in _LEGACY_KEYS.items()}


def get_job_cpus(config: ClusterConfig, site: Site) -> int:
    cpus = config.job_cpus or site.get("cores") or site.get("job-cpu") or site.get("ncpus")
    return int(cpus or 1)


def make_job(
    config: ClusterConfig, scheduler: str, name: str, cpus: int, options: list[str]
) -> Any:
    assert config.cluster
    system, site = _SYSTEMS[config.cluster], read_site_settings(config.cluster)
    request = _JobRequest(config, site, cpus, _get_mebibytes(config.job_memory, site, cpus))
    # HTCondor reads $(...) as a macro even inside quotes.
    dollar = "$(DOLLAR)" if config.cluster == "htcondor" else "$"

    def quote_argument(word: str) -> str:
        return shlex.quote(word).replace("$", dollar)

    skipped = [*site["job-directives-skip"], *config.drop_directive]
    jobqueue = import_extra(f"dask_jobqueue.{config.cluster}", "jobqueue")
    try:
        common = {
            "scheduler": scheduler,
            "name": name,
            "job_name": "mcdist-worker",
            "cores": cpus,
            "processes": 1,  # one supervisor, which reads `cores` as its number of workers
            "memory": f"{request.mebibytes}MiB",
            # The site's value is shell text, such as `apptainer exec image.sif python`.
            "python": f"{site.get('python') or quote_argument(sys.executable)} -P",
            "worker_command": WORKERS_MODULE,
            "worker_extra_args": list(map(quote_argument, options)),
            "interface": config.interface and quote_argument(config.interface),
            "death_timeout": parse_timedelta(site.get("death-timeout")),
            "log_directory": site.get("log-directory") or JOB_DIRECTORY,
            "job_script_prologue": [*site["job-script-prologue"], *config.prologue],
            "job_directives_skip": skipped,
        }
        return system.make_job(getattr(jobqueue, system.job_class), common, request)
    except InputError:
        raise
    except (KeyError, ValueError, OSError) as error:
        raise InputError(f"cannot make a {config.cluster} job: {error}") from error


def _get_mebibytes(option: str | None, site: Site, cpus: int) -> int:
    """Return the job's memory in MiB. As in Slurm's --mem, 8G is 8 GiB and 8000 is 8000 MiB."""
    size = str(option or site.get("memory") or f"{_MEBIBYTES_PER_CPU * cpus}M").strip()
    if option and size.isdecimal():
        return int(size)
    try:
        return math.ceil(parse_bytes(re.sub(r"(?i)(?<=\d[kmgt])$", "iB", size)) / 2**20)
    except ValueError as error:
        raise InputError(f"--job-memory is a size such as 8G or 500M, not {size!r}") from error


def _filter_site_directives(request: _JobRequest, lines: list[str]) -> list[str]:
    """Return the `lines` that the user has not dropped or overridden; later directives win."""
    config = request.config
    conflicts = _SYSTEMS[str(config.cluster)].conflicts
    overridden = [pattern for option, pattern in conflicts.items() if getattr(config, option)]
    return [
        line
        for line in lines
        if not any(text in line for text in config.drop_directive)
        and not any(re.match(pattern, line.strip()) for pattern in overridden)
    ]


def _get_header_options(request: _JobRequest) -> dict[str, Any]:
    """Return the job arguments that all systems except HTCondor accept."""
    config = request.config
    directives = _filter_site_directives(request, request.site["job-extra-directives"])
    return {"queue": config.queue, "job_extra_directives": [*directives, *config.directive]}


def _format_walltime(request: _JobRequest, with_seconds: bool = True) -> str | None:
    """Convert Slurm's M, H:M:S and D-H:M:S formats to H:M[:S]. A:B is passed unchanged."""
    text = request.config.walltime
    if not text or not re.fullmatch(r"\d+|\d+:\d+:\d+|\d+-[\d:]+", text):
        return text
    total = parse_walltime(text)
    minutes = total // 60 if with_seconds else math.ceil(total / 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}"
    return f"{clock}:{total % 60:02}" if with_seconds else clock


def _make_slurm_job(job_class: Any, common: dict[str, Any], request: _JobRequest) -> Any:
    config, size = request.config, request.mebibytes
    memory = f"{size}M" if size % 1024 else f"{size // 1024}G"
    return job_class(
        **common,
        **_get_header_options(request),
        account=config.account,
        walltime=config.walltime,
        job_cpu=config.job_cpus and request.cpus,
        job_mem=config.job_memory and memory,
    )


def _make_pbs_job(job_class: Any, common: dict[str, Any], request: _JobRequest) -> Any:
    config, resources = request.config, request.site.get("resource-spec")
    if resources and config.job_cpus:
        name = "ppn" if "nodes=" in resources else "ncpus"  # Torque's, or PBS Pro's
        resources = _set_resource(resources, name, request.cpus, after="select|nodes")
    if resources and config.job_memory:
        resources = _set_resource(resources, "mem", f"{request.mebibytes}MB", after="select")
    return job_class(
        **common,
        **_get_header_options(request),
        account=config.account,
        walltime=_format_walltime(request),
        resource_spec=resources,
    )


def _make_sge_job(job_class: Any, common: dict[str, Any], request: _JobRequest) -> Any:
    config, resources = request.config, request.site.get("resource-spec") or ""
    if config.job_memory or not re.search(rf"\b({_SGE_MEMORY})=", resources):
        slot_memory = f"{math.ceil(request.mebibytes / request.cpus)}M"
        resources = _set_resource(resources, _SGE_MEMORY, slot_memory)
    return job_class(
        **common,
        **_get_header_options(request),
        project=config.account,
        walltime=_format_walltime(request),
        resource_spec=resources,
    )


def _set_resource(resources: str, names: str, value: object, after: str = "") -> str:
    """Set each resource in `names` ("a|b") to `value`, or add the first to the chunk `after`."""
    changed, count = re.subn(rf"\b({names})=[^:,\s]*", rf"\g<1>={value}", resources)
    if count:
        return changed
    added = f"{names.partition('|')[0]}={value}"
    if after and (chunk := re.search(rf"\b({after})=\w+", resources)):
        return f"{resources[: chunk.end()]}:{added}{resources[chunk.end() :]}"
    return f"{resources},{added}".lstrip(",")


def _make_lsf_job(job_class: Any, common: dict[str, Any], request: _JobRequest) -> Any:
    config = request.config
    job = job_class(
        **common,
        **_get_header_options(request),
        project=config.account,
        walltime=_format_walltime(request, with_seconds=False),
        ncpus=config.job_cpus and request.cpus,
        mem=request.mebibytes * 2**20 if config.job_memory else None,
    )
    job.job_id_regexp = r"Job <(?P<job_id>\d+)>"
    if job.use_stdin:  # dask-jobqueue then discards stderr, which explains a rejection
        job.submit_command = f"sh -c '{job.submit_command} 2>&1'"
    return job


def _make_htcondor_job(job_class: Any, common: dict[str, Any], request: _JobRequest) -> Any:
    config, site = request.config, request.site
    if config.queue or config.walltime or config.account:
        raise InputError("HTCondor has no --queue, --walltime or --account: use --directive")
    # Here dask-jobqueue skips a directive by its exact key alone, and fails on any other text.
    skipped = common.pop("job_directives_skip")
    job = job_class(
        **common, disk=site.get("disk") or "1GiB", job_directives_skip=[], job_extra_directives={}
    )
    job_lines = [f"{key} = {value}" for key, value in job.job_header_dict.items()]
    site_lines = [f"{key} = {value}" for key, value in dict(site["job-extra-directives"]).items()]
    lines = [line for line in job_lines if not any(text in line for text in skipped)]
    lines += [*_filter_site_directives(request, site_lines), *config.directive]
    pairs = (line.partition("=") for line in lines)
    job.job_header_dict = {key.strip(): value.strip() for key, _, value in pairs}
    return job


@dataclass(frozen=True)
class _BatchSystem:
    job_class: str
    make_job: Callable[[Any, dict[str, Any], _JobRequest], Any]
    conflicts: dict[str, str]  # option -> regex for directives that set the same value


_SYSTEMS = {
    "slurm": _BatchSystem(
        "SLURMJob",
        _make_slurm_job,
        {
            "job_cpus": "-c|--cpus-per-task",
            "job_memory": "--mem(-per-cpu)?[= ]",
            "walltime": "-t|--time[= ]",
            "queue": "-p|--partition",
            "account": "-A|--account",
        },
    ),
    "pbs": _BatchSystem(
        "PBSJob",
        _make_pbs_job,
        {"walltime": r"-l walltime=[\d:]+$", "queue": "-q", "account": "-A"},
    ),
    "sge": _BatchSystem(
        "SGEJob", _make_sge_job, {"walltime": r"-l h_rt=[\d:]+$", "queue": "-q", "account": "-P"}
    ),
    "lsf": _BatchSystem(
        "LSFJob",
        _make_lsf_job,
        {"job_cpus": "-n ", "job_memory": "-M", "walltime": "-W ", "queue": "-q", "account": "-P"},
    ),
    "htcondor": _BatchSystem(
        "HTCondorJob",
        _make_htcondor_job,
        {"job_cpus": "(?i)request_?cpus", "job_memory": "(?i)request_?memory"},
    ),
}
