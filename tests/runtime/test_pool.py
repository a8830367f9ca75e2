import asyncio
import os
import shutil
import signal
import subprocess
import textwrap
import urllib.request
from contextlib import ExitStack

import distributed
import numpy as np
import psutil
import pytest

from mcdist.errors import InputError, RunError
from mcdist.runtime.cluster import calls, connection, dask_pool, remote, worker_registry
from mcdist.runtime.cluster.keys import build_security, generate_keys, write_keys
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.pool import open_pool
from tests.runtime.stubs import FailingTask, LookupTask, SignalTask, StubData
from tests.runtime.support import (
    ROOT,
    build_environment,
    find_free_port,
    have_exited,
    is_port_open,
    kill_processes,
    list_descendants,
    list_listening_addresses,
    open_ready_pool,
    run_group,
    start_python,
    wait_until,
)


def list_pool_processes(pool):
    supervisor = psutil.Process(pool._launcher._process.pid)
    return [supervisor, *list_descendants(supervisor.pid)]


@pytest.fixture(
    scope="class",
    params=[1, pytest.param(2, marks=pytest.mark.service)],
    ids=["in-process", "local"],
)
def pool(request):
    with open_pool(ClusterConfig(workers=request.param), StubData()) as pool:
        assert wait_until(pool.count_ready_slots) == request.param  # all at once
        yield pool


class TestEveryPool:
    @pytest.mark.parametrize("count", [1, 2, 9, 100])
    def test_group_merges_each_task_once(self, pool, count):
        assert run_group(pool, [LookupTask(index) for index in range(count)]).total == sum(
            range(count)
        )

    @pytest.mark.slow
    def test_workers_compile_once_and_merge_results(self, pool):
        counts = run_group(pool, [LookupTask(0, 0.02)] * 20).merge_result(
            run_group(pool, [LookupTask(0, 0.02)] * 20)
        )
        assert len(counts.holders) == len(counts.pids) == pool.count_ready_slots()
        assert {compile_count for *_, compile_count in counts.holders} == {1}
        assert run_group(pool, [LookupTask(0)] * 20).merger_pids <= counts.pids

    def test_cancelled_group_returns_no_result(self, pool):
        pool.cancel_groups([pool.submit_tasks([LookupTask(1, 0.1)] * 4), 12345])
        assert run_group(pool, [LookupTask(2)] * 4).total == 8
        assert pool.collect_results(0.2) == []

    @pytest.mark.parametrize("error", [InputError("the cost is NaN"), FileNotFoundError("gone")])
    def test_task_error_propagates_unchanged(self, pool, error):
        with pytest.raises(type(error), match=f"^{error}$"):
            run_group(pool, [LookupTask(1), FailingTask(error)])
        assert run_group(pool, [LookupTask(3)]).total == 3


@pytest.mark.service
def test_lost_workers_are_replaced_and_tasks_rerun(tmp_path):
    values = np.arange(3_000_000)  # several chunks
    with open_ready_pool(ClusterConfig(workers=2), StubData(values)) as pool:
        # Five worker deaths exceed Dask's limit for one task.
        assert (
            run_group(pool, [SignalTask(tmp_path / "runs", 5), LookupTask(-1)]).total
            == 7 + values[-1]
        )
        pool.submit_tasks([LookupTask(1, 0.05)] * 20)
        kill_processes(list_pool_processes(pool))
        assert wait_until(lambda: pool.collect_results(1))[0][1].total == 20
        wait_until(lambda: pool.count_ready_slots() == 2)
        processes = list_pool_processes(pool)
    assert have_exited(processes)


@pytest.mark.service
def test_task_that_kills_every_worker_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_pool, "MAX_ATTEMPTS", 1)
    with (
        open_ready_pool(ClusterConfig(workers=2)) as pool,
        pytest.raises(RunError, match="keeps killing"),
    ):
        run_group(pool, [SignalTask(tmp_path / "runs", 100)])


@pytest.mark.service
def test_unresponsive_local_worker_is_replaced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(worker_registry, "HEARTBEAT_TIMEOUT_SECONDS", 2)
    with open_ready_pool(ClusterConfig(workers=2)) as pool:
        freeze = SignalTask(tmp_path / "runs", 1, signal.SIGSTOP)
        assert run_group(pool, [freeze, *[LookupTask(1)] * 5]).total == 12
        frozen = int(freeze.pid_file.read_text().split()[0])
        wait_until(lambda: not psutil.pid_exists(frozen) and pool.count_ready_slots() == 2)
    assert "does not respond" in caplog.text


