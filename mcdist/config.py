"""The options that all methods share. Methods and costs declare their own.

Each is a keyword of `train` and, with `-` for `_`, a flag of the command line.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any

from mcdist.data.options import WEIGHT_TYPES, TableOptions, TaskType
from mcdist.errors import InputError
from mcdist.methods.registry import METHODS
from mcdist.model.costs import COSTS, CUSTOM_COST, DEFAULT_COSTS
from mcdist.model.user_function import UserFunction
from mcdist.options import (
    Option,
    OptionParser,
    format_flag,
    keep_value,
    make_choice_parser,
    make_float_parser,
    make_integer_parser,
    parse_decimal,
    parse_duration,
    parse_strings,
    pop_fields,
    to_list,
)


def _declare(help: str, metavar: str | None, parse: OptionParser = keep_value, **more: Any) -> Any:
    """Return a dataclass field whose metadata holds the arguments of its `Option`."""
    return field(metadata={"help": help, "metavar": metavar, "parse": parse} | more)


def _declare_columns(help: str) -> Any:
    return _declare(help, "COLUMN", parse_strings, default=(), is_repeatable=True)


def _parse_string(name: str, value: Any) -> str:
    return str(value)


_parse_row_fraction = make_float_parser(lambda value: 0 <= value < 1, "a fraction in [0, 1)")


def _parse_fraction_or_table(name: str, value: Any) -> Any:
    is_number = isinstance(value, str | float | int) and parse_decimal(value) is not None
    return _parse_row_fraction(name, value) if is_number else value


def _parse_method(name: str, value: Any) -> str:
    if value not in METHODS:
        raise InputError(f"--method is one of {', '.join(METHODS)}, not {value!r}")
    return value


@dataclass(frozen=True, init=False)
class TrainConfig:
    """The parsed options of `train`.

    The constructor also takes values as command-line text, and None for the default. It raises
    InputError for an invalid value, and TypeError for an unknown name.
    """

    target: tuple[str, ...] = _declare_columns("A column to predict, by name or position.")
    ignore: tuple[str, ...] = _declare_columns("A column to leave out.")
    categorical: tuple[str, ...] = _declare_columns("A numeric column that holds categories.")
    increasing: tuple[str, ...] = _declare_columns(
        "A column whose increase never lowers the prediction, or the positive class's probability."
    )
    decreasing: tuple[str, ...] = _declare_columns("A column whose increase never raises it.")
    spellings: str | None = _declare(
        "Whether to keep or merge labels that differ only in case, such as AA and Aa.", "keep|merge"
    )
    row_weight: str | None = _declare("The column of row weights.", "COLUMN", _parse_string)
    row_weight_type: str | None = _declare(
        "Whether row weights count repeated rows. Inferred from the table unless given.",
        "counts|relative",
        make_choice_parser(*WEIGHT_TYPES),
    )
    group: str | None = _declare(
        "Rows that share a value of this column stay on one side of every split.",
        "COLUMN",
        _parse_string,
    )
    task: TaskType | None = _declare("Inferred from the target unless given.", "classify|regress")
    positive: str | None = _declare("The positive one of two classes.", "LABEL", _parse_string)
    scale: bool = _declare("Standardise inputs and numeric targets.", None, default=True)
    cost: str | Callable[..., Any] | UserFunction | None = _declare(
        f"{', '.join(COSTS)}, or FILE.py:NAME.",
        "NAME",
        default_help=", ".join(f"{cost} to {task}" for task, cost in DEFAULT_COSTS.items()),
    )
    cascade: str | None = _declare("A tree of binary classifiers.", "balanced|chain|TREE")
    method: str | None = _declare(
        "Chosen from the other options and the table unless given.",
        "|".join(METHODS),
        _parse_method,
    )
    time: float | None = _declare(
        "The search time.", "90s|10m|2h", parse_duration, resume_help="Add this much search time."
    )
    validation: float | None = _declare(
        "The fraction of rows held out for model selection.", "F", _parse_row_fraction
    )
    test: float | Any = _declare(
        "The test set: a table, or a fraction of the rows.", "FILE|F", _parse_fraction_or_table
    )
    ordered: bool = _declare("Keep the row order, and hold out the last rows.", None, default=False)
    cv: int | None = _declare("Cross-validate on K folds.", "K", make_integer_parser(2, 1000))
    gap: int | None = _declare(
        "Ordered rows to skip before each fold.", "ROWS", make_integer_parser(0, 10**9)
    )
    shuffles: int | None = _declare(
        "Run a permutation test with N permutations.", "N", make_integer_parser(1, 100_000)
    )
    seed: int = _declare("The random seed.", "N", make_integer_parser(0, 2**32 - 1), default=0)

    table_options: TableOptions = field(default_factory=TableOptions)
    owned_options: dict[str, Any] = field(default_factory=dict)  # those of methods and costs

    def __init__(self, **options: Any) -> None:
        shared, owned = get_shared_options(), get_owned_options()
        table_values = pop_fields(options, TableOptions)
        for name in ("missing", "not_missing"):
            table_values[name] = parse_strings(name, table_values.get(name))
        values = {name: option.default for name, option in shared.items()}
        owned_values = {}
        for name, value in options.items():
            if name in shared and value is not None:
                values[name] = shared[name].parse(name, value)
            elif name in owned and _is_given(owned[name], value):
                owned_values[name] = owned[name].parse(name, value)
            elif name not in shared | owned:
                raise TypeError(f"there is no option called {name!r}")
        table_options = TableOptions(**table_values)
        vars(self).update(values, table_options=table_options, owned_options=owned_values)


def _is_given(option: Option, value: Any) -> bool:
    if option.metavar is None:
        return bool(value)
    return bool(to_list(value)) if option.is_repeatable else value is not None


def get_shared_options() -> dict[str, Option]:
    declared = (item for item in fields(TrainConfig) if item.metadata)
    return {item.name: Option(item.name, **item.metadata) for item in declared}


def get_options_by_owner() -> dict[str, tuple[Option, ...]]:
    """Return the options of each method and cost, under the arguments that select it."""
    return (
        {f"--method {name}": method.options for name, method in METHODS.items()}
        | {f"--cost {name}": cost.options for name, cost in COSTS.items()}
        | {"--cost FILE.py:NAME": CUSTOM_COST.options}
    )


def get_owned_options() -> dict[str, Option]:
    return {option.name: option for option in chain(*get_options_by_owner().values())}


def get_declarations(name: str) -> dict[str, Option]:
    """Return option `name` as each of its owners declares it."""
    owners = get_options_by_owner().items()
    return {owner: option for owner, options in owners for option in options if option.name == name}


def describe_misplaced_option(name: str) -> str:
    """Return the error message for option `name` given without its method or cost."""
    return f"{format_flag(name)} goes with {' or '.join(get_declarations(name))}"


def get_cost_options() -> dict[str, Option]:
    costs = (*COSTS.values(), CUSTOM_COST)
    return {option.name: option for cost in costs for option in cost.options}


def get_budget_options() -> dict[str, Option]:
    """Return the options that `resume` accepts."""
    options = get_shared_options() | get_owned_options()
    return {name: option for name, option in options.items() if option.resume_help}


def get_option_names() -> set[str]:
    table_names = (item.name for item in fields(TableOptions))
    return {*table_names, *get_shared_options(), *get_owned_options()}
