"""Reads CSV, TSV and space-aligned text. CleverCSV detects the dialect; pandas parses the cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import pandas as pd

from mcdist.data.formatting import format_count, quote_value
from mcdist.data.io.cells import MISSING_MARKERS, is_number, make_key, normalize_cell, parse_number
from mcdist.data.io.comments import find_comments, has_marker, select_sample_lines
from mcdist.data.io.layout import (
    HEAD_ROWS,
    CellRow,
    Header,
    LayoutHints,
    RawTable,
    count_head_rows,
    find_header,
)
from mcdist.data.io.quantities import infer_decimal_mark, parse_quantity
from mcdist.data.io.source_file import SourceFile
from mcdist.data.io.text_file import Record, TextFile
from mcdist.data.io.units_rows import is_text
from mcdist.data.limits import LIMITS, check_limit, check_shape
from mcdist.data.options import TableOptions
from mcdist.errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
HEAD_CHARACTERS = 1_000_000
SNIFFED_CHARACTERS = 20_000
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+")
# A float would lose the zeros of 007, and the last digits of a long code.
_CODE = re.compile(r"0\d+|\d{16,}")


def read_delimited(source: SourceFile, options: TableOptions, hints: LayoutHints) -> RawTable:
    try:
        return _read_table(TextFile(source, options.encoding or "utf-8-sig"), options, hints)
    except (csv.Error, pd.errors.ParserError) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"{source.name} has broken quotes or the wrong --separator ({reason})"
        ) from error


def _read_table(file: TextFile, options: TableOptions, hints: LayoutHints) -> RawTable:
    lines = select_sample_lines(_read_first_lines(file))
    file = _detect_dialect(file, lines, options, hints)
    # The size is checked before the search for comments, which reads the entire file.
    line_length = sum(map(len, lines)) / len(lines)
    sample_width = max(len(file.split_line(line)) for line in lines)
    check_shape(file.name, int(file.source.size / line_length), sample_width)
    file, commented_names = find_comments(file, lines, hints)
    comment_count = len(file.comment_lines)
    head_size = count_head_rows(max(line.count(file.separator) for line in lines) + 1)
    head = _read_head(file, head_size)
    rows = [cells for _, cells in head]
    if commented_names and options.header is not False:
        header = Header(commented_names, 0, height=0).skip_units_rows(rows, hints)
        comment_count -= 1
    else:
        header = find_header(rows, options, hints)
    if file.separator == "\t" and _is_aligned_with_tabs(header.names, rows[header.data_start :]):
        file = replace(file, merges_tabs=True)
        head = _read_head(file, head_size)
        header = replace(header, names=header.names and list(filter(None, header.names)))
    width = max(len(cells) for _, cells in head)
    names, start = header.names, header.data_start
    if start == len(head):
        raise InputError(f"{file.name} has a header but no rows")
    body = [cells for _, cells in head[start:]]
    file = replace(file, skipped_lines=head[start][0] - 1)
    if width == 1 and hints.keeps_all_rows:  # in one column, a blank line is a missing value
        file = replace(file, skipped_lines=start and head[start - 1][0], keeps_blank_lines=True)
    default_mark = hints.decimal if file.separator == hints.separator else None
    decimal = options.decimal or infer_decimal_mark(
        (cell for cells in body for cell in cells), default_mark, file.separator != ";"
    )
    columns = _read_columns(file, body, len(names or ()), decimal, options)
    has_row_names = _has_row_names(names or (), body, columns)
    _check_widths(file, body, len(names or ()) + has_row_names, columns)
    blank_count = _count_trailing_blanks(file, columns)
    row_count = len(columns[0]) - blank_count

    text_readers = _make_text_readers(file, body, columns)
    columns = [cells[: row_count or None] for cells in columns]
    skipped = [format_count(comment_count, "comment line")] if comment_count else []
    skipped += header.describe_skipped("line")
    index = {}
    if has_row_names:
        index["the row names"] = columns.pop(0)
        text_readers = {column - 1: read for column, read in text_readers.items() if column}
        skipped.append("a first column of row names")
    if blank_count:
        skipped.append(f"{format_count(blank_count, 'empty line')} at the end")
    separator_name = {mark: name for name, mark in SEPARATORS.items()}.get(file.separator)
    details = [f"{separator_name or quote_value(file.separator)}-separated"]
    if file.merges_tabs:
        details.append("repeated tabs read as one")
    return RawTable(
        file.name,
        names,
        columns,
        file.locate_row,
        tuple(details),
        file.separator,
        decimal,
        tuple(skipped),
        text_readers,
        index,
    )


def _read_head(file: TextFile, record_count: int) -> list[Record]:
    with closing(file.iterate_records()) as records:
        head = list(islice(records, record_count))
    if not head:
        raise InputError(f"{file.name} {'has only comments' if file.comment_lines else 'is empty'}")
    return head


def _is_aligned_with_tabs(names: CellRow | None, body: list[list[str]]) -> bool:
    """Return whether the rows are ragged, but would not be if a run of tabs were one separator."""
    rows: list[CellRow] = [*body, *([names] if names else [])]
    if not body or len({sum(map(bool, cells)) for cells in rows}) > 1:
        return False
    if not all(cells[0] for cells in rows):
        return False
    last_columns = {max(index for index, cell in enumerate(cells) if cell) for cells in rows}
    return len(last_columns) > 1 and len(set(map(len, rows))) > 1


def _has_row_names(names: CellRow, body: list[list[str]], columns: list[np.ndarray]) -> bool:
    """Return whether the header omits a first column of unique names, as R's `write.table` does."""
    if not names or {len(cells) for cells in body} != {len(names) + 1}:
        return False
    # Separators at the end of a line add cells, but no values.
    name_count = max((index for index, name in enumerate(names, 1) if name), default=0)
    if not any(make_key(cells[name_count]) for cells in body):
        return False
    row_names = pd.Series(columns[0]).dropna()
    are_measurements = row_names.dtype.kind == "f" and (row_names % 1 != 0).any()
    return row_names.is_unique and all(cells[0] for cells in body) and not are_measurements


