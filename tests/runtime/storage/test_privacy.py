"""Read access to a run, checked by processes that run as other users."""

import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from mcdist.errors import InputError
from mcdist.runtime.store import RunWriter
from tests.runtime.records import SETUP, make_checkpoint, read_step

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid(), reason="acting as other users needs root"),
]

TEAM, OTHER_TEAM = 54_001, 54_002
USERS = {  # user id and group
    "teammate": (54_101, TEAM),
    "outsider": (54_102, OTHER_TEAM),
    "in the driver's group": (54_103, os.getegid()),
}
ALL = set(USERS)


@pytest.fixture
def root():
    """Yield a directory that, unlike tmp_path, every user can enter."""
    directory, umask = Path(tempfile.mkdtemp()), os.umask(0o022)
    directory.chmod(0o755)
    (directory / "tables").mkdir()
    (directory / "tables" / "table.csv").touch()
    yield directory
    os.umask(umask)
    shutil.rmtree(directory)


def list_readers(*paths):
    """Return the names of the USERS who can read any of `paths`."""
    script = 'for file; do test -r "$file" && exit 0; done; exit 1'
    command = ["sh", "-c", script, "sh", *paths]
    return {
        name
        for name, (user, group) in USERS.items()
        if not subprocess.run(command, user=user, group=group, extra_groups=[], cwd="/").returncode
    }


def set_permissions(path, mode, group=-1):
    os.chown(path, -1, group)
    path.chmod(mode)


def set_acl(path, user, rights, group, others, kind="access"):
    """Set a POSIX ACL with one named user, as `setfacl` does."""
    nobody = 2**32 - 1
    entries = [(1, 7, nobody), (2, rights, USERS[user][0]), (4, group, nobody)]
    entries += [(16, 7, nobody), (32, others, nobody)]
    packed = b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("<I", 2) + packed)
    except OSError:
        pytest.skip("this file system has no access control lists")


def train_and_resume(run, sources):
    """Return the users who can read any file of `run`, after a resume with umask 0."""
    RunWriter.create_run(str(run), SETUP, make_checkpoint(0), sources).close()
    os.umask(0)
    with RunWriter.open_run(str(run)) as writer:
        writer.append_samples({"cost": np.ones(1)})
        writer.commit_checkpoint(make_checkpoint(1))
    readers = list_readers(*(path for path in run.rglob("*") if path.is_file()))
    assert list_readers(run / "setup/inputs/c/0/0") == list_readers(run / "samples/cost/c/0")
    return readers


TABLES = {
    "public": (lambda table: None, ALL),
    "private": (lambda table: set_permissions(table, 0o600), set()),
    "a group's": (lambda table: set_permissions(table, 0o640, TEAM), {"teammate"}),
    "all but a group's": (lambda table: set_permissions(table, 0o604, TEAM), set()),
    "in a private directory": (lambda table: set_permissions(table.parent, 0o700), set()),
    "in a group's directory": (
        lambda table: set_permissions(table.parent, 0o750, TEAM),
        {"teammate"},
    ),
    "one group's, in another's directory": (
        lambda table: (
            set_permissions(table, 0o640, TEAM),
            set_permissions(table.parent, 0o750, OTHER_TEAM),
        ),
        set(),
    ),
    "ACL allows one user": (lambda table: set_acl(table, "outsider", 4, 0, 0), set()),
    "ACL denies one user": (lambda table: set_acl(table, "outsider", 0, 4, 4), set()),
    "public, with an ACL": (lambda table: set_acl(table, "outsider", 6, 4, 4), set()),
    "directory ACL denies one user": (
        lambda table: set_acl(table.parent, "outsider", 0, 5, 5),
        set(),
    ),
}


@pytest.mark.parametrize(("protect", "expected"), TABLES.values(), ids=TABLES)
def test_run_is_no_more_readable_than_table(root, protect, expected):
    table, link = root / "tables/table.csv", root / "link.csv"
    link.symlink_to(table)
    protect(table)
    assert train_and_resume(root / "runs/a", [link]) == expected
    assert list_readers(root / "runs/a/samples/cost/c/0") == expected <= list_readers(table)


def test_run_of_directory_with_private_file_is_private(root):
    set_permissions(root / "tables/table.csv", 0o600)
    assert train_and_resume(root / "runs/a", [root / "tables"]) == set()


def test_strictest_source_applies_and_no_source_is_private(root):
    public, private = root / "tables/table.csv", root / "test.csv"
    private.touch(0o600)
    os.mkfifo(root / "pipe")
    for name, sources in {"both": [public, private], "none": [], "piped": [root / "pipe"]}.items():
        assert not train_and_resume(root / name, sources)


def test_umask_applies_to_run(root):
    os.umask(0o027)
    assert train_and_resume(root / "run", [root / "tables/table.csv"]) == {"in the driver's group"}


def test_common_parent_directory_does_not_restrict_run(root):
    set_permissions(root / "tables", 0o700)
    assert not train_and_resume(root / "tables/run", [root / "tables/table.csv"])
    set_permissions(root / "tables", 0o755)
    assert list_readers(root / "tables/run/setup/inputs/c/0/0") == ALL


@pytest.mark.parametrize("is_owner", [True, False])
def test_world_writable_directory_exposes_no_file_during_write(root, monkeypatch, is_owner):
    table, run = root / "tables/table.csv", root / "run"
    set_permissions(table, 0o640, TEAM)
    run.mkdir()
    set_permissions(run, 0o2777, OTHER_TEAM)
    set_acl(run, "outsider", 7, 7, 7, "default")
    seen = set()

    def record_replace(source, target, replace=os.replace):
        if Path(target).name == "0":  # an array's values
            seen.update(list_readers(source))
        replace(source, target)

    def require_owner(change):
        def checked_change(path, *arguments):
            if path == run and not is_owner:
                raise PermissionError
            change(path, *arguments)

        return checked_change

    monkeypatch.setattr(os, "replace", record_replace)
    for name in ("chmod", "chown", "removexattr"):
        monkeypatch.setattr(os, name, require_owner(getattr(os, name)))
    assert train_and_resume(run, [table]) <= seen == {"teammate"}


def test_run_is_private_if_group_cannot_be_assigned(root, monkeypatch):
    def deny_permission(*_):
        raise PermissionError

    set_permissions(root / "tables/table.csv", 0o640, TEAM)
    monkeypatch.setattr(os, "chown", deny_permission)
    assert not train_and_resume(root / "run", [root / "tables/table.csv"])


def test_manually_shared_run_stays_shared(root):
    run = root / "run"
    RunWriter.create_run(str(run), SETUP, make_checkpoint(0)).close()
    subprocess.run(["chmod", "-R", "go+rX", run], check=True)
    with RunWriter.open_run(str(run)) as writer:
        writer.commit_checkpoint(make_checkpoint(1))
    assert list_readers(*run.glob("checkpoints/2-*/cost/c/0")) == ALL


def test_file_system_without_permissions_rejects_private_table(root, monkeypatch):
    table, run = root / "tables/table.csv", str(root / "run")
    set_permissions(table, 0o600)
    monkeypatch.setattr(os, "chmod", lambda *_: None)
    with pytest.raises(InputError, match="may not read the table"):
        RunWriter.create_run(run, SETUP, make_checkpoint(0), [table])
    assert not (root / "run/setup").exists()
    RunWriter.create_run(run, SETUP, make_checkpoint(0)).close()
    assert read_step(run) == 0
