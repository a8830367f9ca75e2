"""Convert between a record and the files of one zarr group, with checksums.

zarr encodes in memory and the storage backend does the I/O, because zarr neither syncs nor writes
conditionally, and reads a missing chunk as zeros.
"""

import hashlib
import json
from typing import Any

import numpy as np
import zarr
from zarr.buffer import cpu

from mcdist.runtime.record import LabelledArray, Record
from mcdist.runtime.storage.backend import METADATA, Files, StorageBackend, encode_group_metadata

_CHUNK_BYTES = 64 * 2**20


class CorruptGroupError(Exception):
    """A group's files are missing, unreadable, or do not match their checksums."""


def compute_checksums(record: Record) -> dict[str, str]:
    attrs = json.dumps(record.attrs, allow_nan=False).encode()
    arrays = hashlib.sha256()
    for name, array in sorted(record.arrays.items()):
        values = np.ascontiguousarray(array.values, array.values.dtype.newbyteorder("<"))
        arrays.update(json.dumps([name, array.dims, values.dtype.str, values.shape]).encode())
        arrays.update(values.data)
    return {"attrs_sha256": hashlib.sha256(attrs).hexdigest(), "arrays_sha256": arrays.hexdigest()}


def encode_record(path: str, record: Record) -> Files:
    files = {f"{path}/{METADATA}": encode_group_metadata(record.attrs, indent=None)}
    for name, array in record.arrays.items():
        values, memory = np.asarray(array.values), dict[str, Any]()
        chunks = [max(1, length) for length in values.shape]
        if values.nbytes > _CHUNK_BYTES:
            chunks[0] = max(1, _CHUNK_BYTES // values[0].nbytes)
        zarr.create_array(
            memory,
            data=values,
            chunks=tuple(chunks),
            dimension_names=array.dims,
            config={"write_empty_chunks": True},
        )
        files |= extract_files(memory, f"{path}/{name}")
    return files


def decode_record(
    storage: StorageBackend, path: str, expected: dict[str, Any], arrays: bool = True
) -> Record:
    keys = storage.list_keys(path) if arrays else [METADATA]
    memory = fetch_files(storage, path, keys)
    names = sorted(key.partition("/")[0] for key in memory if key.endswith(f"/{METADATA}"))
    try:
        attrs = json.loads(memory[METADATA].to_bytes())["attributes"]
        record = Record(attrs, {name: _read_array(memory, name) for name in names})
        actual = compute_checksums(record)
    except Exception as error:  # codecs raise arbitrary errors on corrupt bytes
        raise CorruptGroupError(path) from error
    compared = ("attrs_sha256", "arrays_sha256") if arrays else ("attrs_sha256",)
    if any(actual[name] != expected[name] for name in compared):
        raise CorruptGroupError(path)
    return record


def _read_array(memory: dict[str, Any], name: str) -> LabelledArray:
    array: Any = zarr.open_array(memory, path=name, mode="r", zarr_format=3)
    return LabelledArray(tuple(array.metadata.dimension_names or ()), np.asarray(array[...]))


def fetch_files(storage: StorageBackend, path: str, keys: list[str]) -> dict[str, Any]:
    """Return an in-memory zarr store of those `keys` below `path` that exist."""
    contents = {key: storage.read_file(f"{path}/{key}") for key in keys}
    return {key: cpu.Buffer.from_bytes(data) for key, data in contents.items() if data is not None}


def extract_files(memory: dict[str, Any], path: str) -> dict[str, bytes]:
    return {f"{path}/{key}": buffer.to_bytes() for key, buffer in memory.items()}
