"""Reads spreadsheets with calamine."""

import zipfile
from functools import partial

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from mcdist.data.formatting import format_count, format_list, quote_value
from mcdist.data.io.cells import make_key
from mcdist.data.io.layout import LayoutHints, RawTable, count_head_rows, find_header
from mcdist.data.io.quantities import infer_decimal_mark
from mcdist.data.io.source_file import SourceFile
from mcdist.data.limits import check_limit, check_shape
from mcdist.data.options import TableOptions
from mcdist.errors import InputError


def read_workbook(file: SourceFile, options: TableOptions, hints: LayoutHints) -> RawTable:
    path = file.name
    try:
        with file.open_seekable() as stream:
            if zipfile.is_zipfile(stream):
                with zipfile.ZipFile(stream) as archive:
                    size = sum(member.file_size for member in archive.infolist())
                hint = "save the table as CSV or Parquet"
                check_limit(f"{path} has", size, "unpacked bytes", hint)
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(stream)
        sheet, others = _choose_sheet(book, path, options.sheet)
    except (CalamineError, zipfile.BadZipFile) as error:
        if "Cell limit exceeded" in str(error):  # raised by calamine before it allocates
            raise InputError(
                f"a sheet of {path} spans more than 100,000,000 cells: "
                "clear the stray cells far from the table, or save it as CSV"
            ) from error
        raise InputError(f"{path} is not a workbook that can be read ({error})") from error

    source = f"sheet {quote_value(sheet.name)} of {path}"
    check_shape(source, sheet.height, sheet.width)
    if not sheet.height:
        raise InputError(f"{source} is empty")
    # Iterate, so that empty rows use no memory. Iteration starts at the sheet's first row.
    filled = {
        line: row
        for line, row in enumerate(sheet.iter_rows(), 1)
        if row.count("") < len(row) and any(map(make_key, row))
    }
    if not filled:
        raise InputError(f"{source} is empty")
    lines, rows = list(filled), list(filled.values())
    head = rows[: count_head_rows(sheet.width)]
    header = find_header(head, options, hints)
    names, start = header.names, header.data_start
    if start == len(rows):
        raise InputError(f"{source} has a header but no rows")

    lines = lines[start:]
    if hints.keeps_all_rows:
        lines = list(range(lines[0], lines[-1] + 1))
    blank_count = lines[-1] + 1 - lines[0] - len(lines)
    body = [filled.get(line) or [""] * len(rows[0]) for line in lines]
    details = [f"--sheet chooses among the others: {format_list(others)}"] if others else []
    first_cells = (cell for row in head[start:] for cell in row)
    return RawTable(
        source,
        names,
        [_convert_cells(cells) for cells in zip(*body, strict=True)],
        lambda row: f"row {lines[row]} of {source}",
        tuple(details),
        decimal=options.decimal or infer_decimal_mark(first_cells, None, trust_points=True),
        skipped=header.describe_skipped("row")
        + ((format_count(blank_count, "empty row"),) if blank_count else ()),
    )


def _choose_sheet(
    book: CalamineWorkbook, path: str, requested: str | None
) -> tuple[CalamineSheet, list[str]]:
    """Return the `requested` sheet, or else the largest visible one and the other sheets' names."""
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if requested is not None:
        by_number = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
        by_key = by_number | {make_key(name): name for name in book.sheet_names}
        name = by_key.get(make_key(requested))
        if name is None:
            known = format_list(book.sheet_names)
            raise InputError(
                f"{path} has no sheet {quote_value(requested)}; its sheets are {known}"
            )
        return load(name), []
    visible = [
        sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [load(name) for name in visible or book.sheet_names]
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    return largest, [sheet.name for sheet in sheets if sheet.height and sheet is not largest]


def _convert_cells(cells: tuple[object, ...]) -> np.ndarray:
    values = [np.nan if cell == "" else cell for cell in cells]
    return np.array(values, float if set(map(type, values)) <= {float, int} else object)
