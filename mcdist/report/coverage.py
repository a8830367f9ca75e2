"""How often a regression's prediction intervals hold the test rows' targets."""

from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.formatting import ignore_message
from mcdist.data.preprocessing.extrapolation import measure_extrapolation
from mcdist.evaluation.bootstrap import Bootstrap
from mcdist.model.examples import Examples
from mcdist.model.statistics import compute_weighted_quantiles
from mcdist.report.charts import subsample_indices
from mcdist.report.outputs import compute_outputs
from mcdist.runs.run import Run
from mcdist.runs.setup import NetworkSetup

LEVELS = (0.5, 0.8, 0.9, 0.95)
_RESAMPLE_COUNT = 200


@dataclass(frozen=True)
class IntervalCoverage:
    level: float
    row_count: int
    fraction: float  # of the rows whose first target lies in its interval
    low: float | None  # `low` and `high` are the 95% confidence interval of `fraction`
    high: float | None
    median_width: float

    @property
    def is_too_narrow(self) -> bool:
        return self.high is not None and self.high < self.level


def measure_coverage(run: Run) -> list[IntervalCoverage]:
    """Return nothing without test rows: the intervals were fitted to the other held-out rows."""
    setup, model, encoding = run.setup, run.predictor, run.encoding
    if not isinstance(setup, NetworkSetup) or "test" not in setup.subsets:
        return []
    if model.interval_model is None:
        return []
    if sample := setup.value_samples.get("test"):
        rows, names = sample.rows, [column.name for column in encoding.columns]
        values = list(sample.values.T)
        distances = measure_extrapolation(names, values, encoding.input_ranges, ignore_message)
    else:
        rows = subsample_indices(len(setup.subsets["test"]))
        distances = np.zeros(len(rows))
    examples = setup.subsets["test"].take_rows(rows)
    predictions = compute_outputs(model, examples.inputs, examples.cost_values)
    targets, weights = examples.targets[:, 0], examples.weights
    bootstrap = Bootstrap.from_loss_spec(model.loss_spec, examples, run.architecture.ordered)
    bootstrap = replace(bootstrap, resample_count=_RESAMPLE_COUNT)

    def measure_level(level: float) -> IntervalCoverage:
        interval = model.compute_interval(examples.inputs, predictions, level, distances)
        lows, highs = interval.low[:, 0], interval.high[:, 0]
        is_covered = (lows <= targets) & (targets <= highs)

        def compute_coverage(drawn: np.ndarray, resample: Examples) -> dict[str, float]:
            return {"fraction": float(np.average(is_covered[drawn], 0, resample.weights))}

        fraction = float(np.average(is_covered, weights=weights))
        low, high = bootstrap.compute_intervals(compute_coverage)["fraction"]
        width = float(compute_weighted_quantiles(highs - lows, weights, [0.5])[0])
        return IntervalCoverage(level, len(rows), fraction, low, high, width)

    return list(map(measure_level, LEVELS))
