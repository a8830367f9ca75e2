"""Opens a file, decompressing it if its suffix says so."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mcdist.data.formatting import format_count, format_list
from mcdist.data.limits import check_limit
from mcdist.errors import InputError, import_extra

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_CHUNK_BYTES = 1 << 18
_UNPACK_HINT = "unpack it first"
_ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


@dataclass(frozen=True)
class SourceFile:
    """A file's content. `suffix`, `size` and `open_binary` refer to the unpacked bytes."""

    name: str  # for messages
    suffix: str  # in lower case
    size: int
    open_binary: Callable[[], IO[bytes]]
    is_compressed: bool = False

    def open_text(self, encoding: str) -> IO[str]:
        return io.TextIOWrapper(self.open_binary(), encoding)

    def open_seekable(self) -> IO[bytes]:
        """Open for random access. A decompressor would restart at every backward seek."""
        if not self.is_compressed:
            return self.open_binary()
        with self.open_binary() as stream:
            return io.BytesIO(stream.read())


def remove_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path


def locate_content(path: Path) -> SourceFile:
    """Return the content of the file at `path`, if it is within the 'unpacked bytes' limit."""
    suffix = path.suffix.lower()
    size = path.stat().st_size
    if suffix not in COMPRESSION_SUFFIXES or not size:
        return SourceFile(str(path), suffix, size, lambda: path.open("rb"))
    # zipfile raises RuntimeError for a password or an unknown compression method.
    errors = [OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile]
    modules: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
    if suffix == ".zst":
        modules[suffix] = import_extra(_ZSTD_MODULE, "zstd")
        errors.append(modules[suffix].ZstdError)
    open_binary: Callable[[], IO[bytes]]
    try:
        if suffix == ".zip":
            inner_name = _find_only_member(path)
            open_binary = partial(_open_member, path, inner_name)
        else:
            inner_name, open_binary = path.stem, partial(modules[suffix].open, path, "rb")
        size = _measure_unpacked_size(path, open_binary)
    except PermissionError:
        raise
    except tuple(errors) as error:
        raise InputError(f"{path} is not a {suffix} file that can be read ({error})") from error
    return SourceFile(str(path), PurePosixPath(inner_name).suffix.lower(), size, open_binary, True)


def _find_only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not _is_metadata(member)]
    if len(members) != 1:
        names = format_list([member.filename for member in members]) or "none"
        raise InputError(
            f"{path} holds {format_count(len(members), 'file')} ({names}), "
            "but must hold one: extract the table"
        )
    check_limit(f"{path} has", members[0].file_size, "unpacked bytes", _UNPACK_HINT)
    return members[0].filename


def _is_metadata(member: zipfile.ZipInfo) -> bool:
    """Return whether `member` is a directory, or a hidden file such as macOS adds."""
    return member.is_dir() or PurePosixPath(member.filename).name.startswith(".")


def _open_member(path: Path, name: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # the file stays open until the member is closed
        return archive.open(name)


def _measure_unpacked_size(path: Path, open_binary: Callable[[], IO[bytes]]) -> int:
    """Decompress without keeping the bytes, which also verifies the checksums."""
    size = 0
    with open_binary() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            size += len(chunk)
            check_limit(f"{path} has at least", size, "unpacked bytes", _UNPACK_HINT)
    return size
