"""Run an `mcdist` command as a container's service, and stay idle after it succeeds.

The restart policies that survive a restart of the Docker daemon also restart a container that
exits with status 0, which would repeat a finished command without end.
"""

import os

import click

from mcdist.cli.main import main


def run_service() -> None:
    try:
        main()
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    click.echo("mcdist: finished, and idle until the container is stopped", err=True)
    os.execvp("sleep", ["sleep", "infinity"])  # frees the run's memory


if __name__ == "__main__":
    run_service()
