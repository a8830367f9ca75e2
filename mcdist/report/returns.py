"""Net returns of a trading model, compared with the cost's named baselines."""

import numpy as np

from mcdist.evaluation.metrics import Predictions
from mcdist.evaluation.verdicts import THIS_MODEL
from mcdist.model.costs import get_cost_definition
from mcdist.model.predictor import convert_to_predictions
from mcdist.report.charts import FULL_WIDTH, HALF_WIDTH, Chart, subsample_indices


def compute_return_metrics(predictions: Predictions) -> dict[str, dict[str, float]]:
    loss_spec, examples = predictions.loss_spec, predictions.examples
    compute_metrics = get_cost_definition(loss_spec.cost).compute_metrics
    assert compute_metrics
    return {
        name: compute_metrics(loss_spec, positions, examples)
        for name, positions in _compute_positions(predictions).items()
    }


def plot_returns(predictions: Predictions) -> list[Chart]:
    loss_spec, examples = predictions.loss_spec, predictions.examples
    positions = _compute_positions(predictions)
    compute_returns = get_cost_definition(loss_spec.cost).compute_row_returns
    assert compute_returns
    cumulative = {
        name: np.cumsum(compute_returns(loss_spec, values, examples))
        for name, values in positions.items()
    }
    drawdowns = {
        name: values - np.maximum.accumulate(values.clip(0)) for name, values in cumulative.items()
    }
    rows = subsample_indices(len(examples))
    position_chart = Chart.from_values(("row", rows + 1), ("position", np.array([-1.0, 1.0])))
    return [
        _plot_series("cumulative net return", cumulative, FULL_WIDTH),
        _plot_series("drawdown", drawdowns, HALF_WIDTH),
        position_chart.add_horizontal_line(0).add_dots(rows + 1, positions[THIS_MODEL][rows, 0]),
    ]


def _compute_positions(predictions: Predictions) -> dict[str, np.ndarray]:
    """Return the positions of the model, and then of each named baseline."""
    loss_spec, scores = predictions.loss_spec, {THIS_MODEL: predictions.cost_inputs}
    for name, outputs in get_cost_definition(loss_spec.cost).named_baselines.items():
        scores[name] = np.full(predictions.cost_inputs.shape, outputs, "f4")
    return {name: convert_to_predictions(loss_spec, values) for name, values in scores.items()}


def _plot_series(label: str, series: dict[str, np.ndarray], width: int) -> Chart:
    model_values = series[THIS_MODEL]
    minima = [values.argmin() for values in series.values()]
    rows = np.union1d(subsample_indices(len(model_values)), minima)
    all_values = np.concatenate([[0], *series.values()])
    chart = Chart.from_values(("row", rows + 1), (label, all_values), width).add_horizontal_line(0)
    for name, values in reversed(series.items()):
        chart.add_line(rows + 1, values[rows], "line" if values is model_values else "secondary")
        chart.legend = {"line" if values is model_values else "secondary": name} | chart.legend
    return chart
