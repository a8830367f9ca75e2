"""A run in an S3 bucket: conditional writes, and a lease in place of a lock."""

import json
import logging
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from mcdist.runtime.storage.backend import LOCK, Files, Sources, Versions, encode_group_metadata
from mcdist.runtime.storage.s3 import S3Client

logger = logging.getLogger("mcdist")

LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 5
_MAX_CONCURRENT_UPLOADS = 32


class S3Storage:
    def __init__(self, location: str) -> None:
        self._s3 = S3Client(location)
        self._holder = uuid.uuid4().hex
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew_lease, name="mcdist-lease", daemon=True)

    def read_file(self, key: str) -> bytes | None:
        return self._read_with_version(key)[0]

    def _read_with_version(self, key: str) -> tuple[bytes | None, str | None]:
        with suppress(FileNotFoundError):
            return self._s3.send_request(lambda store: _get_object(store, key))
        return None, None

    def list_children(self, prefix: str) -> list[str]:
        listing = self._s3.send_request(lambda store: store.list_with_delimiter(prefix or None))
        paths = listing["common_prefixes"] + [entry["path"] for entry in listing["objects"]]
        return [path.rpartition("/")[2] for path in paths if path]

    def list_keys(self, prefix: str) -> list[str]:
        entries = self._s3.send_request(lambda store: store.list(prefix).collect())
        return [entry["path"].removeprefix(f"{prefix}/") for entry in entries]

    def get_version(self, key: str) -> str | None:
        with suppress(FileNotFoundError):
            return self._s3.send_request(lambda store: store.head(key)["e_tag"])
        return None

    def write_files(self, files: Files, expected: Versions | None = None) -> None:
        sizes = sorted(map(len, files.values()), reverse=True)
        in_flight = sum(sizes[:_MAX_CONCURRENT_UPLOADS])

        def upload_file(key: str) -> None:
            self._s3.send_request(
                lambda store: self._put_object(store, key, files[key], expected), in_flight
            )

        with ThreadPoolExecutor(_MAX_CONCURRENT_UPLOADS) as threads:
            list(threads.map(upload_file, files))

    def _put_object(self, store: Any, key: str, content: bytes, expected: Versions | None) -> None:
        mode: str | dict[str, str | None] = "overwrite"
        if expected is not None:
            mode = {"e_tag": expected[key]} if expected[key] else "create"
        try:
            store.put(key, content, mode=mode, use_multipart=False)
        except self._s3.conflicts as conflict:
            stored, version = None, None
            with suppress(FileNotFoundError):
                stored, version = _get_object(store, key)
            if stored == content:  # an earlier attempt succeeded, but its response was lost
                return
            if expected is None or version == expected[key]:  # HTTP 409 with no competing write
                raise
            raise FileExistsError("another driver wrote to it first") from conflict

    def remove_prefix(self, prefix: str) -> None:
        keys = [f"{prefix}/{key}" for key in self.list_keys(prefix)]
        self._s3.send_request(lambda store: store.delete(keys))

    def check_writable(self) -> None:
        pass  # only a write can detect this

    def restrict_readers(self, sources: Sources) -> None:
        pass  # objects get no grants, so the bucket policy alone controls access

    # The lease only stops a second driver from taking over a live run. Conditional writes protect
    # the data, so clock skew cannot corrupt it.

    def acquire_lock(self) -> bool:
        holder, version = self._read_lease()
        if holder:
            logger.info(
                "waiting up to %.0f s for the previous driver's lease to expire", LEASE_SECONDS
            )
        deadline = time.monotonic() + LEASE_SECONDS
        while holder and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 40)
            previous_version = version
            holder, version = self._read_lease()
            if holder and version != previous_version:
                return False
        try:
            self._write_lease(version, LEASE_SECONDS)
        except FileExistsError:
            return False
        self._renewer.start()
        return True

    def release_lock(self) -> None:
        self._released.set()
        if self._renewer.is_alive():
            self._renewer.join(5)  # during an outage the lease expires instead

    def is_locked(self) -> bool:
        return self._read_lease()[0] is not None

    def _read_lease(self) -> tuple[str | None, str | None]:
        """Return the holder of an unexpired lease, or None, and the lease's version."""
        content, version = self._read_with_version(LOCK)
        with suppress(ValueError, KeyError, TypeError):
            lease = json.loads(content or "")["attributes"]
            if lease["expires"] > time.time():
                return lease["holder"], version
        return None, version

    def _write_lease(self, version: str | None, seconds: float) -> None:
        expires = time.time() + seconds if seconds else 0
        lease = encode_group_metadata({"holder": self._holder, "expires": expires})
        self._s3.send_request(lambda store: self._put_object(store, LOCK, lease, {LOCK: version}))

    def _renew_lease(self) -> None:
        released = False
        while not released:
            released = self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE)
            with suppress(OSError):  # the next commit reports an outage or a takeover
                content, version = self._read_with_version(LOCK)
                if self._holder.encode() not in (content or b""):
                    return
                self._write_lease(version, 0 if released else LEASE_SECONDS)


def _get_object(store: Any, key: str) -> tuple[bytes, str]:
    response = store.get(key)
    version = response.meta["e_tag"]  # unavailable after the body is read
    return bytes(response.bytes()), version
