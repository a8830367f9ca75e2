"""A run's settings under the names of `train`'s options, with the current budget."""

from typing import Any

import numpy as np

from mcdist.data.formatting import format_list, format_number
from mcdist.methods.options import ACTIVATION, BOUNDS, ENSEMBLE_SIZE, HIDDEN, START
from mcdist.model.costs import get_cost_definition
from mcdist.model.costs.matrix import MATRIX, NO_COST_COLUMN, CostMatrix
from mcdist.runs.run import Run
from mcdist.runs.setup import FunctionSetup, NetworkSetup
from mcdist.summary import RunSummary


def collect_settings(run: Run) -> dict[str, Any]:
    setup, summary, config = run.setup, run.typed_summary, run.checkpoint.attrs["procedure"]
    settings = _collect_network_settings(setup, summary) if isinstance(setup, NetworkSetup) else {}
    settings |= {"method": config["method"], "seed": str(config["seed"])}
    settings |= {option.name: config.get(option.name) for option in setup.method.options}
    settings |= {
        "time": config["time"] and f"{format_number(config['time'])} s",
        ENSEMBLE_SIZE.name: summary.ensemble_size > 1 and summary.ensemble_size,
        START.name: setup.start is not None and "given weights",
    }
    if hidden := summary.layer_sizes[1:-1]:
        settings[HIDDEN.name] = ",".join(map(str, hidden))
        settings[ACTIVATION.name] = summary.activation
    # A method with optional bounds records whether it used them.
    if BOUNDS in setup.method.options and config.get("boxed", True):
        settings[BOUNDS.name] = _format_bounds(setup)
    return {
        name: value for name, value in settings.items() if value is not None and value is not False
    }


def _collect_network_settings(setup: NetworkSetup, summary: RunSummary) -> dict[str, Any]:
    loss_spec = setup.architecture.loss_spec
    settings: dict[str, Any] = {"task": summary.task, "cost": summary.cost_name}
    for option in get_cost_definition(loss_spec.cost).options:
        if option.is_repeatable:
            settings[option.name] = format_list(loss_spec[option]) or None
        elif option != MATRIX:
            settings[option.name] = loss_spec[option]
    settings["ordered"] = setup.architecture.ordered
    settings["group"] = setup.architecture.encoding.group
    if resampling := setup.resampling:
        settings["cv"] = resampling.fold_count or None
        settings["gap"] = resampling.gap or None
        settings["shuffles"] = resampling.permutation_count or None
    return settings


def _format_bounds(setup: NetworkSetup | FunctionSetup) -> str:
    low, high = setup.box.low, setup.box.high
    if isinstance(setup, FunctionSetup):
        low, high = setup.origin + setup.unit * low, setup.origin + setup.unit * high
    varies = ", set one by one" if np.ptp(low) or np.ptp(high) else ""
    return f"{format_number(low.min(), 6)} to {format_number(high.max(), 6)}{varies}"


def format_cost_matrix(matrix: CostMatrix, cost_column_names: tuple[str, ...]) -> list[list[str]]:
    """Return the cells of `matrix` in the syntax of a --matrix file."""

    def format_cell(true: int, predicted: int) -> str:
        factor = matrix.factors[true][predicted]
        column = matrix.column_indices[true][predicted] if matrix.column_indices else NO_COST_COLUMN
        if column == NO_COST_COLUMN:
            return format_number(factor, 6)
        return ("" if factor == 1 else f"{format_number(factor, 6)} × ") + cost_column_names[column]

    classes = range(len(matrix.factors))
    return [[format_cell(true, predicted) for predicted in classes] for true in classes]
