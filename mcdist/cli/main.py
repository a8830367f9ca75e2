"""The `mcdist` command. Commands import the library only when they run, so that help is instant."""

import gc
import logging
import os
import sys

import click

from mcdist import __version__
from mcdist.cli import export, predict, submit, train
from mcdist.errors import McdistError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mcdist")
def cli() -> None:
    """Train small neural networks without gradients, by Monte Carlo search of their weights."""


for command in (*train.COMMANDS, submit.submit, *predict.COMMANDS, *export.COMMANDS):
    cli.add_command(command)


def main() -> None:
    """Run the command line. An expected failure gives one line on stderr and an exit status."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    logging.getLogger("mcdist").addHandler(logging.StreamHandler())
    # Idle BLAS threads only slow the start, and take cores from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):  # print labels unchanged in any locale
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = cli(prog_name="mcdist", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        status = _report_error(error.format_message(), error.exit_code)
    except McdistError as error:
        status = _report_error(str(error), error.exit_code)
    except click.Abort:
        status = _report_error("interrupted", 130)
    except (OSError, MemoryError) as error:
        # Buffered output cannot be written, and Python would retry on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = (
            1
            if isinstance(error, BrokenPipeError)
            else _report_error(str(error) or "out of memory", 1)
        )
    gc.freeze()  # skips a full collection at exit
    sys.exit(status)


def _report_error(message: str, status: int) -> int:
    click.echo(f"mcdist: {' '.join(message.splitlines())}", err=True)
    return status
