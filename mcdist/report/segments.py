"""Actual and predicted results in the segments that one column's values define."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.data.preprocessing.features import InputColumn
from mcdist.data.value_sample import ValueSample
from mcdist.evaluation.metrics import Predictions
from mcdist.model.decision import Decision
from mcdist.model.predictor import convert_to_predictions
from mcdist.report.column_values import MISSING_LABEL, format_value, list_frequent_values

MAX_SEGMENT_COLUMNS = 4
MIN_SEGMENT_ROWS = 10
_MAX_BINS, _MAX_LEVELS = 5, 8


@dataclass(frozen=True)
class SegmentResults:
    row_count: int
    headings: list[str]  # of the means
    # By column name: each segment's label, row count and weighted means.
    tables: dict[str, list[tuple[str, int, list[float]]]]


def build_segments(
    encoding: Encoding, predictions: Predictions, sample: ValueSample, column_indices: Sequence[int]
) -> SegmentResults | None:
    """Return the results by the first `column_indices`, or None if none has two segments."""
    terms = _compute_row_terms(encoding, predictions, sample.rows)
    table, weights = (
        np.column_stack(list(terms.values())),
        predictions.examples.weights[sample.rows],
    )
    tables = {}
    for index in column_indices[:MAX_SEGMENT_COLUMNS]:
        segments = [
            (label, int(mask.sum()), np.average(table[mask], 0, weights[mask]).tolist())
            for label, mask in _iterate_segments(encoding.columns[index], sample.values[:, index])
            if mask.any()
        ]
        if sum(row_count >= MIN_SEGMENT_ROWS for _, row_count, _ in segments) > 1:
            tables[encoding.columns[index].name] = segments
    return SegmentResults(len(sample.rows), list(terms), tables) if tables else None


def _compute_row_terms(
    encoding: Encoding, predictions: Predictions, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Return, by heading, the (rows,) values whose means describe a segment."""
    examples = predictions.examples.take_rows(rows)
    targets = examples.targets[:, 0]
    if not encoding.classes:
        scores = predictions.cost_inputs[rows]
        values = convert_to_predictions(predictions.loss_spec, scores, examples.cost_values)[:, 0]
        return {"actual": targets, "predicted": values, "error": abs(targets - values)}
    probabilities = Decision().compute_probabilities(predictions.log_odds[rows])
    decided = predictions.predicted_classes[rows]
    if len(encoding.classes) == 2:
        return {"actual": targets, "predicted": probabilities[:, 1], "flagged": decided}
    confidence = probabilities[np.arange(len(rows)), decided]
    return {"correct": decided == targets, "expected": confidence}


def _iterate_segments(column: InputColumn, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield labels and disjoint masks that together cover `values`."""
    is_missing = np.isnan(values)
    present = np.sort(values[~is_missing])
    if column.kind == "category":
        is_other = ~is_missing
        for level in list_frequent_values(values, _MAX_LEVELS):
            if (mask := values == level).sum() >= MIN_SEGMENT_ROWS:
                is_other &= ~mask
                yield format_value(column, level), mask
        yield "(all others)", is_other
    elif len(present):
        starts = np.unique(present)
        if len(starts) > _MAX_BINS:
            count = int(np.clip(len(present) // MIN_SEGMENT_ROWS, 1, _MAX_BINS))
            starts = np.unique(present[np.arange(count) * len(present) // count])
        for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
            mask = (start <= values) & (values < stop)
            ends = (format_value(column, end) for end in (start, values[mask].max()))
            yield " to ".join(dict.fromkeys(ends)), mask
    yield MISSING_LABEL, is_missing
