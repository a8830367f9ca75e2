"""The weights and their intervals, in collapsible groups of at most `GROUP_ROWS`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcdist.report.strips import Strips
from mcdist.runs.run import Run
from mcdist.runs.setup import FunctionSpec

GROUP_ROWS = 200
MAX_LISTED_WEIGHTS = 3000
# The heading and column prefix of each interval that a method may give, narrowest first.
_INTERVALS = {"interval": "error", "range": "range", "credible interval": "credible"}


@dataclass(frozen=True)
class WeightGroup:
    title: str
    intervals: list[str]  # their headings
    # Name, note, and the estimate followed by the two ends of each interval.
    rows: list[tuple[str, str, list[float]]]
    strips: Strips


def group_weights(run: Run) -> list[WeightGroup]:
    """Return the groups; none for an ensemble without intervals, which no member represents."""
    table = run.weights()
    intervals = {
        heading: [table[f"{name}_low"], table[f"{name}_high"]]
        for heading, name in _INTERVALS.items()
        if np.isfinite(table.get(f"{name}_low", np.nan)).any()
    }
    if not intervals and run.typed_summary.ensemble_size > 1:
        return []
    columns = [table["estimate"], *(end for ends in intervals.values() for end in ends)]
    values, names = np.column_stack(columns), run.weight_names
    groups: list[WeightGroup] = []
    for title, offset, layer in _iterate_layers(run):
        layer = layer[: MAX_LISTED_WEIGHTS - sum(len(group.rows) for group in groups)]
        if not len(layer):
            break
        strips = Strips.from_rows(values[offset + layer].tolist(), with_zero=True)
        for start in range(0, len(layer), GROUP_ROWS):
            page = slice(start, start + GROUP_ROWS)
            rows = [
                (names[index], table["note"][offset + index], values[offset + index].tolist())
                for index in layer[page]
            ]
            suffix = f": {rows[0][0]} … {rows[-1][0]}" if len(layer) > GROUP_ROWS else ""
            page_strips = Strips(strips.axis, strips.pixels[page])
            groups.append(WeightGroup(title + suffix, list(intervals), rows, page_strips))
    return groups


def _iterate_layers(run: Run) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield each layer's title, its node's offset in the weight table, and its weight indices."""
    if isinstance(run.model_spec, FunctionSpec):
        yield "Parameters", 0, np.arange(len(run.model_spec.names))
        return
    network, nodes = run.predictor.network, run.predictor.nodes
    size = network.weight_count
    offsets = size * np.cumsum([0, *(len(node.members) for node in nodes[:-1])])
    layers = [layer.ravel() for layer in network.split_layers(np.arange(size))]
    for node, offset in enumerate(offsets, start=1):
        for depth, layer in enumerate(layers, start=1):
            title = "Output layer" if depth == len(layers) else f"Hidden layer {depth}"
            yield f"Node {node}, {title.lower()}" if run.model_spec.splits else title, offset, layer
