"""Constant and linear baselines, under the run's cost and decision rule."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.grouping import assign_group_folds
from mcdist.data.seeds import derive_seed
from mcdist.errors import InputError
from mcdist.evaluation.calibration import fit_calibration
from mcdist.evaluation.least_squares import fit_least_squares, has_custom_link
from mcdist.evaluation.rules import fit_rule
from mcdist.model.costs import LossSpec, get_cost_definition, sum_class_weights
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.decision import Decision
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_scores

CONSTANT, LINEAR = "constant", "linear"
_MAX_ROWS = 50_000
_MAX_FIT_WORK = 5e9  # rows * inputs * (inputs + outputs)
_FOLD_COUNT = 4


@dataclass(frozen=True)
class Baseline:
    loss_spec: LossSpec
    bias: np.ndarray  # (outputs,)
    coefficients: np.ndarray | None = None  # (features, outputs)
    decision: Decision = Decision()
    bias_shift: np.ndarray | float = 0.0  # added to the bias to minimise the cost

    def compute_cost_inputs(self, examples: Examples) -> np.ndarray:
        """Return the scores that the cost receives for `examples`, shape (rows, outputs)."""
        bias = (self.bias + self.bias_shift).astype("f4")
        if self.coefficients is None:
            scores = np.broadcast_to(bias, (len(examples), len(bias)))
        else:
            scores = examples.inputs @ self.coefficients.astype("f4") + bias
        return self.decision.compute_cost_inputs(self.loss_spec, scores, examples.cost_values)

    def compute_cost(self, examples: Examples) -> float:
        return evaluate_scores(self.loss_spec, self.compute_cost_inputs(examples), examples)


def fit_baselines(loss_spec: LossSpec, train: Examples) -> dict[str, Baseline]:
    train = train.take_rows(slice(_compute_row_limit(loss_spec, train)))
    baselines = {
        name: Baseline(loss_spec, np.array(outputs))
        for name, outputs in get_cost_definition(loss_spec.cost).named_baselines.items()
    }
    for name, fit in ((CONSTANT, _fit_constant), (LINEAR, _fit_linear)):
        # A custom cost may reject constant predictions.
        with suppress(InputError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            baselines[name] = fit(loss_spec, train)
    return baselines


def predict_out_of_fold(baseline: Baseline, train: Examples, rows: np.ndarray) -> np.ndarray:
    """Return the cost inputs for `rows` of `train`, from coefficients fitted without them."""
    if baseline.coefficients is None:
        return baseline.compute_cost_inputs(train.take_rows(rows))
    loss_spec, scores = baseline.loss_spec, []
    row_limit = _compute_row_limit(loss_spec, train)
    folds = np.array_split(np.arange(len(rows)), min(_FOLD_COUNT, len(rows)))
    if (groups := train.groups) is not None:
        fold_indices = assign_group_folds(groups[rows], _FOLD_COUNT, derive_seed("baseline folds"))
        folds = [np.flatnonzero(fold_indices == index) for index in np.unique(fold_indices)]
    for fold in (rows[positions] for positions in folds):
        excluded = fold if groups is None else np.flatnonzero(np.isin(groups, groups[fold]))
        first_rows = np.arange(min(len(train), _MAX_ROWS + len(excluded)))
        others = np.setdiff1d(first_rows, excluded, assume_unique=True)[:row_limit]
        bias, coefficients = fit_least_squares(loss_spec, train.take_rows(others))
        refitted = replace(baseline, bias=bias, coefficients=coefficients)
        scores.append(refitted.compute_cost_inputs(train.take_rows(fold)))
    return np.concatenate(scores)[np.argsort(np.concatenate(folds))]


def compute_mean_outputs(loss_spec: LossSpec, train: Examples) -> np.ndarray:
    """Return the class frequencies of `train` as log-odds, or its mean standardised targets."""
    if not loss_spec.class_count:
        return np.average(loss_spec.standardize_targets(train.targets), 0, train.weights)
    odds = np.log(sum_class_weights(loss_spec, train) / train.weights.sum() + 1e-12)
    return odds[1:] - odds[0] if loss_spec.class_count == 2 else odds


def _compute_row_limit(loss_spec: LossSpec, train: Examples) -> int:
    features = train.inputs.shape[1] + 1
    affordable = int(_MAX_FIT_WORK / features / (features + 100 * loss_spec.output_count))
    return min(_MAX_ROWS, max(500, 4 * loss_spec.output_count, affordable))


def _select_best(candidates: list[Baseline], train: Examples) -> Baseline:
    return min(candidates, key=lambda model: np.nan_to_num(model.compute_cost(train), nan=np.inf))


def _fit_constant(loss_spec: LossSpec, train: Examples) -> Baseline:
    """Return the candidate constant with the lowest cost on `train`."""
    cost, class_count = get_cost_definition(loss_spec.cost), loss_spec.class_count
    if not class_count:
        biases = _list_constants(loss_spec, train)
        return _select_best([Baseline(loss_spec, bias) for bias in biases], train)
    frequencies = sum_class_weights(loss_spec, train) / train.weights.sum()
    top_classes = np.argsort(-frequencies, kind="stable")[:16, None] == np.arange(class_count)
    probabilities = np.vstack([frequencies, top_classes, np.full(class_count, 0.5)])
    odds = np.log(probabilities + 1e-12)
    odds = odds[:, 1:] - odds[:, :1] if class_count == 2 else odds
    biases = convert_one_hot_to_scores(probabilities) if cost.compares_one_hot else odds
    candidates = [Baseline(loss_spec, bias) for bias in biases]
    if cost.rule == "expected cost":
        candidates.append(Baseline(loss_spec, odds[0], decision=Decision(rule="expected cost")))
    return _select_best(candidates, train)


def _list_constants(loss_spec: LossSpec, train: Examples) -> np.ndarray:
    """Return constant outputs, shape (candidates, outputs), near a regression cost's minimum."""
    cost = get_cost_definition(loss_spec.cost)
    if cost.list_constant_outputs:
        return cost.list_constant_outputs(loss_spec, train)
    if cost.likelihood:
        return cost.likelihood(loss_spec).fit_intercept(train)[None]
    # A custom cost may be minimised at any quantile.
    levels = np.linspace(0, 1, 3 if isinstance(loss_spec.cost, str) else 21)
    quantiles = np.quantile(loss_spec.standardize_targets(train.targets), levels, axis=0)
    middle = [compute_mean_outputs(loss_spec, train), np.zeros(loss_spec.output_count)]
    return np.vstack([*middle, quantiles[[0, -1]].mean(axis=0), quantiles])


def _fit_linear(loss_spec: LossSpec, train: Examples) -> Baseline:
    """Fit least squares to `train`, then calibrate or shift the result for the cost."""
    cost = get_cost_definition(loss_spec.cost)
    linear = Baseline(loss_spec, *fit_least_squares(loss_spec, train))
    scores = linear.compute_cost_inputs(train)
    if loss_spec.class_count:
        if cost.compares_one_hot:
            return linear
        calibrated = fit_calibration(scores, train, fits_shifts=True)
        return replace(linear, decision=fit_rule(loss_spec, calibrated, scores, train, train))
    if (cost.link and cost.estimates_target) or has_custom_link(loss_spec, train):
        return linear
    if cost.link:  # choose the scale of the link's input
        decisions = [Decision(scale, rule="offsets", offsets=(0.0,)) for scale in (1, 3, 10, 30)]
        return _select_best([replace(linear, decision=decision) for decision in decisions], train)
    residuals = replace(train, targets=train.targets - scores * np.array(loss_spec.target_scale))
    shifts = _list_constants(loss_spec, residuals)
    return _select_best([replace(linear, bias_shift=shift) for shift in shifts], train)
