"""A delimited text file in a known dialect, read as lines, records or a DataFrame."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import pandas as pd

from mcdist.data.io.source_file import SourceFile

Record = tuple[int, list[str]]  # the 1-based number of its first line, and its cells

_TAB_RUN = re.compile(r"\t{2,}")
_LINES_PER_READ = 1000


@dataclass(frozen=True)
class TextFile:
    source: SourceFile
    encoding: str
    separator: str = ","
    quote: str = '"'
    escape: str | None = None
    skipped_lines: int = 0
    keeps_blank_lines: bool = False
    comment_lines: frozenset[int] = frozenset()  # 1-based
    merges_tabs: bool = False  # whether a run of tabs is one separator

    @property
    def name(self) -> str:
        return self.source.name

    def open_stream(self) -> IO[str]:
        stream = self.source.open_text(self.encoding)
        for _ in range(self.skipped_lines):
            stream.readline()
        return stream

    def iterate_lines(self) -> Generator[tuple[int, str]]:
        """Yield the 1-based number and the text of each line that is not skipped or a comment."""
        with self.open_stream() as stream:
            for number, line in enumerate(stream, self.skipped_lines + 1):
                if number not in self.comment_lines:
                    yield number, _TAB_RUN.sub("\t", line) if self.merges_tabs else line

    def iterate_records(
        self, skips_line: Callable[[int, str], bool] | None = None
    ) -> Generator[Record]:
        """Yield each record. `skips_line` is asked about each line that is not inside quotes."""
        first_line = 0

        def feed_lines(lines: Iterable[tuple[int, str]]) -> Iterator[str]:
            nonlocal first_line
            for number, line in lines:
                if first_line or not (skips_line and skips_line(number, line)):
                    first_line = first_line or number
                    yield line

        with closing(self.iterate_lines()) as lines:
            for cells in self.parse_lines(feed_lines(lines)):
                if cells or self.keeps_blank_lines:
                    yield first_line, cells
                first_line = 0

    def split_line(self, line: str) -> list[str]:
        return next(self.parse_lines([line]), [])

    def parse_lines(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            map(self._normalize_line, lines),
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
        )

    def is_blank(self, line: str) -> bool:
        return not line.strip(" \n" if self.separator == "\t" else " \t\n")

    def _normalize_line(self, line: str) -> str:
        if self.separator == " ":
            return line.strip().replace("\t", " ")
        return "" if self.is_blank(line) else line

    def read_frame(self, width: int, **options: Any) -> pd.DataFrame:
        is_filtered = self.merges_tabs or max(self.comment_lines, default=0) > self.skipped_lines
        stream = _LineStream(self.iterate_lines()) if is_filtered else self.open_stream()
        with stream, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Column reads mixed cells
            return pd.read_csv(
                stream,
                sep=r"\s+" if self.separator == " " else self.separator,
                quotechar=self.quote,
                escapechar=self.escape,
                skipinitialspace=True,
                skip_blank_lines=not self.keeps_blank_lines,
                header=None,
                names=range(width),
                keep_default_na=False,
                **options,
            )

    def locate_row(self, row: int) -> str:
        record = next(islice(self.iterate_records(), row, None), None)
        line = record[0] if record else self.skipped_lines + row + 1
        return f"line {line} of {self.name}"


class _LineStream(io.TextIOBase):
    """Numbered lines as a stream for pandas' C parser, which accepts reads of any length."""

    def __init__(self, lines: Generator[tuple[int, str]]) -> None:
        self._lines = lines

    def read(self, size: int | None = -1, /) -> str:
        return "".join(line for _, line in islice(self._lines, _LINES_PER_READ))

    def close(self) -> None:
        self._lines.close()
        super().close()
