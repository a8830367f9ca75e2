"""The commands `train`, `resume` and `status`."""

import itertools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mcdist
from mcdist.cli.cluster_options import add_cluster_options
from mcdist.cli.options import (
    LazyOptionsCommand,
    TrainCommand,
    build_budget_flags,
    build_training_flags,
    custom_function_options,
    json_option,
    table_options,
)
from mcdist.errors import InputError, Interrupted, McdistError, RunError

if TYPE_CHECKING:
    from mcdist.summary import SummaryJson


@click.command(cls=TrainCommand, flags=build_training_flags)
@click.argument("data")
@click.option("--run", metavar="DIR", help="A directory or s3://bucket/path.  [default: runs/DATA]")
@click.option("--continue", "continues", is_flag=True, help="Resume --run if it matches this job.")
@table_options
@add_cluster_options
@json_option
def train(data: str, run: str | None, as_json: bool, **options: Any) -> None:
    """Train a network on the table DATA."""
    if options["continues"] and run is None:
        raise InputError("--continue needs --run")
    location = _find_unused_directory(data) if run is None else run
    _run_and_print_summary(
        lambda: mcdist.train(data, run=location, verbose=True, **options), location, as_json
    )


@click.command(cls=LazyOptionsCommand, flags=build_budget_flags)
@click.argument("run")
@custom_function_options
@click.option("--accept-changed", is_flag=True, help="Accept a changed custom function.")
@add_cluster_options
@json_option
def resume(run: str, as_json: bool, **options: Any) -> None:
    """Resume or extend the run in RUN."""
    _run_and_print_summary(lambda: mcdist.resume(run, verbose=True, **options), run, as_json)


@click.command()
@click.argument("run")
@json_option
def status(run: str, as_json: bool) -> None:
    """Show the summary of a run, even while it is running."""
    _print_summary(mcdist.status(run), as_json)


def _find_unused_directory(data: str) -> str:
    from mcdist.data.io.source_file import remove_compression_suffix

    stem = os.path.join("runs", remove_compression_suffix(Path(os.path.abspath(data))).stem)
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    return next(path for path in itertools.chain([stem], numbered) if not os.path.lexists(path))


def _run_and_print_summary(start_run: Callable[[], Any], location: str, as_json: bool) -> None:
    try:
        summary = start_run().summary
    except (Interrupted, RunError) as error:
        if as_json:
            final_status = "interrupted" if isinstance(error, Interrupted) else "failed"
            try:
                summary = mcdist.status(location)
            except McdistError:
                summary = {}
            _print_summary(summary | {"status": final_status, "reason": str(error)}, as_json)
        raise
    _print_summary(summary, as_json)


def _print_summary(summary: "SummaryJson", as_json: bool) -> None:
    from mcdist.cli.summary_text import format_summary

    click.echo(json.dumps(summary) if as_json else format_summary(summary))


COMMANDS = (train, resume, status)
