"""The headline and the charts that depend only on a run's summary."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.evaluation import verdicts
from mcdist.evaluation.comparison import MODEL
from mcdist.evaluation.verdicts import THIS_MODEL, EvaluatedSplit
from mcdist.model.costs import DEFAULT_COSTS
from mcdist.report.charts import FULL_WIDTH, Chart
from mcdist.report.headline_errors import select_headline_split
from mcdist.summary import RunSummary

_BIN_COUNT = 30


@dataclass(frozen=True)
class Headline:
    """The costs on the split that gives the strongest evidence, in display units."""

    split: EvaluatedSplit
    estimates: dict[str, list[float | None]]  # (value, low, high) of the model and each baseline
    best_baseline: str | None
    comparison_text: str | None  # of the model with `best_baseline`

    @classmethod
    def from_summary(cls, summary: RunSummary) -> Self:
        split = select_headline_split(summary)
        key, factor = split.key, summary.cost_factor
        result = summary.get_subset_result(key)
        costs = {THIS_MODEL: [result.cost, result.low, result.high]}
        for name, fields in summary.baselines.items():
            costs[name] = [fields.get(key + suffix) for suffix in ("", "_low", "_high")]
        estimates = {}
        for name, (cost, low, high) in costs.items():
            values = (cost, low, high) if factor > 0 else (cost, high, low)
            estimates[name] = [None if value is None else value * factor for value in values]
        best = find_best_baseline(summary, key)
        differences = verdicts.iterate_differences(summary, key)
        text = next((item.comparison_text for item in differences if item.baseline == best), None)
        return cls(split, estimates, best, text)


def find_best_baseline(summary: RunSummary, split: str) -> str | None:
    costs = {name: fields.get(split) for name, fields in summary.baselines.items()}
    known = {name: cost for name, cost in costs.items() if cost is not None}
    return min(known, key=known.__getitem__, default=None)


def plot_folds(summary: RunSummary) -> Chart | None:
    if not (folds := summary.fold_costs):
        return None
    names = [name for name in (find_best_baseline(summary, "cv"), MODEL) if name in folds[0]]
    costs = np.array([[fold[name] for fold in folds] for name in names], float)
    values, numbers = costs * summary.cost_factor, np.arange(1, len(folds) + 1)
    chart = Chart.from_values(("fold", numbers), (summary.cost_label, values))
    chart.add_legend(line=THIS_MODEL)
    if len(names) > 1:
        chart.add_line(numbers, values[0], "secondary").add_legend(secondary=names[0])
        chart.add_dots(numbers, values[0], "secondary marks")
    return chart.add_line(numbers, values[-1]).add_dots(numbers, values[-1], "marks")


def plot_permutations(summary: RunSummary) -> Chart | None:
    if summary.unpermuted_cost is None:
        return None
    values = np.array(summary.permutation_costs, float) * summary.cost_factor
    values, observed = values[np.isfinite(values)], summary.unpermuted_cost * summary.cost_factor
    edges = np.histogram_bin_edges(np.append(values, observed), _BIN_COUNT)
    counts, centers = np.histogram(values, edges)[0], (edges[1:] + edges[:-1]) / 2
    chart = Chart.from_values((summary.cost_label, edges), ("permutations", np.append(counts, 0)))
    chart.add_stems(centers, np.zeros(_BIN_COUNT), counts, "bars")
    return chart.add_vertical_line(observed, "line").add_legend(line="observed", bars="permuted")


def plot_sizes(summary: RunSummary) -> Chart | None:
    """Plot the cost against the size in bytes of each candidate for a quantised model."""
    candidates = [item for item in summary.candidates if item["cost"] is not None]
    if len(candidates) < 2:
        return None
    sizes = np.array([item["model_bytes"] for item in candidates])
    costs = np.array([item["cost"] for item in candidates])
    is_chosen = np.array([item["chosen"] for item in candidates], bool)
    # A classifier's candidates are scored by the default cost, whatever the run's cost.
    label = DEFAULT_COSTS["classify"] if summary.task == "classify" else summary.cost_label
    chart = Chart.from_values(("bytes", sizes), (label, costs), may_log=True)
    chart.add_dots(sizes[~is_chosen], costs[~is_chosen], "secondary marks")
    chart.add_dots(sizes[is_chosen], costs[is_chosen], "marks")
    return chart.add_legend(line="chosen", secondary="tried")


def plot_progress(summary: RunSummary, history: np.ndarray) -> Chart | None:
    if not len(history):
        return None
    seconds, _, costs = history.T
    times, values = np.append(seconds, summary.seconds), np.append(costs, costs[-1])
    is_log = times[-1] > 100 * times[0]
    x_data = ("seconds of search", times if is_log else np.append(times, 0))
    chart = Chart.from_values(x_data, ("training cost", values), FULL_WIDTH, may_log=True)
    return chart.add_steps(times, values).add_dots(seconds, costs, "marks")
