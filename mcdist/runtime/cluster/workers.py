"""Run a host's worker processes, and replace those that die.

    python -m mcdist.runtime.cluster.workers tls://HOST:PORT --keys FILE [--processes N]

With no address, the driver writes to standard input: first the address and the keys, then the name
of each unresponsive worker to kill. End of input means that the driver has exited.

Workers are forked after the imports, so these run once. The supervisor runs no tasks, so it stays
responsive whatever the workers are doing.
"""

import argparse
import asyncio
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from select import select
from typing import NoReturn

from mcdist.runtime.cluster_config import count_allowed_cpus

_SINGLE_THREADED = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_NEVER_JOINED = 3  # a worker's exit code
_REJOIN_SECONDS = 10.0  # connection timeout of a replacement, whose scheduler has already started


@dataclass(frozen=True)
class ConnectionInfo:
    scheduler: str
    keys: str


class Supervisor:
    def __init__(self, connection: ConnectionInfo, options: argparse.Namespace) -> None:
        self._connection = connection
        self._options = options
        self._children: set[int] = set()
        self._scratch = tempfile.mkdtemp(prefix="mcdist-workers-")
        self._liveness_pipe = os.pipe()  # never written: children read EOF when this process exits

    def supervise_workers(self, driver_fd: int | None) -> None:
        try:
            for _ in range(self._options.processes or count_allowed_cpus()):
                self._fork_worker(self._options.death_timeout)
            while self._poll_driver(driver_fd):
                self._replace_exited_workers()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SIGTERM often follows the end of input
            for pid in self._children:
                os.kill(pid, signal.SIGKILL)
            for pid in self._children:
                os.waitpid(pid, 0)
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _poll_driver(self, driver_fd: int | None) -> bool:
        """Handle at most one line from the driver. Return False once the driver has exited."""
        if not select([] if driver_fd is None else [driver_fd], [], [], 0.2)[0]:
            return True
        line = _read_line()
        for pid in self._children:
            if line.strip() == self._get_worker_name(pid):
                os.kill(pid, signal.SIGKILL)
        return bool(line)

    def _replace_exited_workers(self) -> None:
        for pid in list(self._children):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                self._children.remove(pid)
                if os.waitstatus_to_exitcode(status) != _NEVER_JOINED:
                    self._fork_worker(_REJOIN_SECONDS)
        if not self._children:
            sys.exit(f"mcdist workers: cannot join the scheduler at {self._connection.scheduler}")

    def _get_worker_name(self, pid: int) -> str:
        return f"{self._options.name}/{socket.gethostname()}/{pid}"

    def _fork_worker(self, timeout: float) -> None:
        if pid := os.fork():
            self._children.add(pid)
        else:
            self._run_child(timeout)

    def _run_child(self, timeout: float) -> NoReturn:
        code = _NEVER_JOINED
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.close(self._liveness_pipe[1])
            tempfile.tempdir = self._scratch  # a killed worker cannot remove its temporary files
            threading.Thread(target=self._exit_with_supervisor, daemon=True).start()
            # Not asyncio.run, whose clean-up would wait for a task that is still computing.
            code = asyncio.new_event_loop().run_until_complete(self._run_worker(timeout))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _exit_with_supervisor(self) -> None:
        os.read(self._liveness_pipe[0], 1)
        os._exit(0)

    async def _run_worker(self, timeout: float) -> int:
        from mcdist.runtime.cluster.servers import configure_dask, make_worker

        address, keys = self._connection.scheduler, self._connection.keys
        name, interface = self._get_worker_name(os.getpid()), self._options.interface
        with configure_dask():
            try:
                worker = await make_worker(address, keys, name, interface, timeout, self._scratch)
            except (OSError, RuntimeError, ValueError) as error:
                if self._options.scheduler:  # otherwise the driver reports it, if it still lives
                    print(f"mcdist worker {name}: {error.__cause__ or error}", file=sys.stderr)
                return _NEVER_JOINED
            await worker.finished()
        return 0


def _read_line() -> str:
    """Read unbuffered, so that `select` sees every unread byte."""
    return sys.stdin.buffer.raw.readline().decode()  # type: ignore[union-attr]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run this host's mcdist workers.")
    parser.add_argument("scheduler", nargs="?", help="tls://HOST:PORT")
    parser.add_argument("--keys", type=os.path.expanduser, help="the cluster's key file")
    # dask-jobqueue calls the count --nthreads, and always passes --memory-limit.
    parser.add_argument("--processes", "--nthreads", type=int, help="default: one for each CPU")
    parser.add_argument("--memory-limit", help=argparse.SUPPRESS)
    # A site's setting may be a shell variable that is empty on this node.
    parser.add_argument("--local-directory", nargs="?", help="a directory for temporary files")
    parser.add_argument("--name", default="mcdist", help="the prefix of each worker's name")
    parser.add_argument("--interface", help="the network interface to listen on")
    parser.add_argument("--death-timeout", type=float, default=60, help="seconds to try to join")
    parser.add_argument("--preload", help="a module to import before forking")
    options = parser.parse_args()
    if options.scheduler and not (options.keys and os.access(options.keys, os.R_OK)):
        parser.error(f"--keys must name the cluster's key file, and cannot read {options.keys}")
    return options


def main() -> None:
    options = _parse_options()
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda *_: sys.exit(0))
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in _SINGLE_THREADED})
    if options.local_directory:
        with suppress(OSError):
            os.makedirs(options.local_directory, exist_ok=True)
        os.environ["TMPDIR"] = options.local_directory  # `tempfile` skips an unusable directory
    gc.disable()  # imports make no garbage, and frozen objects stay shared between the forks
    importlib.import_module("mcdist.runtime.cluster.servers")
    if options.preload:
        with suppress(ImportError):  # the driver reports it, with the worker's name
            importlib.import_module(options.preload)
    gc.freeze()
    gc.enable()
    if options.scheduler:
        Supervisor(
            ConnectionInfo(options.scheduler, Path(options.keys).read_text()), options
        ).supervise_workers(None)
    elif line := _read_line():
        Supervisor(ConnectionInfo(**json.loads(line)), options).supervise_workers(
            sys.stdin.fileno()
        )


if __name__ == "__main__":
    main()
