"""The bounds of the weights, and other options that hold two numbers per weight."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from mcdist.config import get_owned_options
from mcdist.data.io.cells import choose_key_function
from mcdist.data.io.column import Column
from mcdist.data.io.table import load_table
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.coordinates import compute_default_bounds
from mcdist.methods.method import Method, Request
from mcdist.methods.monotonic import compute_weight_signs, constrain_box
from mcdist.methods.options import BOUNDS, DEFAULT_BOUND
from mcdist.model.activations import get_activation
from mcdist.model.costs import get_function_name
from mcdist.options import Option, format_flag
from mcdist.runs.setup import Architecture

WILDCARD = "*"
_MONOTONIC_FLAGS = "--increasing and --decreasing"


def require_monotonic_support(method: type[Method], architecture: Architecture) -> None:
    """Raise InputError if a column is constrained, but weight signs cannot make it monotonic."""
    network, encoding = architecture.network, architecture.encoding
    if encoding.monotonic_signs is None:
        return
    if not method.supports_monotonic:
        raise InputError(
            f"--method {method.name} cannot enforce {_MONOTONIC_FLAGS}: "
            "for a linear model, use --hidden 0 without --method"
        )
    if architecture.splits:
        raise InputError(f"{_MONOTONIC_FLAGS} do not go with --cascade")
    if len(network.sizes) > 2 and not get_activation(network.activation).is_monotonic:
        raise InputError(
            f"{_MONOTONIC_FLAGS} need a built-in --activation, since "
            f"{get_function_name(network.activation)} is not known to be non-decreasing"
        )


def build_box(
    request: Request,
    architecture: Architecture,
    start: np.ndarray | None,
    stored_box: Box | None = None,
) -> Box:
    """Return the bounds of the weights, with the signs that monotonic columns require."""
    box = _build_unconstrained_box(request, architecture, start, stored_box)
    network, feature_signs = architecture.network, architecture.encoding.monotonic_signs
    signs = compute_weight_signs(network, feature_signs)

    def require_signs(values: np.ndarray, subject: str) -> None:
        if (is_wrong := values * signs < 0).any():
            index = int(is_wrong.argmax())
            raise InputError(
                f"{_MONOTONIC_FLAGS} need {architecture.get_weight_names()[index]} "
                f"{'>=' if signs[index] > 0 else '<='} 0, but {subject} {values[index]:g}"
            )

    require_signs(np.where(signs > 0, box.high, box.low), "its --bounds end at")
    if start is not None:
        require_signs(start, "--start has")
    return constrain_box(box, network, feature_signs)


def _build_unconstrained_box(
    request: Request,
    architecture: Architecture,
    start: np.ndarray | None,
    stored_box: Box | None,
) -> Box:
    """Return the bounds of `request`, or default bounds that contain the weights `start`."""
    names = architecture.get_weight_names()
    if BOUNDS in request:
        low, high = _parse_pairs(BOUNDS, request[BOUNDS], names, -1, DEFAULT_BOUND)
        box = Box.from_bounds(low, high, names)
        if start is not None:
            require_start_in_bounds(start, low.astype("f4"), high.astype("f4"), names)
        return box
    half_width = np.full(len(names), DEFAULT_BOUND)
    if start is not None:
        half_width = np.maximum(half_width, 2 * abs(start.astype(float)))
    # Format 1 never widened the box, and its runs must keep theirs.
    is_stored_box = stored_box is not None and np.array_equal(stored_box.high, half_width)
    if request.train and not architecture.encoding.scaling.scale and not is_stored_box:
        required = compute_default_bounds(
            architecture.network, architecture.loss_spec, request.train
        )
        half_width = np.maximum(half_width, required)
    return Box.from_bounds(-half_width, half_width, names)


def require_start_in_bounds(
    start: np.ndarray, low: np.ndarray, high: np.ndarray, names: list[str]
) -> None:
    if (outside := ~((start >= low) & (start <= high))).any():
        raise InputError(f"the start's {names[outside.argmax()]} lies outside --bounds")


def resolve_pair_options(request: Request, names: list[str]) -> Request:
    """Return `request` with each pair option but --bounds as two arrays of len(`names`)."""
    options = (get_owned_options()[name] for name in request.options)
    pairs = {
        option.name: _parse_pairs(option, request[option], names, 1)
        for option in options
        if option.pair_headings and option is not BOUNDS
    }
    return replace(request, options={**request.options, **pairs})


def _parse_pairs(
    option: Option, value: Any, names: list[str], sign: float, default: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of len(`names`). A scalar `value` x means the pair (`sign` * x, x)."""
    flag = format_flag(option.name)
    try:
        table = np.array(value.split(",") if isinstance(value, str) else value, float)
    except (TypeError, ValueError):
        if not isinstance(value, str | os.PathLike | dict):
            raise InputError(
                f"{flag} takes a number, a pair, a file or a pair per weight"
            ) from None
        default_pair = None if default is None else (sign * default, default)
        table = _read_named_pairs(option, value, names, default_pair)
    table = np.array([sign * table.item(), table.item()]) if table.size == 1 else table
    if table.shape not in ((2,), (len(names), 2)):
        raise InputError(
            f"{flag} takes one number, a pair, or a pair for each of the {len(names)} weights"
        )
    first, second = np.broadcast_to(table, (len(names), 2)).T.copy()
    return first, second


def _read_named_pairs(option: Option, source: Any, names: list[str], default: Any) -> np.ndarray:
    flag = format_flag(option.name)
    if isinstance(source, dict):
        rows = list(source.items())
    else:
        table = load_table(source)
        headings = ("name", *option.pair_headings)
        named = [column for heading in headings if (column := table.get_column(heading))]
        columns = named if len(named) == 3 else list(table.columns)
        if len(columns) != 3:
            raise InputError(f"{flag}: {source} needs the columns {', '.join(headings)}")
        rows = list(zip(columns[0].cells.tolist(), _read_numeric_columns(columns[1:]), strict=True))
    make_key = choose_key_function(names)
    # `mcdist weights` prefixes an apostrophe to names that a spreadsheet would evaluate.
    name_by_key = {
        make_key(f"{prefix}{name}"): name for name in [*names, WILDCARD] for prefix in ("'", "")
    }
    pairs: dict[str, Any] = {}
    for name, pair in rows:
        if make_key(name) not in name_by_key:
            raise InputError(
                f"{flag}: there is no weight called {name!r}; "
                f"names run from {names[0]!r} to {names[-1]!r}"
            )
        if name_by_key[make_key(name)] in pairs:
            raise InputError(f"{flag}: {name!r} is listed twice")
        pairs[name_by_key[make_key(name)]] = pair
    default = pairs.get(WILDCARD, default)
    if default is None and (missing := [name for name in names if name not in pairs]):
        raise InputError(f"{flag} has no row for {missing[0]!r}, and no row '*' for all others")
    return np.array([pairs.get(name, default) for name in names], float)


def _read_numeric_columns(columns: list[Column]) -> np.ndarray:
    for column in columns:
        if (is_missing := np.isnan(column.to_numbers())).any():
            location = column.locate_row(int(is_missing.argmax()))
            raise InputError(f"{location}: {column.name!r} needs a number")
    return np.column_stack([column.to_numbers() for column in columns])
