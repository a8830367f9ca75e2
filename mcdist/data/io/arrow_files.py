"""Reads Parquet files, directories of them, and Arrow IPC (Feather) files with PyArrow."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdist.data.io.frames import get_index_levels, read_frame
from mcdist.data.io.layout import RawTable
from mcdist.data.io.source_file import SourceFile
from mcdist.data.limits import check_shape
from mcdist.errors import InputError, import_extra

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
IPC_SUFFIXES = (".feather", ".ftr", ".arrow", ".arrows", ".ipc")
_IPC_FILE_MAGIC = b"ARROW1"
_UNNAMED_DASK_INDEX = "__null_dask_index__"


def read_parquet(file: SourceFile) -> RawTable:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with _translate_errors(file.name, "a Parquet file"), file.open_seekable() as stream:
        reader = parquet.ParquetFile(stream)
        check_shape(file.name, reader.metadata.num_rows, reader.metadata.num_columns)
        return _convert_table(_restore_dictionaries(reader.read(), reader.metadata), file.name)


def read_parquet_directory(path: Path) -> RawTable:
    """Read the files below `path` as one table, with a column for each hive partition key."""
    pyarrow, name = import_extra("pyarrow", "parquet"), str(path)
    datasets = import_extra("pyarrow.dataset", "parquet")
    with _translate_errors(name, "a directory of Parquet files"):
        # An empty schema lists the files without opening one.
        files = datasets.dataset(path, pyarrow.schema([]), format="parquet").files
        if not files:
            raise InputError(f"{path} is a directory without Parquet files")
        dataset = datasets.dataset(
            sorted(files, key=_make_natural_sort_key),
            format="parquet",
            partitioning="hive",
            partition_base_dir=path.as_posix(),
        )
        # By default PyArrow drops the columns that the first file lacks.
        fragments = list(dataset.get_fragments())
        schemas = [dataset.schema, *(fragment.physical_schema for fragment in fragments)]
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        check_shape(name, sum(fragment.metadata.num_rows for fragment in fragments), len(schema))
        table = datasets.FileSystemDataset(
            fragments, schema, dataset.format, dataset.filesystem
        ).to_table()
        return _convert_table(_restore_dictionaries(table, fragments[0].metadata), name)


def read_ipc(file: SourceFile) -> RawTable:
    """Read Arrow's file format, which is Feather version 2, or its stream format."""
    pyarrow = import_extra("pyarrow", "parquet")
    with _translate_errors(file.name, "an Arrow or Feather file"), file.open_seekable() as stream:
        is_file_format = stream.read(len(_IPC_FILE_MAGIC)) == _IPC_FILE_MAGIC
        stream.seek(0)
        if is_file_format:
            reader = pyarrow.ipc.open_file(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pyarrow.ipc.open_stream(stream)
        accepted, row_count = [], 0
        for batch in batches:
            row_count += batch.num_rows
            check_shape(file.name, row_count, batch.num_columns, is_partial=True)
            accepted.append(batch)
        return _convert_table(pyarrow.Table.from_batches(accepted, reader.schema), file.name)


@contextmanager
def _translate_errors(name: str, description: str) -> Iterator[None]:
    try:
        yield
    except import_extra("pyarrow", "parquet").ArrowException as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{name} is not {description} that can be read ({reason})") from error


def _make_natural_sort_key(path: str) -> list[str | int]:
    """Return a key that sorts part.2 before part.10."""
    pieces = re.split(r"(\d+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _restore_dictionaries(table: Any, metadata: Any) -> Any:
    """Restore the dictionary types in Parquet `metadata`, which PyArrow does only for text."""
    pyarrow = import_extra("pyarrow", "parquet")
    if stored := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(stored)))
        for index, field in enumerate(schema):
            if pyarrow.types.is_dictionary(field.type):
                table = table.set_column(index, field.name, table[index].dictionary_encode())
    return table


def _convert_table(table: Any, name: str) -> RawTable:
    frame = table.to_pandas()
    if frame.index.name == _UNNAMED_DASK_INDEX:
        frame.index.name = None
    raw = read_frame(_reset_index(frame), name)
    return replace(raw, index_width=len(raw.columns) - frame.shape[1])


def _reset_index(frame: Any) -> Any:
    """Move the index levels of `frame` to columns, except row counters (unnamed integers)."""
    levels = get_index_levels(frame)
    is_counter = [level.name is None and level.dtype.kind in "iu" for level in levels]
    # set_index(drop=False) stores a column twice.
    moved = [i for i, level in enumerate(levels) if not is_counter[i] and level.name not in frame]
    return frame.reset_index(moved) if moved else frame
