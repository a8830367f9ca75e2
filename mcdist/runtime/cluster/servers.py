"""Dask's scheduler and worker as mcdist configures them: TLS only, no HTTP, little monitoring."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import dask
from distributed import Scheduler, Worker
from distributed.comm import get_address_host

from mcdist.runtime.cluster.dask_internals import (
    LeanScheduler,
    LeanWorker,
    get_interface_address,
    get_route_address,
)
from mcdist.runtime.cluster.keys import build_security

_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1TB",  # tasks may bring their own rows
    "distributed.admin.low-level-log-length": 0,  # else the last 1000 messages stay in memory
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.log-length": 120,
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.diagnostics.computations.max-history": 0,
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.http.routes": ["distributed.http.statics"],
    "distributed.scheduler.work-stealing-interval": "100ms",
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def configure_dask() -> Iterator[None]:
    """Apply mcdist's Dask settings, and silence Dask's log unless MCDIST_DEBUG is set."""
    with dask.config.set(_CONFIG), ExitStack() as restore:
        if not os.environ.get("MCDIST_DEBUG"):
            for name in ("distributed", "distributed.client", "dask_jobqueue", "tornado"):
                logger = logging.getLogger(name)
                restore.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
        yield


def raise_open_file_limit() -> None:
    """Raise the soft limit, typically 1,024: a scheduler holds three connections per worker."""
    import resource  # POSIX only, and a client of the user's scheduler imports this module too

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = 2**16 if hard == resource.RLIM_INFINITY else min(hard, 2**16)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))


def make_scheduler(host: str, port: int, keys: str, dashboard: str | None) -> Scheduler:
    raise_open_file_limit()
    if dashboard is not None and ":" not in dashboard:
        dashboard = f"127.0.0.1:{dashboard}"
    return LeanScheduler(
        dashboard,
        host=host,
        port=port,
        protocol="tls",
        security=build_security(keys),
    )


def make_worker(
    scheduler: str, keys: str, name: str, interface: str | None, timeout: float, scratch: str
) -> Worker:
    """Return a worker that listens only on `interface`, or on the route to `scheduler`."""
    raise_open_file_limit()
    dask.config.set({"distributed.worker.use-file-locking": False})  # `scratch` is private
    scheduler_host = get_address_host(scheduler)
    host = get_interface_address(interface) if interface else get_route_address(scheduler_host)
    return LeanWorker(
        scheduler,
        host=host,
        protocol="tls",
        security=build_security(keys),
        name=name,
        local_directory=scratch,
        nthreads=1,
        executor=ThreadPoolExecutor(2, thread_name_prefix="mcdist-task"),
        memory_limit=0,
        death_timeout=timeout,
        extensions={},
    )
