"""Interprets a run's summary in text that the terminal and the report share."""

from collections.abc import Iterator
from dataclasses import dataclass

from mcdist.data.formatting import format_number
from mcdist.summary import CostsByName, RunSummary

THIS_MODEL = "this model"
SIGNIFICANCE_LEVEL = 0.05
_TITLES = {"train": "training", "validation": "validation", "cv": "folds", "test": "test"}
_SPLIT_PHRASES = {"cv": "Over the folds", "test": "On the test rows"}


@dataclass(frozen=True)
class EvaluatedSplit:
    """A subset of rows for which the summary has costs."""

    key: str
    title: str
    rows: int


@dataclass(frozen=True)
class CostDifference:
    """The 95% interval of the model's cost minus a baseline's."""

    baseline: str
    low: float
    high: float

    @property
    def comparison_text(self) -> str:
        if self.high < 0:
            return "better than"
        return "worse than" if self.low > 0 else "not told apart from"


def describe_status(status: str) -> str:
    """Return the word for a run's or a node's `status`, where "converged" means only completion."""
    return "finished" if status == "converged" else status


def describe_reason(summary: RunSummary) -> str:
    """Return why the run has its status, which release 0.2.0 stored as convergence in a cascade."""
    return summary.reason.replace("nodes converged", "nodes finished")


def describe_convergence(summary: RunSummary) -> str:
    """Return the evidence of convergence: the worst node's R-hat, or else the stopping rule."""
    nodes = summary.nodes
    if r_hats := [node.r_hat for node in nodes if node.r_hat is not None]:
        if not all(node.chains_agree for node in nodes if node.r_hat is not None):
            return f"not reached (R-hat {max(r_hats):.2f})"
        if len(r_hats) < len(nodes):
            return f"not measured in every node (R-hat {max(r_hats):.2f} in the others)"
        return f"reached (R-hat {max(r_hats):.2f})"
    if not summary.is_finished:
        return "not measured yet"
    if any(node.sweep_count is not None for node in nodes):  # a sampler has no stopping rule
        return "not measured (R-hat needs a vote from two or more chains of mcmc)"
    is_met = all(node.status == "converged" for node in nodes)
    return f"the method's stopping rule was {'met' if is_met else 'not met'}"


def list_evaluated_splits(summary: RunSummary) -> list[EvaluatedSplit]:
    """Return the splits that `summary` evaluates, from the weakest evidence to the strongest."""
    counts, titles = dict(summary.row_counts), dict(_TITLES)
    if summary.out_of_fold_row_count is not None:
        counts["validation"], titles["validation"] = summary.out_of_fold_row_count, "unseen"
    if summary.cv_row_count is not None:
        counts["cv"] = summary.cv_row_count
    return [EvaluatedSplit(key, titles[key], counts[key]) for key in titles if key in counts]


def collect_costs(summary: RunSummary) -> dict[str, CostsByName]:
    """Return the costs by split, of the model and then of each baseline."""
    keys = [split.key for split in list_evaluated_splits(summary)]
    costs = {key: summary.get_subset_result(key).cost for key in keys}
    return {THIS_MODEL: costs, **summary.baselines}


def iterate_differences(summary: RunSummary, split: str) -> Iterator[CostDifference]:
    for name, costs in summary.baselines.items():
        low, high = costs.get(f"{split}_difference_low"), costs.get(f"{split}_difference_high")
        if low is not None and high is not None:
            yield CostDifference(name, low, high)


def describe_intervals(summary: RunSummary) -> Iterator[tuple[str, list[str]]]:
    """Yield, for each split with an interval, a sentence and one phrase per baseline."""
    factor = summary.cost_factor
    for split, prefix in _SPLIT_PHRASES.items():
        result = summary.get_subset_result(split)
        if result.low is None:
            continue
        phrases = [
            f"{difference.comparison_text} {difference.baseline}: "
            f"the difference is {format_range(difference.low, difference.high, factor)}"
            for difference in iterate_differences(summary, split)
        ]
        interval = format_range(result.low, result.high, factor)
        yield f"{prefix}, the 95% interval is {interval}.", phrases


def describe_caveats(summary: RunSummary) -> Iterator[str]:
    for split, prefix in ({"train": "On the training rows"} | _SPLIT_PHRASES).items():
        if deviation := summary.get_subset_result(split).deviation:
            yield f"{prefix}, {deviation}."
    if summary.is_selected_by_validation:
        hint = "" if "test" in summary.row_counts else "; --test gives a clean one"
        yield f"The validation cost was used for choosing, so it is optimistic{hint}."
    if summary.out_of_fold_row_count is not None:
        yield "Unseen: rows scored by a chain that had left them out. In the end all rows trained."


def describe_significance(p_value: float, permutation_count: int) -> str:
    if p_value <= SIGNIFICANCE_LEVEL:
        return "This is significant at the 5% level."
    if 1 / (permutation_count + 1) > SIGNIFICANCE_LEVEL:
        return "Significance at the 5% level needs --shuffles 19 or more."
    return "This is not significant at the 5% level."


def describe_permutation_test(summary: RunSummary) -> Iterator[str]:
    if (p_value := summary.p_value) is not None:
        count = len(summary.permutation_costs)
        extreme_count = round(p_value * (count + 1)) - 1
        conclusion = describe_significance(p_value, count)
        p_text = format_number(p_value)
        yield f"{extreme_count} of {count} shuffles did as well: p = {p_text}. {conclusion}"
    finished, requested = summary.finished_fit_count, summary.requested_fit_count
    if finished < requested:
        yield f"{finished:,} of {requested:,} folds and shuffles have ended."


def format_range(low: float | None, high: float | None, factor: float = 1) -> str:
    if low is None or high is None:
        return "-"
    return " to ".join(map(format_number, sorted((low * factor, high * factor))))