def _read_first_lines(file: TextFile) -> list[str]:
    unit = "characters on one line"
    lines: list[str] = []
    unmarked_count = character_count = 0
    with file.open_stream() as stream:
        while unmarked_count < HEAD_ROWS and character_count < HEAD_CHARACTERS:
            line = stream.readline(LIMITS[unit] + 1)
            check_limit(f"{file.name} has at least", len(line), unit, "is it a table?")
            if not line:
                break
            if line.strip():
                lines.append(line)
                unmarked_count += not has_marker(line)
                character_count += len(line)
    if not lines:
        raise InputError(f"{file.name} is empty")
    return lines


def _detect_dialect(
    file: TextFile, lines: list[str], options: TableOptions, hints: LayoutHints
) -> TextFile:
    separator = _parse_separator(options.separator) or _match_separator(lines, hints)
    sample = "".join(lines)[:SNIFFED_CHARACTERS].replace("\0", "")
    sample = sample[: sample.rfind("\n") + 1 or None]
    separators = [separator] if separator else _list_separators(lines)
    # the dialect is determined
    if len(separators) == 1 and "'" not in sample and "\\" not in sample:
        return replace(file, separator=separators[0])
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=separators)
    if dialect is None and len(separators) > 1:
        raise InputError(f"cannot detect the separator of {file.name}: give --separator")
    return replace(
        file,
        separator=(dialect and dialect.delimiter) or separators[0],
        quote="'" if dialect and dialect.quotechar == "'" and '"' not in sample else '"',
        escape="\\" if dialect and dialect.escapechar == "\\" and '\\"' in sample else None,
    )


