import errno
import fcntl
import itertools
import json
import os
import random
import shutil
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

from mcdist.errors import InputError, RunError, RunExistsError, RunLockedError
from mcdist.runtime import store
from mcdist.runtime.record import LabelledArray, Record
from mcdist.runtime.storage import bucket, groups, samples
from mcdist.runtime.storage import s3 as requests
from mcdist.runtime.store import RunWriter, open_storage
from tests.runtime.fault_proxy import FaultProxy
from tests.runtime.records import (
    SETUP,
    assert_records_equal,
    create_run,
    make_checkpoint,
    read_step,
)
from tests.runtime.support import (
    fill_disk,
    find_free_port,
    mount_small_disk,
    start_python,
    start_s3_server,
    wait_until,
)


@pytest.fixture(scope="module")
def s3():
    with start_s3_server() as (_, variables):
        yield variables


@pytest.fixture
def s3_run(s3, monkeypatch):
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    return f"s3://runs/a b/{uuid.uuid4().hex}"


@pytest.fixture
def local_run(tmp_path):
    return str(tmp_path / "deep" / "run")


@pytest.fixture(params=["local_run", pytest.param("s3_run", marks=pytest.mark.service)])
def run(request):
    return request.getfixturevalue(request.param)


def read_manifest(run):
    return json.loads(open_storage(run).read_file("zarr.json"))["attributes"]


def read_costs(run):
    storage = open_storage(run)
    memory = groups.fetch_files(storage, "samples/cost", storage.list_keys("samples/cost"))
    return zarr.open_array(memory, mode="r")[:].tolist()


def commit_steps(run, last):
    with create_run(run) as writer:
        for step in range(1, last + 1):
            writer.append_samples({"cost": np.array([step], np.float32)})
            writer.commit_checkpoint(make_checkpoint(step))


def test_records_round_trip(run):
    assert not store.has_run(run)
    commit_steps(run, 2)
    assert store.has_run(run)
    assert read_step(run) == 2
    assert_records_equal(store.read_setup(run), SETUP)
    assert_records_equal(store.read_setup(run, arrays=False), Record(SETUP.attrs))


def test_large_arrays_are_chunked(local_run, monkeypatch):
    monkeypatch.setattr(groups, "_CHUNK_BYTES", 30)
    create_run(local_run).close()
    assert zarr.open_array(f"{local_run}/setup/inputs").chunks == (2, 3)
    assert_records_equal(store.read_setup(local_run), SETUP)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_zarr_and_xarray_read_run(local_run):
    commit_steps(local_run, 3)
    newest = zarr.open_group(local_run, mode="r").attrs["checkpoints"][0]["path"]
    tree = xarray.open_datatree(local_run, engine="zarr", consolidated=False)
    assert tree[newest].attrs["step"] == 3
    assert tree[newest]["weights"].dims == ("kept", "weight")
    assert tree["setup"]["inputs"].sum() == 66
    assert tree["samples"]["cost"].values.tolist() == [1, 2, 3]


def test_attributes_must_be_strict_json(local_run):
    with create_run(local_run) as writer, pytest.raises(ValueError, match="JSON"):
        writer.commit_checkpoint(Record({"best": float("inf")}))
    assert read_step(local_run) == 0


def test_file_count_is_constant(run):
    def count_files():
        return len(open_storage(run).list_keys("checkpoints"))

    commit_steps(run, 1)
    before = count_files()
    for step in range(2, 6):
        with RunWriter.open_run(run) as writer:
            writer.commit_checkpoint(make_checkpoint(step))
    assert count_files() == before


def test_files_are_synced_before_rename(local_run, monkeypatch):
    synced = set()
    fsync, replace = os.fsync, os.replace

    def checked_replace(source, target):
        assert os.stat(source).st_ino in synced
        synced.remove(os.stat(source).st_ino)
        synced.discard(os.stat(Path(target).parent).st_ino)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "replace", checked_replace)
    create_run(local_run).close()
    newest = Path(local_run, read_manifest(local_run)["checkpoints"][0]["path"])
    assert {path.stat().st_ino for path in (Path(local_run), newest, newest / "cost/c")} <= synced


def test_create_never_overwrites(run):
    create_run(run).close()
    with pytest.raises(RunExistsError, match="already holds a run"):
        create_run(run)
    with pytest.raises(InputError, match="not empty"):
        create_run(f"{run}/setup")
    assert read_step(run) == 0


