"""The run store: one zarr (version 3) hierarchy in a directory or at s3://bucket/path.

    zarr.json                 the manifest, in the root attributes (below)
    setup/                    settings as attributes, encoded training data as arrays; written once
    checkpoints/<n>-<writer>/ the last two checkpoints, each written once and never changed
    samples/                  with --save-samples: 1-D columns along the dimension `sample`
    writer/                   an empty group whose zarr.json is the lock (on S3, the lease)

The manifest:

    format          "mcdist-run"
    format_version  3; or less, until this release commits a checkpoint to an older run
    writer          a random name for the driver that opened the run last
    setup           {attrs_sha256, arrays_sha256}
    checkpoints     newest first: {path, number, samples, attrs_sha256, arrays_sha256}, where
                    `samples` counts the rows of samples/ that the checkpoint covers

A commit writes a new group, syncs it, replaces the manifest in one atomic step, and then removes
the groups that the manifest no longer lists. A manifest without checkpoints marks a creation that
was interrupted. The checksums cover decoded values, so they detect a missing chunk too.

    root = zarr.open_group(run, mode="r")
    xarray.open_zarr(run, group=root.attrs["checkpoints"][0]["path"], consolidated=False)
"""

import json
import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np

from mcdist.errors import InputError, McdistError, RunError, RunExistsError, RunLockedError
from mcdist.runtime.record import Record
from mcdist.runtime.storage.backend import (
    LOCK,
    METADATA,
    Files,
    Sources,
    StorageBackend,
    encode_group_metadata,
)
from mcdist.runtime.storage.bucket import S3Storage
from mcdist.runtime.storage.groups import (
    CorruptGroupError,
    compute_checksums,
    decode_record,
    encode_record,
)
from mcdist.runtime.storage.local import LocalStorage
from mcdist.runtime.storage.samples import SampleLog

logger = logging.getLogger("mcdist")

FORMAT = "mcdist-run"
FORMAT_VERSION = 3
READABLE_VERSIONS = (1, 2, 3)  # they differ in the records' attributes, not in the store
_SETUP = "setup"
_CHECKPOINTS = "checkpoints"
_MANIFEST_KEYS = ("format", "format_version", "writer", "setup", "checkpoints")

Manifest = dict[str, Any]


def open_storage(location: str) -> StorageBackend:
    return S3Storage(location) if "://" in location else LocalStorage(location)


def has_run(location: str) -> bool:
    with _translate_errors(InputError, "read", location):
        manifest = _find_manifest(open_storage(location), location)
    return bool(manifest and manifest["checkpoints"])


def check_can_create(location: str) -> None:
    """Raise InputError if a read-only check shows that `RunWriter.create_run` would fail."""
    with _translate_errors(InputError, "write", location):
        storage = open_storage(location)
        _check_empty(storage, location)
        storage.check_writable()


def is_locked(location: str) -> bool:
    """Return whether a driver is writing the run at `location`."""
    with _translate_errors(InputError, "read", location):
        return open_storage(location).is_locked()


def read_setup(location: str, arrays: bool = True) -> Record:
    with _translate_errors(InputError, "read", location):
        storage = open_storage(location)
        return decode_record(storage, _SETUP, _read_manifest(storage, location)["setup"], arrays)


def read_checkpoint(location: str) -> Record:
    """Return the newest checkpoint that matches its checksums."""
    with _translate_errors(InputError, "read", location):
        return _read_newest_valid(open_storage(location), location)[0]


