"""Temporal columns and their transforms in both JSON formats. docs/export.md defines each field."""

from collections.abc import Callable
from typing import Any

from mcdist.data.preprocessing.cycle import Cycle
from mcdist.data.preprocessing.interval_index import IntervalIndex
from mcdist.data.preprocessing.temporal_columns import TEMPORAL_COLUMNS

_Emitters = dict[type, Callable[[Any], dict[str, Any]]]

COLUMN_EMITTERS: _Emitters = dict.fromkeys(TEMPORAL_COLUMNS.values(), lambda column: {})
TRANSFORM_EMITTERS: _Emitters = {
    Cycle: lambda step: {"type": "cycle", "origin": step.origin, "period": step.period},
    IntervalIndex: lambda step: {
        "type": "interval_index",
        "starts": step.starts,
        "width": step.width,
    },
}
