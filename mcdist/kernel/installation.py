"""Detects an upgrade or an edit of the package's files since this process imported it."""

import os
import time
from collections.abc import Iterable

_MAX_CLOCK_SKEW_NS = 60 * 10**9  # of a file server; a later timestamp is from another clock


def _read_file_identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


_IMPORT_TIME_NS = time.time_ns()
_IDENTITY_AT_IMPORT = _read_file_identity(__file__)


def has_changed_since_import(paths: Iterable[os.PathLike[str]]) -> bool:
    """Return whether the package was replaced, or any of `paths` was written or removed.

    Unlike the modification time, the status change time cannot be preserved by an installer.
    """
    if _read_file_identity(__file__) != _IDENTITY_AT_IMPORT:
        return True
    try:
        change_times = [os.stat(path).st_ctime_ns for path in paths]
    except OSError:
        return True
    latest_time = time.time_ns() + _MAX_CLOCK_SKEW_NS
    return any(_IMPORT_TIME_NS < change_time < latest_time for change_time in change_times)