def test_unrelated_directory_is_not_modified(tmp_path):
    (tmp_path / "writer").mkdir()
    (tmp_path / "writer" / "novel.txt").touch()
    with pytest.raises(InputError, match="not empty"):
        create_run(str(tmp_path))
    for operation in (RunWriter.open_run, store.read_checkpoint, store.read_setup):
        with pytest.raises(InputError, match="no mcdist run"):
            operation(str(tmp_path))
    assert not store.is_locked(str(tmp_path))
    assert [path.name for path in tmp_path.rglob("*")] == ["writer", "novel.txt"]


@pytest.mark.service
def test_unwritable_location_raises_input_error(tmp_path, s3_run):
    (tmp_path / "file").touch()
    for location in (tmp_path / "file", tmp_path / "file" / "run", "s3://no-such-bucket/run"):
        with pytest.raises(InputError, match="cannot write") as error:
            create_run(str(location))
        assert "\n" not in str(error.value)
    with pytest.raises(InputError, match="a directory or s3://"):
        create_run("ftp://127.0.0.1/run")


@pytest.mark.service
def test_missing_credentials_are_reported_before_any_request(s3_run, s3, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", s3["AWS_ENDPOINT_URL"])  # should the guard fail
    for name in requests._CREDENTIAL_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="set AWS_ACCESS_KEY_ID"):
        store.has_run(s3_run)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"format_version": {store.FORMAT_VERSION}', '"format_version": 99', "run format 99"),
        ("{", "[", "is damaged"),
    ],
)
def test_unreadable_manifest_is_rejected(local_run, old, new, message):
    create_run(local_run).close()
    root = Path(local_run, "zarr.json")
    root.write_text(root.read_text().replace(old, new))
    for operation in (RunWriter.open_run, store.read_checkpoint, create_run):
        with pytest.raises(InputError, match=message):
            operation(local_run)


