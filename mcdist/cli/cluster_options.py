"""The cluster options, shared by `train`, `resume` and `submit`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from mcdist.options import pop_fields
from mcdist.runtime.cluster_config import CLUSTERS, ClusterConfig

Command = Callable[..., Any]


def combine_decorators(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds `options` in the order given."""
    return lambda command: functools.reduce(
        lambda inner, wrap: wrap(inner), reversed(options), command
    )


job_options = combine_decorators(
    click.option("--job-cpus", type=int, metavar="N", help="CPUs of each batch job, on each node."),
    click.option("--job-memory", metavar="SIZE", help="Memory for those CPUs, such as 8G."),
    click.option("--walltime", metavar="TIME", help="A job's time limit, such as 04:00:00."),
    click.option("--queue", metavar="NAME", help="The queue or partition for jobs."),
    click.option("--account", metavar="NAME", help="The account or project that jobs charge."),
    click.option(
        "--directive",
        multiple=True,
        metavar="TEXT",
        help="Add a directive to the job script, such as --directive=--qos=long. Repeatable.",
    ),
    click.option(
        "--drop-directive",
        multiple=True,
        metavar="TEXT",
        help="Leave out a directive, such as --drop-directive=--mem. Repeatable.",
    ),
    click.option(
        "--prologue",
        multiple=True,
        metavar="LINE",
        help="A shell line that the job runs first, such as 'module load gcc'. Repeatable.",
    ),
    click.option("--interface", metavar="NAME", help="The network between nodes, such as ib0."),
)

_cluster_options = combine_decorators(
    click.option(
        "--workers",
        type=int,
        metavar="N",
        help="Worker processes.  [default: one for each CPU allowed]",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS|FILE", help="Join a running Dask scheduler's workers."
    ),
    click.option("--tls-cert", metavar="FILE", help="The client certificate for --scheduler."),
    click.option("--tls-key", metavar="FILE", help="Its key, unless --tls-cert holds that too."),
    click.option("--tls-ca-file", metavar="FILE", help="The authority, unless it is self-signed."),
    click.option(
        "--cluster",
        type=click.Choice(CLUSTERS),
        help="Run workers as batch jobs, or (srun) on all nodes of the current Slurm job.",
    ),
    job_options,
    click.option(
        "--dashboard",
        metavar="[HOST:]PORT",
        help="Serve Dask's dashboard, with no password; on 127.0.0.1 unless HOST is given.",
    ),
)


def add_cluster_options(command: Command) -> Command:
    """Add the cluster options to `command`, which receives them as `cluster_config`."""

    @functools.wraps(command)
    def invoke_command(*args: Any, **options: Any) -> Any:
        values = pop_fields(options, ClusterConfig)
        return command(*args, cluster_config=ClusterConfig(**values), **options)

    return _cluster_options(invoke_command)
