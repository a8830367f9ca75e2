"""Summaries and metrics as text for the terminal."""

from collections.abc import Iterator
from typing import Any

from mcdist.data.formatting import format_list, format_number
from mcdist.evaluation import verdicts
from mcdist.evaluation.verdicts import THIS_MODEL, format_range
from mcdist.report.headline_errors import HeadlineErrors, collect_headline_errors
from mcdist.summary import CostsByName, RunSummary, SummaryJson

_MAX_NODE_LABELS = 10  # on each side of a cascade's node


def format_summary(summary_json: SummaryJson) -> str:
    summary = RunSummary.from_json(summary_json)
    reason = f": {verdicts.describe_reason(summary)}" if summary.reason else ""
    lines = [
        f"{summary.location}: {verdicts.describe_status(summary.status)}{reason}",
        f"Convergence: {verdicts.describe_convergence(summary)}",
        _format_search(summary),
    ]
    if not summary.layer_sizes:
        lines.append(f"{summary.cost_name}: {format_number(summary.train_cost, 6)}")
        return "\n".join([*lines, *summary.notes])
    lines.append(_format_model(summary))
    if summary.rule:
        lines.append(f"Rule: {summary.rule}")
    if headline := collect_headline_errors(summary):
        lines += ["", *_align_columns(_tabulate_errors(headline))]
    lines += ["", *_align_columns(_tabulate_costs(summary))]
    for subset in reversed(verdicts.list_evaluated_splits(summary)):
        if metrics := summary.get_subset_result(subset.key).metrics:
            lines += ["", *_align_columns(_tabulate_metrics(subset.title, metrics))]
            break
    if notes := [*_format_evidence(summary), *summary.notes]:
        lines += ["", *notes]
    if summary.tree:
        lines += ["", *_format_tree(summary)]
    return "\n".join(lines)


def format_metrics(metrics: SummaryJson) -> str:
    titles = {"cost": f"cost ({metrics['cost_name']})"}
    rows = [
        [titles.get(name, name), format_number(metrics[name]), format_range(*ends)]
        for name, ends in metrics["intervals"].items()
    ]
    lines = _align_columns([[f"on {metrics['rows']:,} rows", "", "95% interval"], *rows])
    if 0 < len(labels := [str(label) for label in metrics.get("classes", ())]) <= 30:
        counts = [
            [label, *map(str, row)] for label, row in zip(labels, metrics["confusion"], strict=True)
        ]
        lines += ["", *_align_columns([["true \\ predicted", *labels], *counts])]
    return "\n".join(lines)


def _format_search(summary: RunSummary) -> str:
    phrases = [
        f"{summary.sample_count:,} candidates in {summary.seconds:.2f} s",
        *summary.search_phrases,
    ]
    if summary.invalid_count:
        phrases.append(f"{summary.invalid_count:,} had no finite cost")
    return f"Search: {summary.method}, {', '.join(phrases)}"


def _format_model(summary: RunSummary) -> str:
    shape = "-".join(map(str, summary.layer_sizes))
    units = f", {summary.activation} units" if len(summary.layer_sizes) > 2 else ""
    ensemble = f", an ensemble of {summary.ensemble_size}" if summary.ensemble_size > 1 else ""
    experts = f", and {summary.expert_count:,} local experts" if summary.expert_count else ""
    nodes = f"{len(summary.tree)} nodes, each " if summary.tree else ""
    return f"Model: {nodes}{shape}{units}, {summary.weight_count:,} weights{ensemble}{experts}"


def _tabulate_errors(headline: HeadlineErrors) -> list[list[str]]:
    columns = list(headline.errors.values())
    rows = [[name, *(format_number(errors[name]) for errors in columns)] for name in columns[0]]
    return [[f"{headline.split.title} ({headline.split.rows:,} rows)", *headline.errors], *rows]


def _tabulate_costs(summary: RunSummary) -> list[list[str]]:
    subsets, factor = verdicts.list_evaluated_splits(summary), summary.cost_factor
    rows = [[summary.cost_label, *(subset.title for subset in subsets)]]
    for name, costs in verdicts.collect_costs(summary).items():
        rows.append([name, *(_format_cost(costs.get(subset.key), factor) for subset in subsets)])
    return [*rows, ["rows", *(f"{subset.rows:,}" for subset in subsets)]]


def _tabulate_metrics(title: str, models: dict[str, CostsByName]) -> list[list[str]]:
    names = list(models["model"])
    rows = [
        [THIS_MODEL if model == "model" else model, *(format_number(row[name]) for name in names)]
        for model, row in models.items()
    ]
    return [[title, *(name.replace("_", " ") for name in names)], *rows]


def _format_evidence(summary: RunSummary) -> Iterator[str]:
    """Yield the caveats, confidence intervals and permutation test of `summary`."""
    yield from verdicts.describe_caveats(summary)
    for sentence, phrases in verdicts.describe_intervals(summary):
        yield sentence
        yield from (f"  {phrase}" for phrase in phrases)
    yield from verdicts.describe_permutation_test(summary)


def _format_tree(summary: RunSummary) -> Iterator[str]:
    """Yield the lines of a cascade's tree. `summary.nodes` are in pre-order."""
    nodes = enumerate(zip(summary.tree, summary.nodes, strict=True), start=1)
    stack: list[tuple[str, str, Any]] = [("", "", None)]
    while stack:
        prefix, indent, labels = stack.pop()
        if labels and len(labels) == 1:
            yield f"{prefix}{labels[0]}"
            continue
        number, (split, node) = next(nodes)
        sides = " | ".join(format_list(split[side], _MAX_NODE_LABELS) for side in ("left", "right"))
        error = (
            f"error {node.error_rate:.1%} on {node.row_count:,} rows"
            if node.error_rate is not None
            else verdicts.describe_status(node.status)
        )
        yield f"{prefix}node{number}: {sides}  ({error})"
        stack.append((indent + "└─ ", indent + "   ", split["right"]))
        stack.append((indent + "├─ ", indent + "│  ", split["left"]))


def _format_cost(cost: float | None, factor: float) -> str:
    return format_number(None if cost is None else cost * factor)


def _align_columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
