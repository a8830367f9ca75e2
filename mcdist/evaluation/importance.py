"""Permutation importance: the increase in cost when one column is permuted (Breiman 2001)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdist.data.seeds import derive_seed
from mcdist.evaluation.bootstrap import Bootstrap
from mcdist.evaluation.resampled_cost import ResampledCosts, bind_costs
from mcdist.model.examples import Examples
from mcdist.model.predictor import Predictor

MAX_IMPORTANCE_ROWS = 10_000
PERMUTATION_COUNT = 4
_RESAMPLE_COUNT = 100


def compute_importance(
    model: Predictor,
    examples: Examples,
    names: Sequence[str],
    features: Sequence[slice],
    ordered: bool,
) -> dict[str, np.ndarray]:
    """Return the table that `mcdist importance` prints, in descending order of importance.

    `features` holds the slice of the encoded inputs for each of the column `names`.
    """
    permuter = ColumnPermuter(model, examples, ordered)
    values = np.array([permuter.measure_with_interval(column) for column in features], float)
    order = np.argsort(-values[:, 0], kind="stable")
    table = dict(zip(("importance", "low", "high"), values[order].T, strict=True))
    return {"column": np.array(names, object)[order]} | table


class ColumnPermuter:
    """Applies the same permutations to every column. Cost column values are not permuted."""

    def __init__(
        self,
        model: Predictor,
        examples: Examples,
        ordered: bool,
        max_rows: int = MAX_IMPORTANCE_ROWS,
    ) -> None:
        generator = np.random.default_rng(derive_seed("importance"))
        row_count = min(len(examples), max_rows)
        if row_count < len(examples):
            order = np.arange(len(examples)) if ordered else generator.permutation(len(examples))
            examples = examples.take_rows(order[-row_count:] if ordered else order[:row_count])
        self.model, self.examples, self.ordered = model, examples, ordered
        if ordered:  # a circular shift preserves autocorrelation, and so the turnover
            shifts = row_count * np.arange(1, PERMUTATION_COUNT + 1) // (PERMUTATION_COUNT + 1)
            self._permutations = [np.roll(np.arange(row_count), shift) for shift in shifts]
        else:
            self._permutations = [
                generator.permutation(row_count) for _ in range(PERMUTATION_COUNT)
            ]
        self._unpermuted_scores = self._compute_cost_inputs(examples.inputs)

    def measure_importance(self, features: slice) -> float:
        costs = self._bind_costs(features)
        return _compute_increase(costs, slice(None), self.examples)

    def measure_with_interval(self, features: slice) -> list[float | None]:
        costs = self._bind_costs(features)
        bootstrap = Bootstrap.from_loss_spec(self.model.loss_spec, self.examples, self.ordered)
        bootstrap = replace(bootstrap, adds_pseudo_errors=False, resample_count=_RESAMPLE_COUNT)
        ends = bootstrap.compute_intervals(
            lambda rows, resample: {"increase": _compute_increase(costs, rows, resample)}
        )
        return [_compute_increase(costs, slice(None), self.examples), *ends["increase"]]

    def _compute_cost_inputs(self, inputs: np.ndarray) -> np.ndarray:
        model = self.model
        scores, cost_values = model.compute_scores(inputs), self.examples.cost_values
        return model.decision.compute_cost_inputs(model.loss_spec, scores, cost_values)

    def _bind_costs(self, features: slice) -> ResampledCosts:
        """Return the unpermuted cost, and then that under each permutation of `features`."""
        inputs, tables = self.examples.inputs.copy(), [self._unpermuted_scores]
        for permutation in self._permutations:
            inputs[:, features] = self.examples.inputs[permutation, features]
            tables.append(self._compute_cost_inputs(inputs))
        return bind_costs(self.model.loss_spec, tables, self.examples)


def _compute_increase(costs: ResampledCosts, rows: np.ndarray | slice, resample: Examples) -> float:
    before, *after = costs(rows, resample)
    return float(np.mean(np.array(after) - before))
