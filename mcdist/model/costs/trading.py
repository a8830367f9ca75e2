"""The Sharpe ratio of holding a position, from −1 to 1, in a column of returns.

If each return spans h rows, each row's position is held for h rows with 1/h of the capital. It
replaces the position of h rows earlier, and the exposure is the mean of the last h positions.
"""

import math

import numpy as np

from mcdist.errors import InputError
from mcdist.model import measures
from mcdist.model.costs.definition import (
    Cost,
    CostTargets,
    LossSpec,
    SequentialCost,
    build_values_head,
)
from mcdist.model.costs.horizon import detect_horizon
from mcdist.model.examples import Examples
from mcdist.options import Option, make_float_parser, make_integer_parser

TRANSACTION_COST = Option(
    "transaction_cost",
    "For each unit of position traded.",
    "C",
    make_float_parser(lambda cost: 0 <= cost < math.inf, "0 or more"),
    0.0,
)
PERIODS = Option(
    "periods",
    "Rows a year, to show the ratio as an annual one.",
    "N",
    make_float_parser(lambda periods: 0 < periods < 1e12, "a number above 0"),
)
HORIZON = Option(
    "horizon",
    "Rows that each return spans. Detected unless given.",
    "ROWS",
    make_integer_parser(1, 10**6),
)
_SATURATED_OUTPUT = 10.0  # an output whose position is 1


def _get_horizon(loss_spec: LossSpec) -> int:
    return loss_spec[HORIZON] or 1


def _infer_options(examples: Examples) -> dict[str, int]:
    horizon = detect_horizon(examples.targets[:, 0])
    return {HORIZON.name: horizon} if horizon > 1 else {}


def _prepare_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
    constants = [loss_spec[TRANSACTION_COST], _get_horizon(loss_spec)]
    return CostTargets(examples.targets, examples.weights, constants)


def _check_single_target(loss_spec: LossSpec) -> None:
    if loss_spec.output_count > 1:
        raise InputError("--cost sharpe takes one --target, the column of returns")


def _get_display(loss_spec: LossSpec) -> tuple[str, float]:
    suffix = " after costs" if loss_spec[TRANSACTION_COST] else ""
    suffix += f", held {loss_spec[HORIZON]} rows" if _get_horizon(loss_spec) > 1 else ""
    if loss_spec[PERIODS]:
        return f"annual Sharpe ratio{suffix}", -math.sqrt(loss_spec[PERIODS])
    return f"Sharpe ratio per row{suffix}", -1


def _compute_row_terms(
    loss_spec: LossSpec, predictions: np.ndarray, examples: Examples
) -> np.ndarray:
    """Return each row's net return, trade, position and exposure, shape (rows, 4)."""
    positions, horizon = predictions[:, 0], _get_horizon(loss_spec)
    earlier_rows = np.arange(len(positions)) - horizon
    earlier = positions[earlier_rows.clip(0)]
    trades = np.abs(positions - earlier * (earlier_rows >= 0)) / horizon
    returns = positions * examples.targets[:, 0] / horizon - loss_spec[TRANSACTION_COST] * trades
    # The first position replaces earlier ones, so that a constant position equals its exposure.
    exposures = positions[0] + np.cumsum(positions - earlier) / horizon
    return np.column_stack([returns, trades, positions, exposures if horizon > 1 else positions])


def _compute_sharpe(loss_spec: LossSpec, row_terms: np.ndarray, weights: np.ndarray) -> float:
    returns, _, positions, exposures = row_terms.T
    mean = np.average(returns, weights=weights)
    variance = np.average((returns - mean) ** 2, weights=weights)
    if variance <= 1e-14 * mean * mean:
        return 0.0
    # Overlapping returns are correlated as far as their positions are. For uncorrelated one-row
    # returns, this factor turns their variance into that of the portfolio's one-row returns.
    if position_squares := (weights * positions * positions).sum():
        exposure_squares = (weights * exposures * exposures).sum()
        variance *= _get_horizon(loss_spec) * exposure_squares / position_squares
    return float(mean / np.sqrt(variance))


def _compute_metrics(
    loss_spec: LossSpec, row_terms: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """Returns are summed, not compounded, since the capital is the same on every row."""
    returns, trades, positions, _ = row_terms.T
    sharpe = _compute_sharpe(loss_spec, row_terms, weights)
    annual = {"annual_sharpe": sharpe * math.sqrt(loss_spec[PERIODS])} if loss_spec[PERIODS] else {}
    cumulative = np.cumsum(np.append(0, returns))
    return annual | {
        "sharpe": sharpe,
        "net_return": cumulative[-1],
        "max_drawdown": (np.maximum.accumulate(cumulative) - cumulative).max(),
        "turnover": trades.mean(),
        "mean_position": positions.mean(),
    }


SHARPE = Cost(
    ("regress",),
    _prepare_targets,
    lambda _: build_values_head("position", 1),
    measures.compute_sharpe_loss,
    reads_targets=False,
    options=(TRANSACTION_COST, PERIODS, HORIZON),
    infer_options=_infer_options,
    check_loss_spec=_check_single_target,
    needs_order=True,
    has_noisy_targets=True,
    link="position",
    estimates_target=False,
    supports_subsampling=False,
    is_smooth=True,
    has_units=False,
    get_display=_get_display,
    list_constant_outputs=lambda *_: np.array([[_SATURATED_OUTPUT], [-_SATURATED_OUTPUT]]),
    named_baselines={"buy-and-hold": (_SATURATED_OUTPUT,)},
    compute_metrics=lambda loss_spec, predictions, examples: _compute_metrics(
        loss_spec, _compute_row_terms(loss_spec, predictions, examples), examples.weights
    ),
    compute_row_returns=lambda *arguments: _compute_row_terms(*arguments)[:, 0],
    sequential=SequentialCost(
        _compute_row_terms,
        lambda loss_spec, row_terms, weights: -_compute_sharpe(loss_spec, row_terms, weights),
        _compute_metrics,
        _get_horizon,
    ),
)
