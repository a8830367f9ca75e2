"""The report's metrics, confusion matrix and residual charts."""

from dataclasses import dataclass, field

import numpy as np

from mcdist.evaluation.metrics import Predictions
from mcdist.model.costs import get_cost_definition
from mcdist.model.predictor import convert_to_predictions
from mcdist.report.charts import MAX_POINTS, Chart, subsample_indices
from mcdist.report.probabilities import plot_calibration, plot_thresholds
from mcdist.report.returns import compute_return_metrics, plot_returns
from mcdist.runs.run import Run

MAX_TARGETS = 12
MAX_MATRIX_CLASSES = 30  # with more classes, only the most frequent confusions are listed


@dataclass
class FitSection:
    metrics: dict[str, float] = field(default_factory=dict)
    confusion: list[list[int]] = field(default_factory=list)
    confusions: list[tuple[int, int, int]] = field(default_factory=list)  # true, predicted, rows
    calibration: Chart | None = None
    threshold: Chart | None = None
    residuals: dict[str, list[Chart]] = field(default_factory=dict)  # by target
    returns: list[Chart] = field(default_factory=list)
    metrics_by_model: dict[str, dict[str, float]] = field(default_factory=dict)


def build_fit_section(run: Run, predictions: Predictions) -> FitSection:
    loss_spec, examples = predictions.loss_spec, predictions.examples
    if loss_spec.class_count:
        return _build_class_section(run, predictions)
    if get_cost_definition(loss_spec.cost).compute_row_returns:
        return FitSection(
            returns=plot_returns(predictions), metrics_by_model=compute_return_metrics(predictions)
        )
    predicted = convert_to_predictions(loss_spec, predictions.cost_inputs, examples.cost_values)
    names = run.encoding.target_names[:MAX_TARGETS]
    charts = dict(zip(names, map(_plot_residuals, examples.targets.T, predicted.T), strict=False))
    return FitSection(predictions.compute_metrics(), residuals=charts)


def _build_class_section(run: Run, predictions: Predictions) -> FitSection:
    labels, counts = run.encoding.classes, predictions.compute_confusion_matrix()
    fit = FitSection(predictions.compute_metrics())
    fit.calibration = plot_calibration(predictions, labels)
    if len(labels) == 2:
        fit.threshold = plot_thresholds(predictions, run.predictor.decision, labels)
    if len(labels) <= MAX_MATRIX_CLASSES:
        fit.confusion = counts.tolist()
    else:
        fit.confusions = _list_top_confusions(counts)
    return fit


def _list_top_confusions(counts: np.ndarray) -> list[tuple[int, int, int]]:
    np.fill_diagonal(counts, 0)
    order = np.argsort(-counts, axis=None, kind="stable")[:MAX_MATRIX_CLASSES]
    pairs = (divmod(int(index), len(counts)) for index in order)
    return [(*pair, int(counts[pair])) for pair in pairs if counts[pair]]


def _plot_residuals(targets: np.ndarray, predicted: np.ndarray) -> list[Chart]:
    residuals = targets - predicted
    worst = np.argsort(-abs(residuals))[: MAX_POINTS // 20]  # kept in spite of subsampling
    rows = np.union1d(subsample_indices(len(targets)), worst)
    ends = np.array([min(targets.min(), predicted.min()), max(targets.max(), predicted.max())])
    x_data = ("predicted", ends)
    agreement = Chart.from_values(x_data, ("true", ends)).add_line(ends, ends, "reference")
    residual_chart = Chart.from_values(x_data, ("true − predicted", np.append(residuals, 0)))
    return [
        agreement.add_dots(predicted[rows], targets[rows]),
        residual_chart.add_horizontal_line(0).add_dots(predicted[rows], residuals[rows]),
    ]
