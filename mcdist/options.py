"""The declaration of an option, and the parsers that options share."""

import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from decimal import Decimal, InvalidOperation
from typing import Any

from mcdist.errors import InputError

OptionParser = Callable[
    [str, Any], Any
]  # (the option's name, a value as given) -> the value to use

_SECONDS_PER_UNIT = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def keep_value(name: str, value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Option:
    """A keyword of `train`, and the command line's flag of the same name."""

    name: str
    help: str
    metavar: str | None = None  # None for a switch
    parse: OptionParser = keep_value
    default: Any = None
    is_repeatable: bool = False  # whether the flag may be given several times
    pair_headings: tuple[
        str, ...
    ] = ()  # if it has two numbers for each weight, their headings in a file
    resume_help: str = ""  # its help under `resume`, if it is a budget that can be raised there
    # Replaces `default` in `--help`, for an owner whose default depends on other options.
    default_help: str = field(default="", compare=False)


def pop_fields(options: dict[str, Any], config_type: type) -> dict[str, Any]:
    """Remove and return the `options` that are named like fields of the dataclass `config_type`."""
    return {
        item.name: options.pop(item.name) for item in fields(config_type) if item.name in options
    }


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def make_integer_parser(minimum: int, maximum: int) -> OptionParser:
    """Return an exact parser of integers from `minimum` to `maximum`, which accepts `1e12`."""

    def parse(name: str, value: Any) -> int:
        number = parse_decimal(value)
        if number is None or not minimum <= number <= maximum or number != int(number):
            raise InputError(
                f"{format_flag(name)} must be an integer from {minimum} to {maximum:,}, "
                f"not {value!r}"
            )
        return int(number)

    return parse


def make_float_parser(is_valid: Callable[[float], bool], requirement: str) -> OptionParser:
    def parse(name: str, value: Any) -> float:
        number = parse_decimal(value) if isinstance(value, str | numbers.Real) else None
        if number is None or not is_valid(float(number)):
            raise InputError(f"{format_flag(name)} must be {requirement}, not {value!r}")
        return float(number)

    return parse


def make_choice_parser(*choices: str) -> OptionParser:
    def parse(name: str, value: Any) -> str:
        if value not in choices:
            raise InputError(f"{format_flag(name)} is {' or '.join(choices)}, not {value!r}")
        return value

    return parse


parse_fraction = make_float_parser(lambda value: 0 < value < 1, "between 0 and 1")


def parse_duration(name: str, value: Any) -> float:
    """Return `value`, such as "90s" or "10m", in seconds."""
    parts = re.fullmatch(r"(.*?)\s*(ms|[smhd]?)", str(value).strip().lower())
    number = parse_decimal(parts[1]) if parts else None
    if not (parts and number and 0 < number < 1e10):
        raise InputError(
            f"{format_flag(name)} takes a duration such as 90s, 10m or 2h, not {value!r}"
        )
    return float(number) * _SECONDS_PER_UNIT[parts[2]]


def parse_strings(name: str, value: Any) -> tuple[str, ...]:
    return tuple(str(item) for item in to_list(value))


def to_list(value: Any) -> list[Any]:
    is_single = isinstance(value, str) or not hasattr(value, "__iter__")
    return [] if value is None else [value] if is_single else list(value)


def parse_decimal(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
