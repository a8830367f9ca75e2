"""The commands that use a trained run."""

import json
import sys
from typing import Any

import click

import mcdist
from mcdist.cli.options import (
    LazyOptionsCommand,
    activation_option,
    build_cost_flags,
    custom_function_options,
    json_option,
    table_options,
)


def _print_message(note: str) -> None:
    click.echo(note, err=True)


def load_run(run: str, cost: str | None, activation: str | None) -> Any:
    loaded = mcdist.load(run, cost=cost, activation=activation)
    if not (summary := loaded.typed_summary).is_finished:
        _ = loaded.weight_names  # raises if there is no model yet
        _print_message(f"This run is not finished ({summary.status}): using its best model so far")
    return loaded


def _print_csv(columns: dict[str, Any]) -> None:
    from mcdist.data.output import write_csv

    write_csv(columns, sys.stdout)


@click.command()
@click.argument("run")
@click.argument("data")
@click.option("--probabilities", is_flag=True, help="Add each class's probability.")
@click.option("--scores", is_flag=True, help="Add the network's raw output for each class.")
@click.option("--spread", is_flag=True, help="Add the standard deviation across the ensemble.")
@click.option("--path", is_flag=True, help="Add each row's path through a cascade.")
@click.option(
    "--interval", metavar="P", help="Add low and high, which hold a new target with probability P."
)
@table_options
@custom_function_options
def predict(run: str, data: str, cost: str | None, activation: str | None, **options: Any) -> None:
    """Print a prediction for each row of DATA, as CSV."""
    _print_csv(
        load_run(run, cost, activation).predictions(data, on_message=_print_message, **options)
    )


@click.command()
@click.argument("run")
@click.argument("data")
@click.option(
    "--label",
    metavar="CLASS",
    help="The class to explain. Default: the positive one of two, or else the predicted one.",
)
@click.option("--target", metavar="COLUMN", help="The target to explain. Default: the first.")
@click.option(
    "--background", metavar="FILE", help="A table to compare with. Default: the training rows."
)
@click.option("--precise", is_flag=True, help="Be slower and more accurate, for over 8 columns.")
@table_options
@custom_function_options
def explain(run: str, data: str, cost: str | None, activation: str | None, **options: Any) -> None:
    """Print each column's contribution to each prediction for DATA, as CSV."""
    _print_csv(load_run(run, cost, activation).explain(data, on_message=_print_message, **options))


@click.command(cls=LazyOptionsCommand, flags=build_cost_flags)
@click.argument("run")
@click.argument("data")
@click.option(
    "--cost", metavar="NAME", help="Another cost to score by, or the run's custom FILE.py:NAME."
)
@activation_option
@table_options
@json_option
def evaluate(run: str, data: str, activation: str | None, as_json: bool, **options: Any) -> None:
    """Score a run on the table DATA."""
    from mcdist.cli.summary_text import format_metrics

    metrics = load_run(run, None, activation).evaluate(data, on_message=_print_message, **options)
    click.echo(json.dumps(metrics) if as_json else format_metrics(metrics))


@click.command()
@click.argument("run")
@click.argument("data", required=False)
@table_options
@custom_function_options
def importance(
    run: str, data: str | None, cost: str | None, activation: str | None, **options: Any
) -> None:
    """Print each column's permutation importance, on DATA or the run's rows, as CSV."""
    _print_csv(
        load_run(run, cost, activation).importance(data, on_message=_print_message, **options)
    )


@click.command()
@click.argument("run")
@custom_function_options
def weights(run: str, cost: str | None, activation: str | None) -> None:
    """Print the weights and their intervals, as CSV."""
    from mcdist.runs.weights import explain_missing_intervals, explain_omitted_experts

    loaded = load_run(run, cost, activation)
    table = loaded.weights()
    summary = loaded.typed_summary
    for reason in filter(
        None, [explain_omitted_experts(summary), explain_missing_intervals(table)]
    ):
        _print_message(reason)
    _print_csv(table)


COMMANDS = (predict, explain, evaluate, importance, weights)
