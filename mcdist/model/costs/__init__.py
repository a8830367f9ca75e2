"""The registry of costs (the paper's step 4), for which lower is better."""

from dataclasses import replace

from mcdist.model.costs import classification, deviances, matrix, ranking, residuals, trading
from mcdist.model.costs.definition import Cost, CostTargets, LossSpec, sum_class_weights
from mcdist.model.examples import Examples
from mcdist.model.user_function import UserFunction
from mcdist.options import Option, parse_strings

__all__ = ["COSTS", "Cost", "CostTargets", "LossSpec", "sum_class_weights"]

COSTS = {
    "mse": residuals.MSE,
    "mae": residuals.MAE,
    "pinball": residuals.PINBALL,
    "poisson": deviances.POISSON,
    "gamma": deviances.GAMMA,
    "tweedie": deviances.TWEEDIE,
    "median-ae": residuals.MEDIAN_AE,
    "max-error": residuals.MAX_ERROR,
    "log-loss": classification.LOG_LOSS,
    "error": classification.ERROR,
    "balanced-error": classification.BALANCED_ERROR,
    "f1": classification.F1,
    "auc": classification.AUC,
    "matrix": matrix.COST_MATRIX,
    "recall-at-precision": ranking.RECALL_AT_PRECISION,
    "precision-at-top": ranking.PRECISION_AT_TOP,
    "sharpe": trading.SHARPE,
}
# Smooth losses that a search minimises first, and that --cost does not accept.
SURROGATE_LOSSES = {"8-norm": residuals.EIGHT_NORM, "saturating": residuals.SATURATING}
DEFAULT_COSTS = {"classify": "log-loss", "regress": "mse"}
# The costs that `evaluate` always reports, in order, by metric name.
REGRESSION_METRICS = {
    "mse": "mse",
    "mae": "mae",
    "median_ae": "median-ae",
    "max_error": "max-error",
}
# Likewise, each with whether the metric is 1 minus the cost.
CLASSIFICATION_METRICS = {
    "error": ("error", False),
    "accuracy": ("error", True),
    "balanced_error": ("balanced-error", False),
    "f1": ("f1", True),
    "log_loss": ("log-loss", False),
    "auc": ("auc", True),
}
# The deviance that is sampled in place of squared error, by whether any target is zero.
LOG_LINK_COSTS = {False: "gamma", True: "tweedie"}

COST_COLUMN = Option(
    "cost_column",
    "A column that it gets in `columns`.",
    "COLUMN",
    parse_strings,
    (),
    is_repeatable=True,
)
CUSTOM_COST = Cost(
    ("classify", "regress"), options=(COST_COLUMN,), supports_subsampling=False, rule="search"
)


def get_cost_definition(cost: str | UserFunction) -> Cost:
    return COSTS.get(cost) or SURROGATE_LOSSES[cost] if isinstance(cost, str) else CUSTOM_COST


def get_target_link(cost: str | UserFunction) -> str:
    """Return the link from the outputs to an estimate of the target; empty if there is none."""
    definition = get_cost_definition(cost)
    return definition.link if definition.estimates_target else ""


def get_function_name(function: str | UserFunction) -> str:
    return function if isinstance(function, str) else function.name


def get_cost_display(loss_spec: LossSpec) -> tuple[str, float]:
    """Return the label of the cost, and the factor that converts it to the metric so labelled."""
    get_display = get_cost_definition(loss_spec.cost).get_display
    return get_display(loss_spec) if get_display else (get_function_name(loss_spec.cost), 1)


def make_default_loss_spec(loss_spec: LossSpec) -> LossSpec:
    """Return `loss_spec` with log loss for classification, or squared error for regression."""
    cost = DEFAULT_COSTS["classify" if loss_spec.class_count else "regress"]
    return replace(loss_spec, cost=cost, options={}, cost_column_names=())


def make_surrogate_loss_spec(loss_spec: LossSpec, train: Examples) -> LossSpec | None:
    """Return a smooth surrogate for `loss_spec` on the rows `train`, or None if it needs none."""
    cost = get_cost_definition(loss_spec.cost)
    if cost is CUSTOM_COST:
        return make_default_loss_spec(loss_spec)
    if not cost.surrogate_loss:
        return None
    weights = None
    if cost.compute_class_weights:
        weights = tuple(cost.compute_class_weights(loss_spec, train).tolist())
    return replace(loss_spec, cost=cost.surrogate_loss, class_weights=weights)
