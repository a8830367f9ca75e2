"""Worker launchers. This module does not import Dask, so that workers can start before it loads."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from mcdist.errors import InputError, RunError

WORKERS_MODULE = "mcdist.runtime.cluster.workers"
_MAX_FAILED_STARTS = 3


class Launcher:
    """The no-op launcher, for an external cluster. Coroutines run on the pool's event loop."""

    host = "127.0.0.1"  # the address on which mcdist's scheduler listens
    initial_workers = 0  # workers to wait for before the search starts

    async def start_workers(self, scheduler: str, keys: str) -> None:
        pass

    async def replace_lost_workers(self, connected: Collection[str]) -> None:
        """Replace lost workers, given the names of those `connected` to the scheduler."""

    def kill_worker(self, worker: str) -> None:
        """Kill the unresponsive `worker`, which has been removed from the cluster."""

    async def stop_workers(self) -> None:
        pass

    def get_wait_reason(self) -> str:
        return "workers to join the scheduler"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class ProcessLauncher(Launcher):
    """Runs `workers.py` as a child, directly or under srun, and sends the keys on its stdin."""

    def __init__(self, command: list[str], initial_workers: int, host: str) -> None:
        self.host = host
        self.initial_workers = initial_workers
        self._command = command
        self._connection_info = ""
        self._failed_starts = 0
        self._spawn_supervisor()

    def _spawn_supervisor(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=2,  # the driver's standard output is for results
            # Workers import from the driver's path, including the user's modules.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # so that the terminal's SIGINT goes to the driver alone
        )

    def _send_line(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `replace_lost_workers` detects the exit
            self._process.stdin.write(f"{line}\n".encode())

    async def start_workers(self, scheduler: str, keys: str) -> None:
        self._connection_info = json.dumps({"scheduler": scheduler, "keys": keys})
        self._send_line(self._connection_info)

    async def replace_lost_workers(self, connected: Collection[str]) -> None:
        code = self._process.poll()
        if code is None:
            if connected:
                self._failed_starts = 0
            return
        self._failed_starts += 1
        if self._failed_starts > _MAX_FAILED_STARTS:
            raise RunError(f"the workers fail to start (exit code {code}): see the lines above")
        self._stop_supervisor()
        self._spawn_supervisor()
        self._send_line(self._connection_info)

    def kill_worker(self, worker: str) -> None:
        self._send_line(worker)

    def get_wait_reason(self) -> str:
        return "workers to start"

    async def stop_workers(self) -> None:
        self._stop_supervisor()

    def __exit__(self, *exception: object) -> None:
        self._stop_supervisor()

    def _stop_supervisor(self) -> None:
        assert self._process.stdin
        if self._process.stdin.closed:
            return
        self._process.stdin.close()
        if self._command[0] == sys.executable:
            self._process.terminate()  # it may still be importing, and not reading stdin
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def get_reachable_host(interface: str | None) -> str:
    """Return the address that other nodes can reach. Dask's default needs an internet route."""
    if interface is not None:
        from mcdist.runtime.cluster.dask_internals import get_interface_address

        try:
            return get_interface_address(interface)
        except ValueError as error:
            raise InputError(f"--interface: {error}") from error
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError as error:
        raise InputError("this machine's name has no address: give --interface") from error
