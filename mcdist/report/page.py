"""Renders the report. The templates escape every value, since names come from the user's table."""

import os
from typing import Any

import jinja2

from mcdist import __version__
from mcdist.data.formatting import format_list, format_number
from mcdist.errors import InputError
from mcdist.evaluation import verdicts
from mcdist.evaluation.rules import describe_rule
from mcdist.export.destination import write_output_atomically
from mcdist.model.costs import get_cost_definition
from mcdist.model.costs.matrix import MATRIX
from mcdist.report import summary_charts
from mcdist.report.coverage import measure_coverage
from mcdist.report.dendrogram import build_dendrogram
from mcdist.report.effects import build_effects
from mcdist.report.explained_rows import explain_sample_rows
from mcdist.report.fit import MAX_MATRIX_CLASSES, build_fit_section
from mcdist.report.headline_errors import collect_headline_errors, is_squared_error
from mcdist.report.importance import build_importance_table
from mcdist.report.predictions import predict_split
from mcdist.report.segments import MIN_SEGMENT_ROWS, build_segments
from mcdist.report.settings import collect_settings, format_cost_matrix
from mcdist.report.strips import Strips
from mcdist.report.weights import group_weights
from mcdist.runs.run import Run, to_run
from mcdist.runs.setup import FunctionSpec


def write_report(run: "Run | str | os.PathLike[str]", output: "str | os.PathLike[str]") -> None:
    """Write one self-contained HTML page about `run`, finished or not, to the path `output`."""
    run = to_run(run)
    template, context = "function.html.jinja", _build_common_context(run)
    if not isinstance(run.model_spec, FunctionSpec):
        template, context = "network.html.jinja", context | _build_network_context(run)
    page = create_environment().get_template(template).render(context)
    write_output_atomically(output, page.encode(errors="backslashreplace"), run.location)


def create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcdist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_number, count="{:,}".format, percent=_format_percent, short_list=format_list
    )
    environment.globals.update(
        verdicts=verdicts, Strips=Strips, version=__version__, min_segment_rows=MIN_SEGMENT_ROWS
    )
    return environment


def _build_common_context(run: Run) -> dict[str, Any]:
    has_weights = isinstance(run.model_spec, FunctionSpec) or run.checkpoint.attrs["model"]
    has_weights = has_weights and len(run.checkpoint.arrays["weights"].values)
    return {
        "summary": run.typed_summary,
        "notes": run.setup.notes,
        "settings": collect_settings(run),
        "matrix": None,
        "progress": summary_charts.plot_progress(run.typed_summary, run.history),
        "groups": group_weights(run) if has_weights else None,
    }


def _build_network_context(run: Run) -> dict[str, Any]:
    summary, loss_spec = run.typed_summary, run.architecture.loss_spec
    headline = summary_charts.Headline.from_summary(summary)
    context: dict[str, Any] = {
        "encoding": run.encoding,
        "is_trading": bool(get_cost_definition(loss_spec.cost).compute_row_returns),
        "headline": headline,
        "folds": summary_charts.plot_folds(summary),
        "permutations": summary_charts.plot_permutations(summary),
        "sizes": summary_charts.plot_sizes(summary),
        "dendrogram": build_dendrogram(run.architecture.splits),
        "target_errors": collect_headline_errors(summary),
        "is_squared_error": is_squared_error(summary),
    } | dict.fromkeys(["rule", "fit", "columns", "effects", "segments", "explained", "coverage"])
    if loss_spec[MATRIX] and loss_spec.class_count <= MAX_MATRIX_CLASSES:
        context["matrix"] = format_cost_matrix(loss_spec[MATRIX], loss_spec.cost_column_names)
    try:
        decision = run.predictor.decision
        if classes := run.encoding.classes:
            context["rule"] = describe_rule(loss_spec, decision, classes)
        predictions, sample = predict_split(run, headline.split)
        context["fit"] = build_fit_section(run, predictions)
        context["columns"] = importances = build_importance_table(run)
        main_indices = importances.list_main_indices(run.encoding)
        context["effects"] = build_effects(run, main_indices)
        if sample and len(sample.rows) and not context["is_trading"]:
            context["segments"] = build_segments(run.encoding, predictions, sample, main_indices)
        context["coverage"] = measure_coverage(run)
        context["explained"] = explain_sample_rows(run)
    except InputError as error:  # no model yet, or a custom activation is not loaded
        context["fit_error"] = str(error)
    return context


def _format_percent(fraction: float | None) -> str:
    """Return a percentage with one decimal, or with two significant digits if it is small."""
    if fraction is None:
        return format_number(None)
    is_small = 1e-5 < abs(fraction) < 1e-3
    return f"{format_number(100 * fraction, 2)}%" if is_small else f"{fraction:z.1%}"
