"""A few rows, with the Shapley contributions of their main columns."""

from dataclasses import dataclass

import numpy as np

from mcdist.data.formatting import format_count
from mcdist.data.preprocessing.encoder import PredictionRows
from mcdist.model.examples import Examples
from mcdist.report.charts import subsample_indices
from mcdist.report.column_values import format_value
from mcdist.report.outputs import compute_outputs, describe_output
from mcdist.runs.run import Run
from mcdist.runs.setup import SUBSET_NAMES, NetworkSetup

_QUANTILES = {"low": 0.05, "typical": 0.5, "high": 0.95}  # of the explained output
_MAX_LISTED_COLUMNS = 5
_MAX_INPUT_COLUMNS = 1000  # the time to explain a row is quadratic in this


@dataclass(frozen=True)
class ExplainedRow:
    title: str
    actual: str | float  # a class's label, or the first target
    baseline: float
    contributions: list[tuple[str, str, float]]  # column name, its value, contribution

    @property
    def output(self) -> float:
        return self.baseline + sum(amount for _, _, amount in self.contributions)


@dataclass(frozen=True)
class ExplainedRows:
    subset: str
    rows: list[ExplainedRow]


def explain_sample_rows(run: Run) -> ExplainedRows | None:
    """Explain rows with a low, a typical and a high output, if `run` stores a value sample."""
    setup, encoding, model = run.setup, run.encoding, run.predictor
    samples = setup.value_samples if isinstance(setup, NetworkSetup) else {}
    subset = next((name for name in reversed(SUBSET_NAMES) if name in samples), None)
    if subset is None or len(encoding.columns) > _MAX_INPUT_COLUMNS:
        return None
    candidates = subsample_indices(len(samples[subset].rows))
    examples = run.subsets[subset].take_rows(samples[subset].rows[candidates])
    outputs = compute_outputs(model, examples.inputs, examples.cost_values)
    class_count = len(encoding.classes)
    indices = outputs.argmax(axis=1) if class_count > 2 else np.full(len(outputs), class_count // 2)
    order = np.argsort(outputs[np.arange(len(outputs)), indices], kind="stable")
    adjectives = {
        order[round(level * (len(order) - 1))]: name for name, level in _QUANTILES.items()
    }
    rows = []
    for row, adjective in adjectives.items():
        index, values = int(indices[row]), samples[subset].values[candidates[row]]
        title = f"A {adjective} {describe_output(model, encoding, index)}"
        rows.append(_explain_row(run, title, examples.take_rows(np.array([row])), values, index))
    return ExplainedRows(subset, rows)


def _explain_row(
    run: Run, title: str, example: Examples, values: np.ndarray, output_index: int
) -> ExplainedRow:
    rows = PredictionRows(example.inputs, example.cost_values, np.zeros(1))
    table = np.concatenate(list(run.explainer.explain_rows(rows, output_index).values()))
    columns, classes, amounts = run.encoding.columns, run.encoding.classes, table[1:]
    order = np.argsort(-abs(amounts), kind="stable")
    listed_count = _MAX_LISTED_COLUMNS + (len(columns) == _MAX_LISTED_COLUMNS + 1)
    contributions = [
        (columns[index].name, format_value(columns[index], values[index]), float(amounts[index]))
        for index in order[:listed_count]
    ]
    if len(others := order[listed_count:]):
        contributions.append((format_count(len(others), "other column"), "", amounts[others].sum()))
    target = float(example.targets[0, 0])
    actual = str(classes[int(target)]) if classes else target
    return ExplainedRow(title, actual, float(table[0]), contributions)
