"""A run in a directory: synced atomic renames, under a file lock that ends with its process.

Every file is created in the lock's directory and takes its permissions and group. The access set at
the run's creation therefore holds for each later driver, whatever its umask.
"""

import errno
import functools
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from mcdist.runtime.storage.backend import LOCK, Files, Sources, Versions, encode_group_metadata
from mcdist.runtime.storage.privacy import OWNER, find_readers, restrict_path

logger = logging.getLogger("mcdist")

_NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_NO_LOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre mounted without flock


class LocalStorage:
    def __init__(self, location: str) -> None:
        self._root = Path(os.path.expanduser(location)).absolute()
        self._lock_directory = (self._root / LOCK).parent
        self._lock: int | None = None

    def read_file(self, key: str) -> bytes | None:
        with suppress(*_NOT_FOUND_ERRORS):
            return (self._root / key).read_bytes()
        return None

    def list_children(self, prefix: str) -> list[str]:
        with suppress(*_NOT_FOUND_ERRORS):
            return os.listdir(self._root / prefix)
        return []

    def list_keys(self, prefix: str) -> list[str]:
        top = self._root / prefix
        paths = (Path(directory, name) for directory, _, names in os.walk(top) for name in names)
        return [path.relative_to(top).as_posix() for path in paths]

    def get_version(self, key: str) -> None:
        return None  # a live holder cannot lose the lock, so writes are unconditional

    def write_files(self, files: Files, expected: Versions | None = None) -> None:
        # Temporary files are in the lock's directory, so that a kill leaves none among the arrays.
        temporary_path = self._lock_directory / f"{os.getpid()}.partial"
        mode = _get_permissions(self._lock_directory)
        opener = functools.partial(os.open, mode=mode & 0o666)
        try:
            for key, content in files.items():
                with open(temporary_path, "wb", opener=opener) as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                for directory in reversed(Path(key).parents[:-1]):
                    (self._root / directory).mkdir(mode, exist_ok=True)
                temporary_path.replace(self._root / key)
        finally:
            temporary_path.unlink(missing_ok=True)
        for directory in {directory for key in files for directory in Path(key).parents}:
            _sync_directory(self._root / directory)

    def remove_prefix(self, prefix: str) -> None:
        shutil.rmtree(self._root / prefix, ignore_errors=True)

    def check_writable(self) -> None:
        nearest = next(path for path in (self._root, *self._root.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise OSError(f"{nearest} is not a writable directory")

    def restrict_readers(self, sources: Sources) -> None:
        readers = find_readers(sources, self._root) if sources else OWNER
        # Another user may own the root; the modes of the files inside are sufficient.
        with suppress(OSError):
            restrict_path(self._root, readers)
        try:
            for path in self._root.rglob("*"):
                if not path.is_symlink():
                    restrict_path(path, readers)
        except OSError as error:
            reason = error.strerror or error
            if sources:
                raise OSError(
                    f"it would expose the table's rows to users who may not read the table "
                    f"({reason}): choose another --run"
                ) from error
            logger.warning("other users may be able to read %s: %s", self._root, reason)

    def acquire_lock(self) -> bool:
        self._root.mkdir(parents=True, exist_ok=True)
        self._lock_directory.mkdir(_get_permissions(self._root), exist_ok=True)
        _sync_directory(self._root.parent)
        mode = _get_permissions(self._lock_directory) & 0o666
        self._lock = os.open(self._root / LOCK, os.O_RDWR | os.O_CREAT, mode)
        try:
            while not _try_lock(self._lock, is_exclusive=True):
                if self.is_locked():
                    return False
                time.sleep(0.005)  # a concurrent is_locked() held the shared lock
        except OSError as error:
            if error.errno not in _NO_LOCK_ERRNOS:
                raise
            logger.warning(
                "%s has no file locks: a second driver would take this run over", self._root
            )
        os.write(self._lock, encode_group_metadata())
        for stale_file in self._lock_directory.glob("*.partial"):
            stale_file.unlink()
        return True

    def release_lock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def is_locked(self) -> bool:
        with suppress(OSError), (self._root / LOCK).open("rb") as file:
            return not _try_lock(file.fileno(), is_exclusive=False)
        return False


def _get_permissions(directory: Path) -> int:
    return directory.stat().st_mode & 0o777 | 0o700


def _try_lock(descriptor: int, is_exclusive: bool) -> bool:
    try:
        import fcntl
    except ImportError as error:  # not a POSIX system: same as a file system without locks
        raise OSError(errno.ENOSYS, "flock is unavailable") from error
    mode = fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync_directory(path: Path) -> None:
    """Make renames in `path` durable, if the file system can sync a directory."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EACCES):
            raise
