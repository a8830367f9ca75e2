"""Dates that are written as numbers. Each notation has a range of its own, which identifies it."""

from dataclasses import dataclass

import numpy as np

from mcdist.data.io.date_texts import parse_with_format

_SPREADSHEET_DAY_OF_1970 = 25_569


@dataclass(frozen=True)
class DateNotation:
    low: float
    high: float
    date_format: str = ""  # of the digits; empty for a count of `unit` from `origin`
    unit: float = 1.0  # in seconds
    origin: float = 0.0  # the number that stands for 1970-01-01

    def parse_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Return seconds since 1970, or NaN for a number that is not in this notation."""
        seconds = np.full(len(numbers), np.nan)
        is_valid = (self.low <= numbers) & (numbers <= self.high)
        if not self.date_format:
            seconds[is_valid] = (numbers[is_valid] - self.origin) * self.unit
            # A fraction of a day is saved with too few digits for fractions of a second.
            return np.rint(seconds) if self.unit > 1 else np.rint(seconds * 1e6) / 1e6
        is_valid &= numbers == np.floor(numbers)
        if is_valid.any():
            digits = numbers[is_valid].astype(np.int64).astype(str)
            seconds[is_valid] = parse_with_format(digits, self.date_format)
        return seconds


SPREADSHEET_DAYS = DateNotation(10_000, 80_000, unit=86_400, origin=_SPREADSHEET_DAY_OF_1970)
NOTATIONS = (
    SPREADSHEET_DAYS,  # 1927 to 2119
    DateNotation(1800e2, 2200e2, "%Y%m"),
    DateNotation(1800e4, 9999e4 + 1231, "%Y%m%d"),
    DateNotation(1e8, 4.2e9),  # Unix time, 1973 to 2103
    DateNotation(1800e8, 2200e8, "%Y%m%d%H%M"),
    DateNotation(3e11, 4.2e12, unit=1e-3),
    DateNotation(1800e10, 2200e10, "%Y%m%d%H%M%S"),
)


def parse_date_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return seconds since 1970, or NaN for a number that is in none of NOTATIONS."""
    return np.fmax.reduce([notation.parse_numbers(numbers) for notation in NOTATIONS])
