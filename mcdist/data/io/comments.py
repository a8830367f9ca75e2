"""Tells comment lines from rows whose first cell starts with # or %, such as #ff8800."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from mcdist.data.io.cells import is_number, make_key
from mcdist.data.io.layout import HEAD_ROWS, LayoutHints
from mcdist.data.io.text_file import TextFile
from mcdist.data.io.units_rows import find_numeric_columns, is_text, is_units_row

_MARKER = re.compile(r" *[#%]")
# A marker that is not attached to a word, as it is in an order number or a column's name.
_DETACHED_MARKER = re.compile(r" *([#%]+( |$)|[#%]{2,}|[#%][-=*]{2})")
_MARKED_LINE = re.compile(r"\n *[#%]")
_CHUNK_CHARACTERS = 1 << 20


def has_marker(line: str) -> bool:
    return _MARKER.match(line) is not None


def select_sample_lines(lines: list[str]) -> list[str]:
    """Return the `lines` that probably belong to the table, before its dialect is known."""
    leading_count = len(list(takewhile(has_marker, lines)))
    for candidates in (lines[leading_count:], lines):
        if sample := [line for line in candidates if not _DETACHED_MARKER.match(line)]:
            return sample[:HEAD_ROWS]
    return lines[-HEAD_ROWS:]


@dataclass(frozen=True)
class _RowShape:
    """What the rows of a table have in common."""

    file: TextFile
    width: int
    numeric_columns: frozenset[int]

    def is_comment(self, line: str) -> bool:
        """Return whether `line`, which has a marker, is a comment. In doubt it is a row."""
        cells = self.file.split_line(line)
        is_detached = _DETACHED_MARKER.match(line) is not None
        if len(cells) != self.width:
            # A ragged row is left for the error that names it.
            if self.file.separator == " ":
                may_be_row = all(map(is_number, cells[1:]))
            else:
                may_be_row = " " not in cells[0] or any(map(is_number, cells[1:]))
            return is_detached or len(cells) == 1 or not may_be_row
        if not is_detached:
            return False
        if self.file.separator == " " or not any(map(make_key, cells[1:])):
            return True
        if 0 in self.numeric_columns:  # an integer may be an order number
            return not cells[0].lstrip("#% ").isdecimal()
        numeric_cells = [cells[column] for column in self.numeric_columns]
        return any(map(is_text, numeric_cells)) and not any(map(is_number, numeric_cells))

    def is_heading(self, cells: list[str]) -> bool:
        """Return whether `cells` are a title or a header, and not data or units."""
        has_text = any(is_text(cell) for i, cell in enumerate(cells) if i in self.numeric_columns)
        return len(cells) != self.width or (has_text and not is_units_row(cells))


def find_comments(
    file: TextFile, sample: list[str], hints: LayoutHints
) -> tuple[TextFile, list[str] | None]:
    """Return `file` without its comment lines, and the column names if a comment holds them.

    `sample` comes from `select_sample_lines`.
    """
    if not _has_marked_line(file):
        return file, None
    rows = list(file.parse_lines(sample))
    rows = rows[len(rows) // 2 :]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    shape = _RowShape(file, width, find_numeric_columns(rows))

    with closing(file.iterate_lines()) as lines:
        leading, first_cells = {}, []
        for number, line in lines:
            if has_marker(line):
                leading[number] = line
            elif any(map(make_key, first_cells := file.split_line(line))):
                break
    is_above_heading = any(first_cells) and shape.is_heading(first_cells)
    comments = set()

    def skip_comment(number: int, line: str) -> bool:
        if not has_marker(line):
            return False
        is_comment = shape.is_comment(line)
        if number in leading and not is_comment:
            cells = file.split_line(line)
            may_be_row = not _DETACHED_MARKER.match(line) and any(map(is_number, cells))
            is_comment = len(cells) != width or (is_above_heading and not may_be_row)
        if is_comment:
            comments.add(number)
        return is_comment

    for _ in file.iterate_records(skip_comment):
        pass
    names = None
    if shape.numeric_columns and not is_above_heading:
        leading_comments = list(takewhile(comments.__contains__, leading))
        following = leading.get(next((n for n in leading if n not in comments), 0))
        if not (following and shape.is_heading(file.split_line(following))):
            names = _find_names(shape, [leading[number] for number in leading_comments], hints)
    return replace(file, comment_lines=frozenset(comments)), names


def _has_marked_line(file: TextFile) -> bool:
    with file.open_stream() as stream:  # much faster than a loop over the lines
        chunks = iter(partial(stream.read, _CHUNK_CHARACTERS), "")
        return any(_MARKED_LINE.search(f"\n{chunk}{stream.readline()}") for chunk in chunks)


def _find_names(shape: _RowShape, comments: list[str], hints: LayoutHints) -> list[str] | None:
    """Return the names in the last of `comments` with words, as `numpy.savetxt` writes them."""
    worded = [line for line in comments if re.search(r"\w", line)]
    names = None
    for line in worded[:-3:-1]:
        # The marker is part of the name in `# of rooms` and `% fat`.
        is_in_name = shape.file.separator != " " and (
            re.match(r" *[#%] of ", line) or (len(comments) == 1 and line.lstrip()[0] == "%")
        )
        cells = shape.file.split_line(line if is_in_name else line.lstrip("#% \t"))
        is_prose = shape.file.separator == " " and any(cell[-1:] in ":,.=" for cell in cells)
        if len(cells) != shape.width or is_prose or not all(map(make_key, cells[1:])):
            break
        if any(map(is_number, cells)) and not hints.names:
            break
        names = cells
        if not is_units_row(cells):
            break
    is_known = names and not hints.names.isdisjoint(map(make_key, names))
    return names if is_known or not hints.names else None