@pytest.mark.parametrize(
    ("fault", "error_type", "message"),
    [(InputError("bad cost"), InputError, "^bad cost$"), (OSError("x"), RunError, "cannot load")],
)
@pytest.mark.service
def test_worker_load_error_is_reported(fault, error_type, message):
    with (
        pytest.raises(error_type, match=message),
        open_ready_pool(ClusterConfig(workers=2), StubData(error=fault)),
    ):
        pass


@pytest.mark.service
def test_processes_retain_no_tasks_or_data_copies():
    values = np.ones(100_000_000, np.uint8)
    with open_ready_pool(ClusterConfig(workers=2), StubData(values)) as pool:
        supervisor, *workers = list_pool_processes(pool)
        before = psutil.Process().memory_info().rss
        for _ in range(100):
            assert run_group(pool, [LookupTask(1, payload=bytes(2_000_000))]).total == 1
        assert psutil.Process().memory_info().rss - before < 100e6
        for worker in workers:
            assert worker.memory_info().rss - supervisor.memory_info().rss < 1.9 * values.nbytes


@pytest.mark.service
def test_pool_runs_inside_running_event_loop():
    async def run_cell():
        with open_ready_pool(ClusterConfig(workers=2)) as pool:
            return run_group(pool, [LookupTask(1), LookupTask(2)]).total

    assert asyncio.run(run_cell()) == 3


@pytest.mark.service
def test_dashboard_listens_on_loopback():
    port = find_free_port()
    with open_ready_pool(ClusterConfig(workers=1, dashboard=str(port))):
        assert ("127.0.0.1", port) in list_listening_addresses([psutil.Process()])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{port}/status").status == 200


def start_script(tmp_path, workers, body):
    """Start a driver script that has no main guard and imports its task from a sibling module."""
    shutil.copy(ROOT / "tests/runtime/stubs.py", tmp_path)
    (tmp_path / "script.py").write_text(
        textwrap.dedent(f"""
            import signal, sys, time
            from mcdist.runtime.cluster_config import ClusterConfig
            from mcdist.runtime.pool import open_pool
            from stubs import LookupTask, StubData
            signal.signal(signal.SIGINT, lambda *_: print("mine"))
            with open_pool(ClusterConfig(workers={workers}), StubData()) as pool:
                while not pool.count_ready_slots():
                    time.sleep(0.01)
                {body}
        """)
    )
    return start_python(tmp_path / "script.py", start_new_session=True, stdin=subprocess.PIPE)


@pytest.mark.slow
def test_in_process_pool_imports_neither_dask_nor_zarr(tmp_path):
    body = "pool.submit_tasks([LookupTask(1)]); "
    body += "print({'distributed', 'dask', 'zarr'} & set(sys.modules))"
    with start_script(tmp_path, 1, body) as driver:
        assert driver.communicate() == ("set()\n", "")


@pytest.mark.service
def test_sigint_reaches_only_driver_and_shutdown_is_silent(tmp_path):
    body = "print(flush=True); input(); pool.submit_tasks([LookupTask(5)]); "
    body += "print(pool.collect_results(99)[0][1].total)"
    with start_script(
        tmp_path, 2, f"{body}; pool.submit_tasks([LookupTask(1, 999)] * 9)"
    ) as driver:
        driver.stdout.readline()
        workers = list_descendants(driver.pid)
        os.killpg(driver.pid, signal.SIGINT)
        assert not any(os.getpgid(worker.pid) == driver.pid for worker in workers)
        assert driver.communicate("\n") == ("mine\n5\n", "")
    assert len(workers) == 3 and have_exited(workers)


@pytest.mark.service
def test_workers_exit_with_killed_driver(tmp_path):
    with start_script(
        tmp_path, 2, "pool.submit_tasks([LookupTask(1, 999)]); print(flush=True); input()"
    ) as driver:
        driver.stdout.readline()
        workers = list_descendants(driver.pid)
        workers[-1].suspend()
        driver.kill()
        wait_until(lambda: have_exited(workers))


