"""The most important columns, measured within a fixed compute budget."""

from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.evaluation.importance import MAX_IMPORTANCE_ROWS, PERMUTATION_COUNT, ColumnPermuter
from mcdist.model.costs import (
    get_cost_definition,
    get_cost_display,
    make_default_loss_spec,
    residuals,
)
from mcdist.model.decision import Decision
from mcdist.model.ensemble import NODE_WORK_PER_ROW
from mcdist.model.predictor import Predictor
from mcdist.report.headline_errors import ERROR_TITLES
from mcdist.runs.run import Run
from mcdist.runs.setup import SUBSET_NAMES

MAX_COLUMNS = 15
_MIN_MAIN_FRACTION = 0.25  # of the largest importance, for a column that is not significant
_MAX_WORK = 1e11  # weights * rows, once to select the columns and once to measure them


@dataclass(frozen=True)
class ImportanceTable:
    split: str
    row_count: int
    cost_label: str
    importances: dict[str, list[float]]  # (importance, low, high), in descending order

    @property
    def significant_names(self) -> list[str]:
        return [name for name, (_, low, _) in self.importances.items() if low > 0]

    def list_main_indices(self, encoding: Encoding) -> list[int]:
        """Return the indices in `encoding` of the significant columns and other important ones."""
        indices = {column.name: index for index, column in enumerate(encoding.columns)}
        largest = next(iter(self.importances.values()))[0]
        return [
            indices[name]
            for name, (importance, low, _) in self.importances.items()
            if low > 0 or importance >= min(largest, _MIN_MAIN_FRACTION * largest)
        ]


def build_importance_table(run: Run) -> ImportanceTable:
    model = run.predictor
    try:
        return _measure_columns(run, model)
    except InputError:  # the custom cost function is not loaded
        decision = Decision(model.decision.logit_scale, model.decision.shifts, "offsets", (0.0,))
        loss_spec = make_default_loss_spec(model.loss_spec)
        return _measure_columns(run, replace(model, loss_spec=loss_spec, decision=decision))


def _measure_columns(run: Run, model: Predictor) -> ImportanceTable:
    split = next(split for split in reversed(SUBSET_NAMES) if split in run.subsets)
    work = PERMUTATION_COUNT * sum(
        node.row_weight_count + NODE_WORK_PER_ROW for node in model.nodes
    )
    names = [column.name for column in run.encoding.columns]
    features = dict(zip(names, run.encoding.feature_slices, strict=True))

    def make_permuter(count: int) -> ColumnPermuter:
        max_rows = int(np.clip(_MAX_WORK / work / count, 100, MAX_IMPORTANCE_ROWS))
        return ColumnPermuter(model, run.subsets[split], run.architecture.ordered, max_rows)

    if len(names) > MAX_COLUMNS:
        prefilter = make_permuter(len(names))
        names.sort(key=lambda name: -prefilter.measure_importance(features[name]))
        names = names[:MAX_COLUMNS]
    permuter, (label, factor) = make_permuter(len(names)), get_cost_display(model.loss_spec)
    values = np.array([permuter.measure_with_interval(features[name]) for name in names], float)
    is_mse = get_cost_definition(model.loss_spec.cost) is residuals.MSE
    if is_mse and not model.loss_spec.class_count:  # convert to the target's units
        cost, label = model.compute_cost(permuter.examples), f"the {ERROR_TITLES['rmse']}"
        values = np.sqrt(np.maximum(cost + values, 0)) - np.sqrt(cost)
    order = np.argsort(-values[:, 0], kind="stable")
    importances = {names[index]: (abs(factor) * values[index]).tolist() for index in order}
    return ImportanceTable(split, len(permuter.examples), label, importances)
