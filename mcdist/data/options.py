"""Options for reading a table, assigning its columns and splitting its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

TaskType = Literal["classify", "regress"]
ColumnKind = Literal["number", "category", "date", "time", "duration"]
DATE_ORDERS = ("dmy", "mdy", "ymd")
WEIGHT_TYPES = ("counts", "relative")


@dataclass(frozen=True)
class TableOptions:
    """Options for parsing a file. None means that the value is detected."""

    sheet: str | None = None
    missing: tuple[str, ...] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    not_missing: tuple[str, ...] = ()
    date_order: str | None = None  # one of DATE_ORDERS


@dataclass(frozen=True)
class ColumnOptions:
    """The roles of columns, each given as a name, a 1-based position, or -1 for the last."""

    targets: tuple[str, ...]
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    row_weight: str | None = None
    row_weight_type: str | None = None  # counts or relative; None infers it
    exposure: str | None = None
    group: str | None = None
    task: TaskType | None = None
    has_numeric_cost: bool = False  # whether a cost was named that measures residuals
    scale: bool = True
    positive: str | None = None
    spellings: str | None = None  # keep or merge; None merges, but rejects ambiguous variants
    cost_values: tuple[str, ...] = ()  # numeric columns that the cost reads
    expand_features: bool = False  # whether a numeric column may expand to several features
    robust_target: bool = False  # whether the cost is robust to target outliers
    # whether `PreparedData.values` is filled, for refitting the encoding
    keeps_values: bool = False
    input_bits: int = 0  # if not 0, the features are quantised to this many bits
    # The types that a continued run gave these columns, with None for those that it left out.
    stored_kinds: Mapping[str, ColumnKind | None] = field(default_factory=dict)
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()


@dataclass(frozen=True)
class SplitOptions:
    """Fractions of rows to hold out. `validation` is a fraction of the non-test rows."""

    validation: float | None  # None: 0.2 if at least 200 rows remain, else 0
    test: float = 0.0
    ordered: bool = False
    seed: int = 0


DEFAULT_TABLE_OPTIONS = TableOptions()
