"""Size limits for tables. Each is checked before the memory is allocated."""

from mcdist.errors import InputError

LIMITS = {
    "cells": 250_000_000,
    "columns": 50_000,
    "characters on one line": 4_000_000,
    "unpacked bytes": 1_000_000_000,
    "features": 50_000,
    "encoded values": 500_000_000,
    "categories": 1_000_000,
    "classes": 1000,
}


def check_limit(prefix: str, count: int, unit: str, hint: str = "use a smaller table") -> None:
    if count > LIMITS[unit]:
        raise InputError(f"{prefix} {count:,} {unit}, over the limit of {LIMITS[unit]:,}: {hint}")


def check_shape(source: str, row_count: int, column_count: int, is_partial: bool = False) -> None:
    """Check a table's size. `is_partial` says that only its first rows have been counted."""
    check_limit(f"{source} has", column_count, "columns")
    cell_count = row_count * column_count
    qualifier = "at least" if is_partial else "about"
    check_limit(f"{source} has {qualifier}", cell_count, "cells", "use a sample of its rows")
