"""After each fault, a run has the reference weights, or fails clearly and can be resumed."""

import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
import zarr

from mcdist.runtime.cluster.keys import build_security, generate_keys
from tests.deploy.support import (
    STUDY,
    assert_reference_weights,
    build_train_args,
    compute_reference_results,
    read_results,
    read_status,
    run_mcdist,
    start_mcdist,
    start_training,
    wait_for_exit,
    wait_for_search,
    write_study_table,
)
from tests.runtime.fault_proxy import FaultProxy
from tests.runtime.support import (
    ROOT,
    TIMEOUT_SECONDS,
    build_environment,
    fill_disk,
    have_exited,
    kill_processes,
    list_descendants,
    list_listening_addresses,
    mount_small_disk,
    start_process,
    start_python,
    start_s3_server,
    wait_until,
)
from tests.support import invoke_mcdist

pytestmark = pytest.mark.service


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def assert_resumes(run):
    assert read_status(run)["status"] != "converged"
    invoke_mcdist("resume", run, "--workers=1")
    assert_reference_weights(run)


def assert_rejects_unauthenticated(address):
    """A Dask server sends a handshake to each accepted peer, so no reply means rejection."""
    keyless = ssl.create_default_context()
    other_keys = build_security(generate_keys()).get_connection_args("client")["ssl_context"]
    for context in (None, keyless, other_keys):
        reply = b""
        with socket.create_connection(address, TIMEOUT_SECONDS) as peer, suppress(OSError):
            if context:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
                with context.wrap_socket(peer) as secured:
                    reply = secured.recv(1000)
            else:
                peer.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                reply = peer.recv(1000)
        assert len(reply) <= 7, reply  # at most a TLS alert


def test_unauthenticated_peers_and_second_driver_are_rejected(run):
    with start_training(run, "--workers=2") as driver:
        wait_for_search(driver)
        ports = list_listening_addresses(
            [psutil.Process(driver.pid), *list_descendants(driver.pid)]
        )
        assert [host for host, _ in ports] == ["127.0.0.1"] * 3
        for address in ports:
            assert_rejects_unauthenticated(address)
        driver.send_signal(signal.SIGSTOP)  # so that it cannot finish meanwhile
        assert "another driver" in run_mcdist("resume", run, status=2).stderr
        assert "another driver" in run_mcdist(*build_train_args(run, "--continue"), status=2).stderr
        driver.send_signal(signal.SIGCONT)
        wait_for_exit(driver, 0)
    assert_reference_weights(run)


def test_run_survives_loss_of_all_workers(run):
    with start_training(run, "--workers=2") as driver:
        wait_for_search(driver)
        kill_processes(list_descendants(driver.pid))
        wait_for_exit(driver, 0)
    assert_reference_weights(run)


def test_run_survives_unresponsive_worker(run):
    with start_training(run, "--workers=2", short_timeouts=True) as driver:
        wait_for_search(driver)
        frozen = list_descendants(driver.pid)[-1]
        frozen.suspend()
        assert "does not respond" in wait_for_exit(driver, 0)
    assert have_exited([frozen])
    assert_reference_weights(run)


def test_run_resumes_after_scheduler_is_killed(run, tmp_path):
    keys, package = tmp_path / "keys.pem", "mcdist.runtime.cluster"
    with start_python("-m", f"{package}.scheduler", "--port=0", "--keys", keys) as scheduler:
        address = scheduler.stdout.readline().strip()
        with (
            start_python(
                "-m", f"{package}.workers", address, "--keys", keys, "--processes=2"
            ) as workers,
            start_training(run, "--scheduler", address, "--tls-cert", keys) as driver,
        ):
            wait_for_search(driver)
            scheduler.kill()
            assert "lost the Dask scheduler" in wait_for_exit(driver, 1).splitlines()[-1]
            assert_resumes(run)
            assert "cannot join the scheduler" in wait_for_exit(
                workers, 1
            )  # the workers exit unprompted


def test_run_resumes_after_full_disk(tmp_path):
    with mount_small_disk(tmp_path / "disk", "2m") as disk:
        with start_training(disk / "run", "--workers=2") as driver:
            wait_for_search(driver)
            filler = fill_disk(disk)
            assert "No space left" in wait_for_exit(driver, 1).splitlines()[-1]
        filler.unlink()
        assert_resumes(disk / "run")


def test_run_survives_s3_outage_and_connection_resets(tmp_path):
    run, generator = "s3://runs/study", random.Random(0)
    train = ["train", write_study_table(tmp_path / "study.csv"), "--target=y", *STUDY, "--run", run]
    resets = ["lose the request", "lose the response", "cut the response"]
    with start_s3_server() as (_, variables), FaultProxy(variables["AWS_ENDPOINT_URL"]) as proxy:
        env = build_environment(**variables | {"AWS_ENDPOINT_URL": proxy.url})
        with start_mcdist(*train, "--workers=1", env=env, short_timeouts=True) as driver:
            wait_for_search(driver)
            proxy.choose_fault = lambda _: "lose the request"
            assert "cannot write a checkpoint to s3://" in wait_for_exit(driver, 1).splitlines()[-1]
        proxy.fault_count = 0
        proxy.choose_fault = lambda _: (
            generator.choice(resets) if generator.random() < 0.2 else None
        )
        assert read_status(run, env)["status"] != "converged"
        run_mcdist("resume", run, "--workers=1", env=env)
        assert read_results(run, env) == compute_reference_results()
        assert proxy.fault_count > 20


def test_run_works_in_read_only_install_without_home(run, tmp_path):
    read_only = 'for f in "$1" "$2"; do mount --bind -o ro "$f" "$f" || exit; done; shift 2; "$@"'
    read_only_prefix = ["unshare", "--mount", "sh", "-c", read_only, "sh", ROOT, sys.prefix]
    if not shutil.which("unshare") or subprocess.run([*read_only_prefix, "true"]).returncode:
        pytest.skip("read-only mounts need root and unshare")
    (tmp_path / "tmp").mkdir()
    env = build_environment(HOME=str(ROOT / "no-home"), TMPDIR=str(tmp_path / "tmp"))
    for name in ("MCDIST_CACHE_DIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        env.pop(name, None)
    command = [sys.executable, "-m", "mcdist", *build_train_args(run, "--workers=2")]
    with start_process(*read_only_prefix, *command, env=env) as driver:
        wait_for_exit(driver, 0)
    assert not list((tmp_path / "tmp").glob("mcdist*"))
    assert_reference_weights(run)


def test_many_workers_share_cold_kernel_cache(run, tmp_path):
    env = build_environment(MCDIST_CACHE_DIR=str(tmp_path / "cache"))
    run_mcdist(*build_train_args(run, "--workers=4"), env=env)
    assert list((tmp_path / "cache").glob("kernels-*/*"))
    assert_reference_weights(run, env)


def test_saved_samples_have_no_duplicates_after_kill(run):
    options = ["--samples=1e6", "--save-samples", "--workers=2", "--continue"]
    with start_training(run, *options) as driver:
        assert any("MB a round" in line for line in driver.stderr)
        wait_until(lambda: list(run.glob("samples/cost/c/*")) or driver.poll() is not None)
    invoke_mcdist(*build_train_args(run, *options))
    indices = zarr.open_array(run / "samples" / "index", mode="r")[:]
    assert np.array_equal(np.sort(indices), np.arange(read_status(run)["rounds"] * 1_000_000))
