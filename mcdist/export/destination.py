"""Writes an output file atomically, and never over one of the run's files."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from mcdist.errors import InputError, RunError


def write_output_atomically(
    output: "str | os.PathLike[str]", content: bytes, run: str | None
) -> None:
    path = Path(output).expanduser()
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(content)
        else:
            _replace_file(_check_outside_store(path.resolve(), run), content)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    except OSError as error:
        raise RunError(f"cannot write {output}: {error.strerror}") from error


def _check_outside_store(path: Path, run: str | None) -> Path:
    """Return `path` unless it is part of `run`. It may lie beside the manifest and the groups."""
    directory = run and Path(run).expanduser().resolve()
    is_beside = path.parent == directory and path.suffix and path.name.lower() != "zarr.json"
    if directory in path.parents and not is_beside:
        raise InputError(f"{path} would be part of the run itself: choose another -o")
    return path


def _replace_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
