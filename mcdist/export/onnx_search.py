"""Binary search in an ONNX graph, whose tensors grow with the rows but not with the table."""

from collections.abc import Sequence

import numpy as np

from mcdist.export.categories import NumberMatch
from mcdist.export.onnx_graph import OnnxGraph


def search_numbers(
    graph: OnnxGraph, values: str, matches: Sequence[NumberMatch], default: float
) -> str:
    """Return as doubles the category of each of `values` in the sorted `matches`, or `default`."""
    depth = len(matches).bit_length()
    # Entry 0 is for values below every match. No value reaches the NaN entries after the matches.
    table = np.full((2**depth, 3), np.nan)
    table[1 : len(matches) + 1] = np.reshape(matches, (-1, 3))
    lows, highs, categories = table.T
    lows_name = graph.add_constant(lows)
    position = graph("Expand", 0, graph("Shape", values))
    for bit in reversed(range(depth)):
        candidate = graph("Add", position, 2**bit)
        is_reached = graph("LessOrEqual", graph("Gather", lows_name, candidate), values)
        position = graph("Where", is_reached, candidate, position)
    is_match = graph("LessOrEqual", values, graph("Gather", highs, position))
    return graph("Where", is_match, graph("Gather", categories, position), float(default))