def _list_separators(lines: list[str]) -> list[str]:
    """Return the candidate separators. CleverCSV allows for neither titles nor decimal commas."""
    body = [line.strip(" \n") for line in lines[len(lines) // 2 :]]
    fractions = {
        mark: sum(mark in line for line in body) / len(body) for mark in SEPARATORS.values()
    }
    marks = [mark for mark, fraction in fractions.items() if fraction > 0.5]
    for mark in marks:
        cells = (cell for line in body for cell in line.split(mark) if "," in cell)
        if mark != "," and "," in marks and all(map(_has_decimal_comma, cells)):
            return [mark]
    if marks[:1] == ["\t"] and " " in marks and _has_numbers_between_spaces(body):
        return [" "]
    # Spaces are common within cells, so prefer any other separator that is on nearly every line.
    if any(fractions[mark] > 0.8 for mark in marks if mark != " "):
        return [mark for mark in marks if mark != " "]
    return marks or [","]


def _has_decimal_comma(cell: str) -> bool:
    return bool(_DECIMAL_COMMA.fullmatch(cell) or parse_quantity(cell, ","))


def _has_numbers_between_spaces(lines: list[str]) -> bool:
    """Return whether splitting `lines` at tabs leaves several numbers in a cell of each."""

    def has_several_numbers(cell: str) -> bool:
        return len(cell.split()) > 1 and not is_number(cell) and are_numbers(cell.split())

    def are_numbers(tokens: list[str]) -> bool:
        return all(is_number(token) or make_key(token) in MISSING_MARKERS for token in tokens)

    return all(any(map(has_several_numbers, line.split("\t"))) for line in lines)


def _parse_separator(name: str | None) -> str | None:
    separator = name and (SEPARATORS | {"\\t": "\t"}).get(name, name)
    if separator and (len(separator) != 1 or separator in '"\r\n' or not separator.isascii()):
        raise InputError(f"--separator takes one character, or one of {', '.join(SEPARATORS)}")
    return separator


def _match_separator(lines: list[str], hints: LayoutHints) -> str | None:
    """Return the separator that `hints` imply for `lines`, or None.

    It cannot be detected in a single row such as `1,5;2,5`, or in a single column.
    """
    first = lines[0].strip().strip('"')
    is_known_text = make_key(first) in hints.names | hints.labels
    is_numeric = parse_number(first, hints.decimal or ".") is not None
    if 1 in hints.widths and (is_known_text or is_numeric):
        return "\t"
    if hints.separator:
        widths = {len(line.split(hints.separator.strip(" ") or None)) for line in lines}
        if len(widths) == 1 and widths <= hints.widths - {1}:
            return hints.separator
    return None


def _read_columns(
    file: TextFile,
    body: list[list[str]],
    name_count: int,
    decimal: str | None,
    options: TableOptions,
) -> list[np.ndarray]:
    """Parse as float64 the columns that are plain numbers in `body`, and keep the rest as text."""
    width = max(name_count, *map(len, body))
    custom_markers = {text for text in options.missing if parse_number(text, ".") is None}
    default_markers = MISSING_MARKERS - set(map(make_key, options.not_missing))
    markers = {*default_markers, *map(str.upper, default_markers), "NaN", *custom_markers}
    text_columns = set()
    for cells in body:
        for index, cell in enumerate(map(str.strip, cells)):
            if parse_number(cell, decimal or ".") is not None:
                if _CODE.fullmatch(cell) or (decimal is None and "." in cell):
                    text_columns.add(index)
            elif cell not in markers:
                text_columns.add(index)
    try:
        frame = file.read_frame(
            width,
            decimal=decimal or ".",
            dtype=dict.fromkeys(text_columns, object),
            na_values={index: [""] if index in text_columns else markers for index in range(width)},
        )
    except pd.errors.ParserError:
        _reject_ragged_row(file, 0, width)
        raise
    return [
        cells.to_numpy(float if cells.dtype.kind in "fiu" else object) for _, cells in frame.items()
    ]


def _make_text_readers(
    file: TextFile, body: list[list[str]], columns: list[np.ndarray]
) -> dict[int, Callable[[], np.ndarray]]:
    """Return lazy text readers for numeric columns with cells such as +1 or 1.10.

    Parsing loses the original text, which is needed if such a column is used as labels.
    """

    def read_text(index: int) -> np.ndarray:
        frame = file.read_frame(len(columns), usecols=[index], dtype=object, na_values=[""])
        return frame[index].to_numpy(object)

    def is_lossy(index: int) -> bool:
        cells = [row[index].strip() if index < len(row) else "" for row in body]
        pairs = zip(cells, columns[index][: len(cells)].tolist(), strict=False)
        # Beyond 15 digits, two parsers may differ in the last bit.
        return max(map(len, cells)) <= 15 and any(
            value == value and cell != str(normalize_cell(value)) for cell, value in pairs
        )

    numeric = (index for index, cells in enumerate(columns) if cells.dtype != object)
    return {index: cache(partial(read_text, index)) for index in numeric if is_lossy(index)}


def _check_widths(
    file: TextFile, body: list[list[str]], name_count: int, columns: list[np.ndarray]
) -> None:
    """Reject ragged rows. pandas pads short ones, which would silently misalign the columns."""
    modal_width = Counter(map(len, body)).most_common(1)[0][0]
    max_width = name_count or modal_width
    min_width = min(modal_width, max_width) if file.separator != " " else max_width
    may_be_ragged = any(
        make_key(cell) for cells in columns[max_width:] for cell in pd.Series(cells).dropna()
    )
    if not may_be_ragged and pd.isna(columns[min_width - 1]).any():
        with closing(file.iterate_lines()) as lines:  # faster than splitting every line
            counts = (line.count(file.separator) + 1 for _, line in lines if line.strip())
            may_be_ragged = file.separator == " " or any(count != modal_width for count in counts)
    if may_be_ragged:
        _reject_ragged_row(file, min_width, max_width)


def _reject_ragged_row(file: TextFile, min_width: int, max_width: int) -> None:
    for line, cells in file.iterate_records():
        is_short = len(cells) < min_width and any(map(make_key, cells))
        if is_short or any(map(make_key, cells[max_width:])):
            fix = "correct the line, or give the right --separator"
            if file.separator == "\t" and sum(map(bool, cells)) == max_width:
                fix = "remove its repeated tab, or give --separator space"
            elif all(map(is_text, cells)):
                fix = f"if it is the header, remove the lines above it; otherwise {fix}"
            raise InputError(
                f"line {line} of {file.name} has {format_count(len(cells), 'cell')} where the "
                f"table has {max_width} (it starts {quote_value(file.separator.join(cells))}): "
                f"{fix}"
            )


def _count_trailing_blanks(file: TextFile, columns: list[np.ndarray]) -> int:
    """Count the trailing lines of only separators, which spreadsheets write for unused rows."""
    count = 0
    may_end_blank = len(columns) > 1 or file.keeps_blank_lines
    if may_end_blank and all(make_key(cells[-1]) in ("", "nan") for cells in columns):
        with closing(file.iterate_lines()) as lines:
            for _, line in lines:
                if file.keeps_blank_lines:
                    count = count + 1 if file.is_blank(line) else 0
                elif not file.is_blank(line):
                    count = 0 if line.strip(f' \t\n",;{file.separator}') else count + 1
    return count
