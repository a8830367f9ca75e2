"""Test helpers for processes, servers, file systems and waiting."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mcdist.runtime.pool import open_pool
from tests.runtime.stubs import StubData

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 120  # generous, because other tests share the machine


def wait_until(condition, description=None):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description or condition}"
        time.sleep(0.02)
    return value


def build_environment(**variables):
    """Return os.environ with `variables`, and paths to this checkout and its interpreter."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return os.environ | {"PYTHONPATH": str(ROOT), "PATH": path} | variables


@contextmanager
def start_process(*command, env=None, **options):
    """Yield a process that is killed, with its descendants, when the block exits."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, env=env or build_environment(), **pipes | options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_processes([*list_descendants(process.pid), psutil.Process(process.pid)])


def start_python(*arguments, **options):
    return start_process(sys.executable, *arguments, **options)


def list_descendants(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def have_exited(processes):
    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_exited, processes))


def list_listening_addresses(processes):
    """Return the (host, port) pairs that `processes` listen on."""
    sockets = (
        connection for process in processes for connection in process.net_connections("inet")
    )
    return {
        tuple(connection.laddr) for connection in sockets if connection.status == psutil.CONN_LISTEN
    }


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_s3_server():
    """Start moto on loopback with an empty bucket `runs`. Yield its process and AWS variables."""
    import boto3

    port = find_free_port()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with start_python("-m", "moto.server", "-H", "127.0.0.1", "-p", port, **silent) as server:
        wait_until(lambda: is_port_open(port), "moto")
        boto3.client(
            "s3",
            endpoint_url=variables["AWS_ENDPOINT_URL"],
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
            region_name="us-east-1",
        ).create_bucket(Bucket="runs")
        yield server, variables


@contextmanager
def mount_small_disk(directory, size):
    """Mount a tmpfs of `size` at `directory`."""
    import pytest

    directory.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(disk):
    """Fill `disk` with one file, and return the file's path."""
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    return disk / "filler"


def run_group(pool, tasks):
    group_id = pool.submit_tasks(tasks)
    ((completed_id, result),) = wait_until(lambda: pool.collect_results(1))
    assert completed_id == group_id
    return result


@contextmanager
def open_ready_pool(config, shared=None):
    with open_pool(config, shared or StubData()) as pool:
        wait_until(pool.count_ready_slots)
        yield pool
