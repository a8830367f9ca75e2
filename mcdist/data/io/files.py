"""Chooses the reader of a path by its suffix. Each reader's library is imported on first use."""

from pathlib import Path

from mcdist.data.formatting import quote_value
from mcdist.data.io import arrow_files, statistical_files
from mcdist.data.io.foreign_formats import reject_foreign_format
from mcdist.data.io.layout import LayoutHints, RawTable
from mcdist.data.io.source_file import SourceFile, locate_content
from mcdist.data.options import TableOptions
from mcdist.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_path(path: Path, options: TableOptions, hints: LayoutHints) -> RawTable:
    """Read the file, or the directory of Parquet files, at `path`."""
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise InputError(
            f"--encoding: {quote_value(options.encoding)} is not an encoding"
        ) from None
    try:
        if path.is_dir():
            _reject_sheet_option(str(path), options)
            return arrow_files.read_parquet_directory(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device: give a file")
        return _read_file(locate_content(path), options, hints)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding or 'UTF-8'} text: give its --encoding "
            "(Excel on Windows writes cp1252, or utf-16 for 'Unicode Text')"
        ) from error


def _read_file(file: SourceFile, options: TableOptions, hints: LayoutHints) -> RawTable:
    if not file.size:
        raise InputError(f"{file.name} is empty")
    if file.suffix in WORKBOOK_SUFFIXES:
        from mcdist.data.io.workbook import read_workbook

        return read_workbook(file, options, hints)
    _reject_sheet_option(file.name, options)
    if file.suffix in arrow_files.PARQUET_SUFFIXES:
        return arrow_files.read_parquet(file)
    if file.suffix in arrow_files.IPC_SUFFIXES:
        return arrow_files.read_ipc(file)
    if file.suffix in statistical_files.FORMATS:
        return statistical_files.read_statistical_file(file, options.encoding)
    if file.suffix == ".arff":
        from mcdist.data.io.arff_files import read_arff

        return read_arff(file, options.encoding or "utf-8-sig")
    reject_foreign_format(file, options.encoding)
    from mcdist.data.io.delimited import read_delimited

    return read_delimited(file, options, hints)


def _reject_sheet_option(name: str, options: TableOptions) -> None:
    if options.sheet is not None:
        raise InputError(f"--sheet is for workbooks, and {name} is not one")