class RunWriter:
    """The single writer of a run. Construct it with `create_run` or `open_run`."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._storage = open_storage(location)
        self._name = uuid.uuid4().hex[:8]
        self._manifest: Manifest = {}
        self._number = 0
        self._samples: SampleLog

    @classmethod
    def create_run(
        cls, location: str, setup: Record, checkpoint: Record, sources: Sources = ()
    ) -> Self:
        """Create a run that only users who can read every file in `sources` can read.

        If `sources` is empty, only the owner can read it.
        """
        with _translate_errors(InputError, "write", location):
            writer = cls(location)
            # Check first, because locking adds a file to the directory.
            _check_empty(writer._storage, location)
            with writer._acquire_lock():
                version = writer._storage.get_version(METADATA)
                _check_empty(writer._storage, location)
                writer._storage.restrict_readers(sources)
                manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "checkpoints": []}
                manifest |= {"setup": compute_checksums(setup)}
                writer._claim_manifest(manifest, version, sample_count=0)
                writer._storage.remove_prefix(_SETUP)
                parent = {f"{_CHECKPOINTS}/{METADATA}": encode_group_metadata()}
                writer._overwrite_files({**encode_record(_SETUP, setup), **parent})
                writer._commit_checkpoint(checkpoint)
        return writer

    @classmethod
    def open_run(cls, location: str) -> Self:
        with _translate_errors(InputError, "write", location):
            writer = cls(location)
            _read_manifest(writer._storage, location)  # fail before locking adds a file
            with writer._acquire_lock():
                version = writer._storage.get_version(METADATA)
                _, manifest = _read_newest_valid(writer._storage, location)
                newest = manifest["checkpoints"][0]
                writer._number = newest["number"]
                writer._claim_manifest(manifest, version, newest["samples"])
        return writer

    def commit_checkpoint(self, record: Record) -> None:
        with _translate_errors(RunError, "write a checkpoint to", self.location):
            self._commit_checkpoint(record)

    def append_samples(self, columns: dict[str, np.ndarray]) -> None:
        """Append rows to the `samples` group. They are valid once the next commit succeeds."""
        with _translate_errors(RunError, "write samples to", self.location):
            self._samples.append_rows(columns)

    def read_checkpoint(self) -> Record:
        return read_checkpoint(self.location)

    def close(self) -> None:
        self._storage.release_lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Take the lock, and keep it only if the block succeeds."""
        try:
            if not self._storage.acquire_lock():
                raise RunLockedError(f"another driver is running {self.location}")
            yield
        except BaseException:
            self.close()
            raise

    def _claim_manifest(self, manifest: Manifest, version: str | None, sample_count: int) -> None:
        """Write this writer's name to the manifest, which fences off every earlier writer."""
        self._manifest = manifest | {"writer": self._name}
        self._storage.write_files(
            {METADATA: encode_group_metadata(self._manifest)}, {METADATA: version}
        )
        self._samples = SampleLog(self._storage, self._overwrite_files, sample_count)
        self._samples.flush_rows()

    def _overwrite_files(self, files: Files) -> None:
        """Overwrite `files`, unless another driver has taken over the run.

        Versions are read before ownership is checked. If this driver is suspended after the check,
        its conditional write fails on any key that its successor has changed.
        """
        versions = {key: self._storage.get_version(key) for key in files}
        manifest = _find_manifest(self._storage, self.location)
        if not manifest:
            raise RunError(f"{self.location} was removed while it was running")
        if manifest["writer"] != self._name:
            raise RunError(f"another driver has taken over {self.location}")
        self._storage.write_files(files, versions)

    def _commit_checkpoint(self, record: Record) -> None:
        self._number += 1
        path = f"{_CHECKPOINTS}/{self._number}-{self._name}"
        entry = {"path": path, "number": self._number, "samples": self._samples.row_count}
        entries = [entry | compute_checksums(record), *self._manifest["checkpoints"][:1]]
        manifest = self._manifest | {"format_version": FORMAT_VERSION, "checkpoints": entries}
        # List before the ownership check, so that no entry can belong to a successor.
        existing_paths = {
            f"{_CHECKPOINTS}/{name}" for name in self._storage.list_children(_CHECKPOINTS)
        }
        self._samples.flush_rows()
        self._storage.write_files(encode_record(path, record))
        self._overwrite_files({METADATA: encode_group_metadata(manifest)})
        self._manifest = manifest
        with suppress(OSError):  # the commit has succeeded; the next one retries the removal
            for stale in existing_paths - {
                f"{_CHECKPOINTS}/{METADATA}",
                *(item["path"] for item in entries),
            }:
                self._storage.remove_prefix(stale)


@contextmanager
def _translate_errors(error_type: type[McdistError], action: str, location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise error_type(f"cannot {action} {location}: {error.strerror or error}") from error
    except CorruptGroupError as error:
        raise error_type(f"{location} is damaged: {error} does not match its checksum") from error


def _check_empty(storage: StorageBackend, location: str) -> None:
    if manifest := _find_manifest(storage, location):
        if manifest["checkpoints"]:
            raise RunExistsError(
                f"{location} already holds a run: resume it, or choose another --run"
            )
        return
    # A kill before the first manifest is written can leave only the lock's directory.
    lock = LOCK.partition("/")[0]
    has_only_lock_files = all(
        name == METADATA or name.endswith(".partial") for name in storage.list_children(lock)
    )
    if set(storage.list_children("")) - {lock} or not has_only_lock_files:
        raise InputError(f"{location} is not empty: choose another --run")


def _find_manifest(storage: StorageBackend, location: str) -> Manifest | None:
    content = storage.read_file(METADATA)
    if content is None:
        return None
    try:
        manifest = json.loads(content)["attributes"]
        if manifest.get("format") != FORMAT:
            return None
        if manifest["format_version"] not in READABLE_VERSIONS:
            raise InputError(
                f"{location} has run format {manifest['format_version']!r} and this mcdist reads "
                f"formats up to {FORMAT_VERSION}: use the mcdist that wrote it, or a newer one"
            )
        return {key: manifest[key] for key in _MANIFEST_KEYS}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{location} is damaged: its {METADATA} is unreadable") from error


def _read_manifest(storage: StorageBackend, location: str) -> Manifest:
    manifest = _find_manifest(storage, location)
    if manifest is None:
        raise InputError(f"there is no mcdist run at {location}")
    if not manifest["checkpoints"]:
        raise InputError(f"the run at {location} has no checkpoint yet: if it died, train again")
    return manifest


def _read_newest_valid(storage: StorageBackend, location: str) -> tuple[Record, Manifest]:
    """Return the newest valid checkpoint, and the manifest without newer corrupt ones."""
    manifest, index = _read_manifest(storage, location), 0
    while index < len(entries := manifest["checkpoints"]):
        with suppress(CorruptGroupError):
            record = decode_record(storage, entries[index]["path"], entries[index])
            if index:
                logger.warning(
                    "the last checkpoint of %s is damaged: using the one before", location
                )
            return record, manifest | {"checkpoints": entries[index:]}
        # A live writer may have replaced the checkpoint, which is not corruption.
        latest = _read_manifest(storage, location)
        index = index + 1 if latest == manifest else 0
        manifest = latest
    raise InputError(f"{location} is damaged: no checkpoint matches its checksum")
