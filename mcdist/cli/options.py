"""Flags that commands share, and flags built from the declared options."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any

import click

from mcdist.cli.cluster_options import combine_decorators
from mcdist.options import Option, format_flag
from mcdist.runtime.cluster_config import ClusterConfig

_EVERYDAY_NAMES = (
    *("target", "ignore", "categorical", "positive", "group", "ordered"),
    *("increasing", "decreasing", "cost", "test", "cv", "time", "workers", "run"),
)
_COLUMN_NAMES = ("task", "row_weight", "row_weight_type", "spellings")

option = click.option

table_options = combine_decorators(
    option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    option("--missing", multiple=True, metavar="TEXT", help="A missing-value marker. Repeatable."),
    option(
        "--not-missing",
        multiple=True,
        metavar="TEXT",
        help="A text such as NA that is a label, not a missing value. Repeatable.",
    ),
    option("--header/--no-header", default=None, help="Whether the first row holds names."),
    option("--separator", metavar="CHAR", help="The delimiter of a text file."),
    option("--decimal", metavar=".|,", help="The decimal mark."),
    option("--date-order", metavar="dmy|mdy|ymd", help="How to read a date such as 01/02/24."),
    option("--encoding", metavar="NAME", help="The encoding of a text file, such as cp1252."),
)

activation_option = option(
    "--activation", metavar="FILE.py:NAME", help="The run's custom activation, if any."
)
custom_function_options = combine_decorators(
    option("--cost", metavar="FILE.py:NAME", help="The run's custom cost, if any."),
    activation_option,
)

json_option = option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class LazyOptionsCommand(click.Command):
    """A command that builds `flags` on first use, because the library is slow to import."""

    def __init__(
        self, *args: Any, flags: Callable[[], Iterable[click.Option]], **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._flags: Callable[[], Iterable[click.Option]] = flags

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params[:0], self._flags = self._flags(), tuple
        return super().get_params(ctx)


class TrainCommand(LazyOptionsCommand):
    """A command whose help lists its options in sections, the everyday ones first."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {param.name: param.get_help_record(ctx) for param in self.get_params(ctx)}
        for title, names in _list_help_sections(list(records)).items():
            if rows := [record for name in names if (record := records.pop(name, None))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _list_help_sections(all_names: list[str]) -> dict[str, Iterable[str]]:
    """Return the parameter names under each title. A name belongs to its first section."""
    from mcdist.config import get_cost_options, get_owned_options
    from mcdist.data.options import TableOptions

    cluster_names = [item.name for item in fields(ClusterConfig)]
    table_names = [item.name for item in fields(TableOptions)]
    return {
        "Everyday options": _EVERYDAY_NAMES,
        "Reading the table": [*_COLUMN_NAMES, *table_names],
        "Evaluation": ("validation", "gap", "shuffles"),
        "Options of costs": get_cost_options(),
        "The model and its search": ("method", "cascade", "scale", "seed", *get_owned_options()),
        "Clusters": cluster_names,
        "Other options": all_names,
    }


def build_training_flags() -> list[click.Option]:
    from mcdist.config import get_owned_options, get_shared_options

    return list(map(_build_flag, (get_shared_options() | get_owned_options()).values()))


def build_budget_flags() -> list[click.Option]:
    from mcdist.config import get_budget_options

    return [_build_flag(declared, for_resume=True) for declared in get_budget_options().values()]


def build_cost_flags() -> list[click.Option]:
    from mcdist.config import get_cost_options

    return list(map(_build_flag, get_cost_options().values()))


def _build_flag(declared: Option, for_resume: bool = False) -> click.Option:
    """Return the flag of `declared`. Its value stays text, or None, for `TrainConfig` to parse."""
    from mcdist.config import get_declarations

    by_owner = {owner.split()[1]: item for owner, item in get_declarations(declared.name).items()}
    flag, help = format_flag(declared.name), declared.resume_help if for_resume else declared.help
    if by_owner:
        help = f"{', '.join(by_owner)}: {help}"
    if declared.metavar is None:
        flags = f"{flag}/--no-{flag[2:]}" if declared.default else flag
        return click.Option([flags], is_flag=True, default=bool(declared.default), help=help)
    if is_repeatable := declared.is_repeatable:
        help += " Repeatable."
    elif not for_resume and (default := _describe_defaults(by_owner or {"": declared})):
        help += f"  [default: {default}]"
    return click.Option([flag], metavar=declared.metavar, multiple=is_repeatable, help=help)


def _describe_defaults(by_owner: dict[str, Option]) -> str:
    """Return the default of an option, or each owner's if they differ."""
    defaults = {
        owner: item.default_help or ("" if item.default is None else f"{item.default:,}")
        for owner, item in by_owner.items()
    }
    if len(distinct := set(defaults.values())) == 1:
        return distinct.pop()
    return "; ".join(f"{owner}: {default}" for owner, default in defaults.items() if default)
