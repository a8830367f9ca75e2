"""`mcdist submit`: a run as one Slurm batch job."""

import json
import math
import os
import shlex
import sys
from typing import Any

import click

from mcdist.cli.cluster_options import job_options
from mcdist.cli.options import LazyOptionsCommand, build_training_flags, json_option, table_options
from mcdist.errors import InputError, RunLockedError
from mcdist.options import pop_fields
from mcdist.runtime import slurm

_DEFAULT_CPUS = 4


class _RawArgumentsCommand(LazyOptionsCommand):
    """A command that keeps each option's raw text, to pass it to the job unchanged."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["raw_values"] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


@click.command(cls=_RawArgumentsCommand, flags=build_training_flags)
@click.argument("data")
@click.option("--run", required=True, metavar="DIR", help="A directory or s3://bucket/path.")
@table_options
@click.option("--nodes", type=click.IntRange(1), default=1, metavar="N", help="[default: 1]")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="On all nodes together.")
@job_options
@click.option("--dry-run", is_flag=True, help="Print the job's script, and queue nothing.")
@json_option
def submit(
    data: str, run: str, workers: int | None, dry_run: bool, as_json: bool, **options: Any
) -> None:
    """Train on the table DATA in a Slurm job, which requeues itself until the run is done."""
    job_values = pop_fields(options, slurm.BatchJob)
    if workers and job_values["job_cpus"]:
        raise InputError("give --workers or --job-cpus, not both")
    if job_values["job_cpus"] is None:
        job_values["job_cpus"] = (
            math.ceil(workers / job_values["nodes"]) if workers else _DEFAULT_CPUS
        )
    train = [sys.executable, "-P", "-m", "mcdist", "train", f"--run={run}", "--continue"]
    script = slurm.BatchJob(**job_values).render_script(
        [*train, *_rebuild_arguments(options), "--", data], os.getcwd()
    )
    _validate_job(data, options, None if dry_run else run)
    if dry_run:
        click.echo(script, nl=False)
        return
    job = slurm.submit_script(script)
    message = f"Submitted job {job}. Follow it with: mcdist status {shlex.quote(run)}"
    click.echo(json.dumps({"job": job, "run": run}) if as_json else message)


def _rebuild_arguments(options: dict[str, Any]) -> list[str]:
    context = click.get_current_context()
    raw_values, arguments = context.meta["raw_values"], []
    for option in context.command.params:
        if isinstance(option, click.Option) and option.name in options.keys() & raw_values.keys():
            value = raw_values[option.name]
            if option.is_flag:
                arguments.append((option.opts if value else option.secondary_opts)[0])
            else:
                texts = value if option.multiple else [value]
                arguments += [f"{option.opts[0]}={text}" for text in texts]
    return arguments


def _validate_job(data: str, options: dict[str, Any], run: str | None) -> None:
    """Raise before submission any InputError that the job would raise when it starts."""
    from mcdist.config import TrainConfig
    from mcdist.runs.request import build_network_setup
    from mcdist.runs.resume import RunPlan
    from mcdist.runs.setup import NetworkSetup
    from mcdist.runtime import store

    config, path = TrainConfig(**options), os.path.expanduser(data)
    is_rereadable = os.path.isfile(path) or os.path.isdir(path)
    if not is_rereadable and (data == "-" or os.path.exists(path)):
        raise InputError(f"a job reads its table each time it starts, so {data} must be a file")
    plan = RunPlan.from_location(
        run, NetworkSetup, lambda stored: build_network_setup(data, config, stored=stored)
    )
    if run and not plan.is_stored:
        store.check_can_create(run)
    elif run and store.is_locked(run):
        raise RunLockedError(f"another driver is running {run}")
