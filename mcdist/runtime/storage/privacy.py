"""Find who may read a file, and restrict a run to those readers.

The readers are everyone, one group, or the owner alone: the sets that mode bits can express. Any
other set is rounded down, and a path with an access control list (ACL) counts as owner-only.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ACCESS_ACL, _DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


@dataclass(frozen=True)
class Readers:
    """The users who may read, besides the owner."""

    everyone: bool = False
    group: int | None = None

    def __and__(self, other: "Readers") -> "Readers":
        if self.everyone or self == other:
            return other
        return self if other.everyone else OWNER


EVERYONE, OWNER = Readers(everyone=True), Readers()


def find_readers(files: Iterable[str | os.PathLike[str]], destination: Path) -> Readers:
    """Return the users who may read all of `files`, and hence a copy at `destination`."""
    readers = EVERYONE
    common_parents = set(Path(os.path.realpath(destination)).parents)  # these protect both
    try:
        for file in files:
            path = Path(os.path.realpath(os.path.expanduser(file)))
            # The mode of a pipe or a directory does not say who may read the rows in it.
            if not path.is_file():
                return OWNER
            readers &= _find_permitted(path, stat.S_IRGRP, stat.S_IROTH)
            for directory in set(path.parents) - common_parents:
                readers &= _find_permitted(directory, stat.S_IXGRP, stat.S_IXOTH)
    except OSError:
        return OWNER
    return readers


def restrict_path(path: Path, readers: Readers) -> None:
    """Remove the permissions on `path` of everyone except `readers`. None are added.

    Files created later in a restricted directory get the readers' group and inherit no ACL.
    """
    if readers.everyone:
        return
    status = path.stat()
    mode = stat.S_IMODE(status.st_mode)
    for name in {_ACCESS_ACL, _DEFAULT_ACL} & _list_attributes(path):
        os.removexattr(path, name)
    allowed = stat.S_IRWXU
    if readers.group is not None:
        # Only a member of the group may assign a file to it, and only on a POSIX system.
        with suppress(OSError, AttributeError):
            os.chown(path, -1, readers.group)
        if path.stat().st_gid == readers.group:
            allowed |= stat.S_IRWXG | stat.S_ISGID
            if stat.S_ISDIR(status.st_mode):
                mode |= stat.S_ISGID
    os.chmod(path, mode & allowed)
    if path.stat().st_mode & 0o777 & ~allowed:
        raise PermissionError("its file system ignores permissions")


def _find_permitted(path: Path, group_bit: int, others_bit: int) -> Readers:
    status = path.stat()
    # An ACL can deny access that the mode bits show.
    has_acl = any(name.startswith((_ACCESS_ACL, "system.nfs4")) for name in _list_attributes(path))
    if has_acl or not status.st_mode & group_bit:
        return OWNER
    return EVERYONE if status.st_mode & others_bit else Readers(group=status.st_gid)


def _list_attributes(path: Path) -> set[str]:
    with suppress(OSError, AttributeError):  # not every system has extended attributes
        return set(os.listxattr(path))
    return set()