def test_format_version_is_upgraded_on_first_commit(run, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(store, "FORMAT_VERSION", 1)
        commit_steps(run, 1)
    with RunWriter.open_run(run) as writer:
        assert (read_manifest(run)["format_version"], read_step(run)) == (1, 1)
        writer.commit_checkpoint(make_checkpoint(2))
    assert (read_manifest(run)["format_version"], read_step(run)) == (store.FORMAT_VERSION, 2)
    assert_records_equal(store.read_setup(run), SETUP)


def test_location_expands_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    create_run("~/run").close()
    assert os.listdir(tmp_path) == ["home"]
    assert read_step("~/run") == read_step(str(tmp_path / "home" / "run")) == 0


CORRUPTIONS = {
    "deleted chunk": lambda group: (group / "cost/c/0").unlink(),
    "cut chunk": lambda group: (group / "cost/c/0").write_bytes(b"\x28\xb5"),
    "swapped chunk": lambda group: shutil.copy(group / "index/c/0", group / "cost/c/0"),
    "deleted array": lambda group: shutil.rmtree(group / "weights"),
    "changed attribute": lambda group: (group / "zarr.json").write_text('{"attributes": {}}'),
    "deleted group": shutil.rmtree,
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corruption_falls_back_to_previous_checkpoint(local_run, corrupt, caplog):
    commit_steps(local_run, 2)
    corrupt(Path(local_run, read_manifest(local_run)["checkpoints"][0]["path"]))
    assert read_step(local_run) == 1
    assert "damaged" in caplog.text
    with RunWriter.open_run(local_run) as writer:
        assert read_costs(local_run) == [1]
        writer.commit_checkpoint(make_checkpoint(5))
    newest, previous = (
        Path(local_run, entry["path"]) for entry in read_manifest(local_run)["checkpoints"]
    )
    corrupt(newest)
    assert read_step(local_run) == 1  # the valid checkpoint was retained
    corrupt(previous)
    with pytest.raises(InputError, match="no checkpoint matches"):
        RunWriter.open_run(local_run)
    assert not store.is_locked(local_run)


def test_corrupt_setup_is_rejected(local_run):
    create_run(local_run).close()
    Path(local_run, "setup/inputs/c/0/0").unlink()
    with pytest.raises(InputError, match="setup does not match"):
        store.read_setup(local_run)


def test_uncommitted_samples_are_discarded(run, monkeypatch):
    monkeypatch.setattr(samples, "CHUNK_ROWS", 4)
    with create_run(run) as writer:
        for batch in ([0.0], [1.0, 2.0], [], [3.0, 4.0, 5.0]):
            writer.append_samples({"cost": np.array(batch), "index": np.array(batch, np.uint64)})
        writer.commit_checkpoint(make_checkpoint(1))
        writer.append_samples({"cost": np.full(9, -1.0), "index": np.zeros(9, np.uint64)})
    with RunWriter.open_run(run) as writer:
        assert read_costs(run) == list(range(6))
        writer.append_samples({"cost": np.arange(6.0, 9), "index": np.arange(6, 9, dtype="u8")})
        writer.commit_checkpoint(make_checkpoint(2))
    assert read_costs(run) == list(range(9))


@pytest.mark.parametrize("committed", [0, 2, 4])
def test_zero_chunks_overwrite_uncommitted_samples(local_run, monkeypatch, committed):
    """zarr omits a chunk of fill values, such as the draws of stream 0."""
    monkeypatch.setattr(samples, "CHUNK_ROWS", 4)
    with create_run(local_run) as writer:
        writer.append_samples({"stream": np.zeros(committed, int)})
        writer.commit_checkpoint(make_checkpoint(1))
        writer.append_samples({"stream": np.full(9, 7)})  # written, and then the driver is killed
    with RunWriter.open_run(local_run) as writer:
        writer.append_samples({"stream": np.zeros(12, int)})
        writer.commit_checkpoint(make_checkpoint(2))
    assert zarr.open_array(f"{local_run}/samples/stream")[:].tolist() == [0] * (committed + 12)


def test_second_writer_is_rejected(run, monkeypatch):
    monkeypatch.setattr(bucket, "LEASE_SECONDS", 5)
    with create_run(run) as writer:
        assert store.is_locked(run)
        with pytest.raises(RunLockedError, match="another driver is running"):
            RunWriter.open_run(run)
        writer.commit_checkpoint(make_checkpoint(1))
    assert not store.is_locked(run)
    RunWriter.open_run(run).close()


def test_lock_probe_does_not_block_writer(local_run):
    create_run(local_run).close()
    with ThreadPoolExecutor(1) as thread:
        with Path(local_run, "writer/zarr.json").open() as reader:
            fcntl.flock(reader, fcntl.LOCK_SH)
            opening = thread.submit(RunWriter.open_run, local_run)
            time.sleep(0.1)
        with opening.result():
            assert store.is_locked(local_run)


def test_later_driver_wins_without_file_locks(local_run, monkeypatch, caplog):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with create_run(local_run) as first, RunWriter.open_run(local_run) as second:
        with pytest.raises(RunError, match="taken over"):
            first.commit_checkpoint(make_checkpoint(1))
        second.commit_checkpoint(make_checkpoint(2))
    assert read_step(local_run) == 2
    assert "no file locks" in caplog.text


@pytest.mark.slow
def test_run_stays_consistent_across_kills(local_run, caplog):
    for attempt in range(5):
        with start_python("-m", "tests.runtime.records", local_run) as writer:
            committed = int(writer.stdout.readline())
            deadline = time.monotonic() + random.Random(attempt).uniform(0, 0.4)
            while time.monotonic() < deadline:
                assert read_step(local_run) >= committed
        with RunWriter.open_run(local_run):  # at once, after SIGKILL
            assert read_costs(local_run) == list(range(1, read_step(local_run) + 1))
    assert not caplog.text


@pytest.mark.slow
def test_interrupted_creation_can_be_repeated(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    for rename_count in itertools.count():
        run, renames = str(tmp_path / str(rename_count)), iter(range(rename_count))

        def replace_or_fail(source, target, renames=renames, replace=os.replace):
            if next(renames, None) is None:
                shutil.copy(source, source.with_name("1.partial"))  # a kill cleans nothing up
                raise Killed
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_or_fail)
            try:
                create_run(run).close()
                break
            except Killed:
                assert not store.has_run(run)
        other = Record({}, {"targets": LabelledArray(("row",), np.ones(2))})
        RunWriter.create_run(run, other, make_checkpoint(0)).close()
        assert_records_equal(store.read_setup(run), other)
    assert rename_count > 10


def test_full_disk_preserves_last_checkpoint(tmp_path):
    with mount_small_disk(tmp_path / "disk", "1m") as disk, create_run(str(disk / "run")) as writer:
        filler = fill_disk(disk)
        with pytest.raises(RunError, match="No space left"):
            writer.commit_checkpoint(make_checkpoint(1))
        assert read_step(writer.location) == 0
        filler.unlink()
        writer.commit_checkpoint(make_checkpoint(2))
        assert read_step(writer.location) == 2


@pytest.fixture
def proxy(s3_run, s3, monkeypatch):
    """Yield a proxy that only the S3-specific endpoint variable points to."""
    with FaultProxy(s3["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{find_free_port()}")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.url)
        yield proxy


@pytest.mark.parametrize("fault", ["lose the request", "lose the response", "conflict", "busy"])
@pytest.mark.service
def test_conditional_writes_survive_faults(s3_run, proxy, fault):
    attempts = itertools.count()
    proxy.choose_fault = lambda head: (
        fault if is_conditional(head) and next(attempts) % 2 == 0 else None
    )
    commit_steps(s3_run, 1)
    assert (read_step(s3_run), read_costs(s3_run)) == (1, [1])
    assert proxy.fault_count >= 5


def is_conditional(head):
    return "\nif-match:" in head or "\nif-none-match:" in head


@pytest.mark.parametrize("fault", ["lose the request", "hang"])
@pytest.mark.service
def test_s3_outage_times_out_and_preserves_last_checkpoint(s3_run, proxy, monkeypatch, fault):
    monkeypatch.setattr(bucket, "LEASE_SECONDS", 500)  # no renewal meanwhile
    monkeypatch.setattr(requests, "READ_TIMEOUT_SECONDS", 1)
    with create_run(s3_run) as writer:
        with monkeypatch.context() as outage:
            outage.setattr(requests, "RETRY_SECONDS", 1.5)
            outage.setattr(proxy, "choose_fault", lambda _: fault)
            start_time = time.monotonic()
            with pytest.raises(RunError, match="cannot write a checkpoint") as failure:
                writer.commit_checkpoint(make_checkpoint(1))
            assert time.monotonic() - start_time >= 1.5
            attempts = proxy.fault_count
            with pytest.raises(RunError):  # a retry during the same outage does not wait again
                writer.commit_checkpoint(make_checkpoint(1))
            assert proxy.fault_count == attempts + 1
        assert "\n" not in str(failure.value)
        assert read_step(s3_run) == 0
        writer.commit_checkpoint(make_checkpoint(2))
    assert read_step(s3_run) == 2


@pytest.mark.parametrize("fault", ["denied", "expired"])
@pytest.mark.service
def test_permanent_s3_error_is_not_retried(s3_run, proxy, fault):
    proxy.choose_fault = lambda _: fault
    with pytest.raises(InputError, match=f"cannot read .*: {fault}$"):
        store.has_run(s3_run)
    assert proxy.fault_count == 1


@pytest.mark.service
def test_suspended_s3_writer_is_fenced_off(s3_run, monkeypatch):
    monkeypatch.setattr(bucket, "LEASE_SECONDS", 1)
    with start_python("-m", "tests.runtime.records", s3_run) as frozen:
        frozen.stdout.readline()
        frozen.send_signal(signal.SIGSTOP)
        time.sleep(0.5)  # for requests that were already sent
        with RunWriter.open_run(s3_run) as successor:
            costs = [*read_costs(s3_run), -1]
            successor.append_samples({"cost": np.array([-1], np.float32)})
            successor.commit_checkpoint(make_checkpoint(1000))
            frozen.send_signal(signal.SIGCONT)
            wait_until(lambda: frozen.poll() is not None)
            assert "another driver" in frozen.stderr.read()
            assert (read_step(s3_run), read_costs(s3_run)) == (1000, costs)
            successor.commit_checkpoint(make_checkpoint(1001))


@pytest.mark.parametrize("key", ["samples/cost/c/0", "zarr.json"])
@pytest.mark.service
def test_takeover_after_ownership_check_is_safe(s3_run, monkeypatch, key):
    monkeypatch.setattr(
        bucket.S3Storage, "acquire_lock", lambda _: True
    )  # as if the lease had lapsed
    commit_steps(s3_run, 1)
    stale = RunWriter.open_run(s3_run)

    def write_late(files, expected=None, write=stale._storage.write_files):
        if key in files:
            with RunWriter.open_run(s3_run) as successor:
                successor.append_samples({"cost": np.array([8, 9], np.float32)})
                successor.commit_checkpoint(make_checkpoint(9))
        write(files, expected)

    monkeypatch.setattr(stale._storage, "write_files", write_late)
    stale.append_samples({"cost": np.array([2], np.float32)})
    with pytest.raises(RunError, match="another driver"):
        stale.commit_checkpoint(make_checkpoint(2))
    assert (read_step(s3_run), read_costs(s3_run)) == (9, [1, 8, 9])