class ExternalCluster:
    """Dask's stock scheduler and workers, with TLS and a scheduler file."""

    def __init__(self, directory, stack):
        self._stack = stack
        self.keys, self.file = str(directory / "keys.pem"), str(directory / "scheduler.json")
        write_keys(self.keys, generate_keys())
        self.config = ClusterConfig(scheduler=self.file, tls_cert=self.keys)
        self.port = find_free_port()
        self.scheduler = self._start_module("dask_scheduler", "--port", self.port, "--no-dashboard")
        wait_until(lambda: os.path.exists(self.file) and is_port_open(self.port))

    def add_worker(self, name, threads=1, **variables):
        options = ["--name", name, "--nthreads", threads, "--no-nanny", "--no-dashboard"]
        return self._start_module("dask_worker", *options, env=build_environment(**variables))

    def connect_client(self):
        return distributed.Client(
            scheduler_file=self.file, security=build_security(self.keys), set_as_default=False
        )

    def _start_module(self, module, *options, env=None):
        tls = ["--protocol", "tls", "--tls-ca-file", self.keys, "--tls-cert", self.keys]
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        command = ["-m", f"distributed.cli.{module}", "--scheduler-file", self.file, *options]
        quiet = {
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            "cwd": os.path.dirname(self.file),
        }
        return self._stack.enter_context(start_python(*command, *tls, *loopback, env=env, **quiet))


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield ExternalCluster(tmp_path, stack)


@pytest.mark.service
def test_external_cluster_survives_worker_changes(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_registry, "HEARTBEAT_TIMEOUT_SECONDS", 2)
    with open_pool(cluster.config, StubData()) as pool:
        wait_until(lambda: pool.get_wait_reason() == "workers to join the scheduler")
        pool.submit_tasks([SignalTask(tmp_path / "runs", 1, signal.SIGSTOP), LookupTask(1)])
        assert (pool.count_ready_slots(), pool.collect_results(0.1)) == (0, [])
        cluster.add_worker("freezes")
        wait_until((tmp_path / "runs").exists)
        healthy = cluster.add_worker("healthy", threads=3)
        assert wait_until(lambda: pool.collect_results(1))[0][1].total == 8
        wait_until(lambda: pool.count_ready_slots() == 3)
        healthy.kill()
        wait_until(lambda: pool.count_ready_slots() == 0)
        pool.submit_tasks([LookupTask(1)])
        cluster.scheduler.kill()
        for call in (lambda: pool.collect_results(1), lambda: pool.count_ready_slots() and False):
            with pytest.raises(RunError, match="lost the Dask scheduler"):
                wait_until(call)


@pytest.mark.service
def test_unresponsive_scheduler_raises_without_blocking_shutdown(cluster, monkeypatch):
    cluster.add_worker("only")
    with open_ready_pool(cluster.config) as pool:
        monkeypatch.setattr(calls, "CALL_TIMEOUT_SECONDS", 1)
        cluster.scheduler.send_signal(signal.SIGSTOP)
        with pytest.raises(RunError, match="lost the Dask scheduler"):
            run_group(pool, [LookupTask(1)])


@pytest.mark.service
def test_external_client_is_shared_and_left_clean(cluster):
    cluster.add_worker("only")
    with cluster.connect_client() as client:
        config = ClusterConfig(client=client)
        with (
            open_ready_pool(config) as first,
            open_ready_pool(config, StubData(np.full(9, 5))) as second,
        ):
            assert [
                run_group(pool, [LookupTask(1), LookupTask(2)]).total for pool in (first, second)
            ] == [
                3,
                10,
            ]
        pool_data = client.run(lambda dask_worker: remote._pool_data[dask_worker])
        assert list(pool_data.values()) == [{}]
        wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.tasks])
        )
        assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [("__version__ = '0.0.1'", "has mcdist 0.0.1"), ("raise ModuleNotFoundError", "has no mcdist")],
)
@pytest.mark.service
def test_worker_version_mismatch_is_reported(cluster, tmp_path, source, message):
    (tmp_path / "site" / "mcdist").mkdir(parents=True)
    (tmp_path / "site" / "mcdist" / "__init__.py").write_text(source)
    cluster.add_worker("odd-one", PYTHONPATH=str(tmp_path / "site"))
    with (
        pytest.raises(RunError, match=f"worker odd-one .* {message}"),
        open_ready_pool(cluster.config),
    ):
        pass


@pytest.mark.service
def test_scheduler_connection_errors_are_reported(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    write_keys(tmp_path / "other.pem", generate_keys())
    cases = [
        (ClusterConfig(scheduler=f"127.0.0.1:{find_free_port()}"), "cannot connect"),
        (ClusterConfig(scheduler=str(tmp_path / "absent.json")), "nor a Dask scheduler file"),
        (ClusterConfig(scheduler=cluster.file), "--tls-cert"),
        (ClusterConfig(scheduler=cluster.file, tls_cert=cluster.file), "--tls-cert"),
        (
            ClusterConfig(scheduler=cluster.file, tls_cert=str(tmp_path / "other.pem")),
            "certificate",
        ),
    ]
    for config, message in cases:
        with pytest.raises((InputError, RunError), match=message), open_ready_pool(config):
            pass
