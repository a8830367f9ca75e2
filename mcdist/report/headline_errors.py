"""The errors in the target's units that lead the report and the printed summary."""

import math
from dataclasses import dataclass

from mcdist.evaluation.verdicts import (
    THIS_MODEL,
    EvaluatedSplit,
    collect_costs,
    list_evaluated_splits,
)
from mcdist.summary import CostsByName, RunSummary

ERROR_TITLES = {"mae": "mean absolute error", "rmse": "root mean squared error"}
_SQUARED_COSTS = ("mse",)  # stored names, since `status` must not import the costs' kernels


@dataclass(frozen=True)
class HeadlineErrors:
    split: EvaluatedSplit
    errors: dict[str, CostsByName]  # by title, then for THIS_MODEL and each baseline


def select_headline_split(summary: RunSummary) -> EvaluatedSplit:
    """Return the split with the strongest evidence among those that have a cost."""
    splits = list_evaluated_splits(summary)
    scored = [item for item in splits if summary.get_subset_result(item.key).cost is not None]
    return scored[-1] if scored else splits[0]


def collect_headline_errors(summary: RunSummary) -> HeadlineErrors | None:
    """Return None for a classifier, and for a cost that is in the target's units or the user's."""
    split = select_headline_split(summary)
    if stored := summary.get_target_errors(split.key):
        names = {name: THIS_MODEL if name == "model" else name for name in stored}
        errors = {
            title: {names[name]: values[key] for name, values in stored.items()}
            for key, title in ERROR_TITLES.items()
        }
        return HeadlineErrors(split, errors)
    # An unfinished run, or one of an earlier release, stores only the cost.
    roots: CostsByName = {
        name: math.sqrt(cost)
        for name, costs in collect_costs(summary).items()
        if is_squared_error(summary) and (cost := costs.get(split.key)) is not None
    }
    return HeadlineErrors(split, {ERROR_TITLES["rmse"]: roots}) if THIS_MODEL in roots else None


def is_squared_error(summary: RunSummary) -> bool:
    """Return whether the cost is in the square of the target's units."""
    return summary.task == "regress" and summary.cost_name in _SQUARED_COSTS
