"""Temporal columns and their transforms in both ONNX formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdist.data.preprocessing.cycle import Cycle
from mcdist.data.preprocessing.interval_index import IntervalIndex
from mcdist.data.preprocessing.temporal_columns import TEMPORAL_COLUMNS
from mcdist.export.onnx_graph import INT64, OnnxGraph


def _emit_cycle(graph: OnnxGraph, step: Cycle, value: str) -> list[str]:
    elapsed = graph("Sub", value, float(step.origin))
    period_count = graph("Floor", graph("Div", elapsed, float(step.period)))
    return [graph("Sub", elapsed, graph("Mul", period_count, float(step.period)))]


def _emit_interval_index(graph: OnnxGraph, step: IntervalIndex, value: str) -> list[str]:
    starts = graph("Identity", np.array(step.starts, float))

    def emit_start(index: str) -> str:
        return graph("Gather", starts, graph("Cast", index, to=INT64))

    index = graph("Identity", 0.0)
    for stride in step.list_search_steps():
        later = graph("Min", graph("Add", index, float(stride)), len(step.starts) - 1.0)
        index = graph("Where", graph("GreaterOrEqual", value, emit_start(later)), later, index)
    start = emit_start(index)
    is_before_end = graph("Less", value, graph("Add", start, float(step.width)))
    is_within = graph("And", graph("GreaterOrEqual", value, start), is_before_end)
    return [graph("Where", is_within, index, -1.0)]


# The caller passes seconds, to which the numbers of --missing do not apply.
COLUMN_EMITTERS: dict[type, Callable[..., str]] = dict.fromkeys(
    TEMPORAL_COLUMNS.values(), lambda graph, column, cells, model: cells
)
TRANSFORM_EMITTERS: dict[type, Callable[[OnnxGraph, Any, str], list[str]]] = {
    Cycle: _emit_cycle,
    IntervalIndex: _emit_interval_index,
}
