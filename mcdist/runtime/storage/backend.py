"""The operations that the run store needs from a directory or an S3 bucket."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

METADATA = "zarr.json"
# The lock is an empty zarr group, because zarr warns about any other file in a hierarchy.
LOCK = f"writer/{METADATA}"

Files = Mapping[str, bytes]
Versions = Mapping[str, str | None]
Sources = Sequence[str | os.PathLike[str]]


class StorageBackend(Protocol):
    """Keys are paths below the run's root. Every failure is an OSError."""

    def read_file(self, key: str) -> bytes | None:
        """Return the content of `key`, or None if it does not exist."""

    def list_children(self, prefix: str) -> list[str]:
        """Return the names directly below `prefix`."""

    def list_keys(self, prefix: str) -> list[str]:
        """Return every key below `prefix`, relative to it."""

    def get_version(self, key: str) -> str | None:
        """Return the tag for a conditional write, or None if `key` or that feature is absent."""

    def write_files(self, files: Files, expected: Versions | None = None) -> None:
        """Write each file atomically and durably; with `expected`, only over those versions."""

    def remove_prefix(self, prefix: str) -> None:
        """Remove every key below `prefix`."""

    def check_writable(self) -> None:
        """Raise OSError if a read-only check shows that writes would fail."""

    def restrict_readers(self, sources: Sources) -> None:
        """Permanently limit read access to the users who can read every file in `sources`.

        If `sources` is empty, that is the owner alone. The caller must hold the lock.
        """

    def acquire_lock(self) -> bool:
        """Acquire the writer's lock, or return False if a live process holds it."""

    def release_lock(self) -> None: ...

    def is_locked(self) -> bool: ...


def encode_group_metadata(attrs: dict[str, Any] | None = None, indent: int | None = 2) -> bytes:
    """Return a zarr group's metadata. `indent=None` encodes large `attrs` several times faster."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": attrs or {}}
    return json.dumps(document, indent=indent, allow_nan=False).encode()
