"""The append-only columns of `--save-samples`, stored in large chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from mcdist.runtime.storage.backend import METADATA, Files, StorageBackend, encode_group_metadata
from mcdist.runtime.storage.groups import CorruptGroupError, extract_files, fetch_files

GROUP = "samples"
CHUNK_ROWS = 2**22


class SampleLog:
    """Buffers rows until a chunk is full or `flush_rows` is called."""

    def __init__(
        self, storage: StorageBackend, write: Callable[[Files], None], row_count: int
    ) -> None:
        """Continue after `row_count` rows. The next flush truncates any beyond them."""
        self.row_count = row_count
        self._write = write
        self._flushed_count = row_count
        self._buffer: list[dict[str, np.ndarray]] = []
        # Each column's metadata and its last, partly filled chunk.
        self._columns: dict[str, dict[str, Any]] = {}
        for name in storage.list_children(GROUP):
            keys = [METADATA, f"c/{row_count // CHUNK_ROWS}"]
            if METADATA in (memory := fetch_files(storage, f"{GROUP}/{name}", keys)):
                self._columns[name] = memory
        self._is_dirty = bool(self._columns)

    def append_rows(self, columns: dict[str, np.ndarray]) -> None:
        (length,) = {len(values) for values in columns.values()}
        self._buffer.append(columns)
        self.row_count += length
        self._is_dirty = True
        if self.row_count // CHUNK_ROWS > self._flushed_count // CHUNK_ROWS:
            self.flush_rows()

    def flush_rows(self) -> None:
        if not self._is_dirty:
            return
        files = {f"{GROUP}/{METADATA}": encode_group_metadata()}
        for name in {*self._columns, *(name for batch in self._buffer for name in batch)}:
            self._extend_column(name, [batch[name] for batch in self._buffer if name in batch])
            files |= extract_files(self._columns[name], f"{GROUP}/{name}")
        self._write(files)
        retained_keys = (METADATA, f"c/{self.row_count // CHUNK_ROWS}")
        for name, memory in self._columns.items():
            self._columns[name] = {key: memory[key] for key in retained_keys if key in memory}
        self._flushed_count, self._buffer, self._is_dirty = self.row_count, [], False

    def _extend_column(self, name: str, batches: list[np.ndarray]) -> None:
        if name not in self._columns:
            self._columns[name] = _create_column(batches[0].dtype)
        try:
            column = zarr.open_array(self._columns[name], mode="r+", zarr_format=3)
            # Write all-zero chunks too, to overwrite any that a killed driver left.
            column = column.with_config({"write_empty_chunks": True})
            column.resize((self.row_count,))
            if batches:
                column[self._flushed_count :] = np.concatenate(batches)
        except (ValueError, RuntimeError) as error:
            raise CorruptGroupError(f"{GROUP}/{name}") from error


def _create_column(dtype: np.dtype) -> dict[str, Any]:
    memory: dict[str, Any] = {}
    zarr.create_array(
        memory,
        shape=(0,),
        dtype=dtype,
        chunks=(CHUNK_ROWS,),
        fill_value=np.nan if dtype.kind == "f" else 0,  # a lost chunk must not read as cost 0
        compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
        dimension_names=("sample",),
    )
    return memory
