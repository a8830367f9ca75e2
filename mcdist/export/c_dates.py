"""Temporal columns and their transforms in the floating-point C format."""

from collections.abc import Callable
from typing import Any

from mcdist.data.preprocessing.cycle import Cycle
from mcdist.data.preprocessing.interval_index import IntervalIndex
from mcdist.data.preprocessing.temporal_columns import TEMPORAL_COLUMNS
from mcdist.export.c_function import CFunction


def _emit_cycle(code: CFunction, step: Cycle, x: str) -> list[str]:
    elapsed = code.add_variable(f"{x} - {step.origin}")
    return [f"{elapsed} - floor({elapsed} / {step.period}) * {step.period}"]


def _emit_interval_index(code: CFunction, step: IntervalIndex, x: str) -> list[str]:
    starts, index = code.add_table(step.starts), "0"
    for stride in step.list_search_steps():
        later = code.add_variable(f"fmin({index} + {stride}, {len(step.starts) - 1})")
        index = code.add_variable(f"{x} >= {starts}[(int){later}] ? {later} : {index}")
    start = f"{starts}[(int){index}]"
    return [f"{x} >= {start} && {x} < {start} + {step.width} ? {index} : -1"]


# The caller passes seconds, to which the numbers of --missing do not apply.
COLUMN_EMITTERS: dict[type, Callable[..., str]] = dict.fromkeys(
    TEMPORAL_COLUMNS.values(), lambda code, column, model: "cell"
)
TRANSFORM_EMITTERS: dict[type, Callable[[CFunction, Any, str], list[str]]] = {
    Cycle: _emit_cycle,
    IntervalIndex: _emit_interval_index,
}
