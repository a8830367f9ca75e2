"""A disk cache of machine code, in which any I/O error or corrupt entry is a cache miss.

An entry is one file that holds a checksum and the content. It is published by an atomic rename, so
no lock or fsync is needed. Processes that miss at the same time each compile, and the last write
wins.
"""

import hashlib
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

_PREFIX = "kernels-"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_MAX_UNUSED_SECONDS = 30 * 24 * 3600


class DiskCache:
    """The entries of one `build`: one version of the sources, compiled for one processor.

    If `build` is None, nothing is read or written.
    """

    def __init__(self, build: str | None) -> None:
        self._build = build
        user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        root = os.path.expanduser(os.environ.get("MCDIST_CACHE_DIR") or f"{user_cache}/mcdist")
        self.directory: Path | None = None
        with suppress(OSError):
            if build and not root.startswith("~"):  # "~" remains if there is no home directory
                self.directory = Path(root, _PREFIX + build[:16]).absolute()
                os.utime(self.directory)  # protects the build from eviction

    def read_entry(self, key: str) -> bytes | None:
        with suppress(OSError):
            stored = (self.directory / key).read_bytes() if self.directory else b""
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(key, content):
                return content
        return None

    def write_entry(self, key: str, content: bytes) -> None:
        if not self.directory:
            return
        temporary_path = self.directory / f"{uuid.uuid4().hex}.partial"
        with suppress(OSError):
            _remove_unused_builds(self.directory.parent)  # first, in case the quota is full
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                temporary_path.write_bytes(self._compute_checksum(key, content) + content)
                temporary_path.replace(self.directory / key)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _compute_checksum(self, key: str, content: bytes) -> bytes:
        """Hash `key` with `content`, so that a valid entry under another key is a miss."""
        return hashlib.sha256(f"{self._build} {key} ".encode() + content).digest()


def _remove_unused_builds(root: Path) -> None:
    for directory in root.glob(_PREFIX + "[0-9a-f]" * 16):
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > _MAX_UNUSED_SECONDS:
                shutil.rmtree(directory)
