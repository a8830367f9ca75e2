"""The commands that write a run to a file."""

import click

import mcdist
from mcdist.cli.options import custom_function_options
from mcdist.cli.predict import load_run
from mcdist.export import FORMATS

output_option = click.option(
    "-o", "--output", required=True, metavar="FILE", help="The file to write."
)


@click.command()
@click.argument("run")
@output_option
@custom_function_options
def report(run: str, output: str, cost: str | None, activation: str | None) -> None:
    """Write one HTML page about a run, finished or not."""
    mcdist.write_report(mcdist.load(run, cost=cost, activation=activation), output)


@click.command()
@click.argument("run")
@click.option("--format", type=click.Choice(FORMATS), help="[default: from the extension of FILE]")
@output_option
@custom_function_options
def export(
    run: str, format: str | None, output: str, cost: str | None, activation: str | None
) -> None:
    """Write the model as JSON, ONNX or one C file."""
    mcdist.export_model(load_run(run, cost, activation), output, format)


COMMANDS = (report, export)
