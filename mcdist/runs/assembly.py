"""Assembly of a model, with its calibration and decision rule, from the searches' outcomes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdist.evaluation import calibration
from mcdist.evaluation.interval_fitting import fit_residual_quantiles, infer_target_bounds
from mcdist.evaluation.out_of_fold import OutOfFold
from mcdist.evaluation.rules import fit_rule
from mcdist.methods.protocol import Outcome
from mcdist.model.costs import LossSpec, get_cost_definition, make_default_loss_spec
from mcdist.model.decision import Decision
from mcdist.model.ensemble import Ensemble
from mcdist.model.examples import Examples, concatenate_examples
from mcdist.model.intervals import ResidualQuantiles
from mcdist.model.objective import evaluate_scores
from mcdist.model.predictor import Predictor
from mcdist.model.statistics import compute_weighted_mean
from mcdist.runs.setup import NetworkSetup

MAX_RULE_ROWS = 50_000  # for fitting a decision rule
_MIN_ROWS_PER_CLASS = 10
_MIN_CALIBRATION_IMPROVEMENT = 0.002  # in log loss


def assemble_model(
    setup: NetworkSetup, outcomes: Sequence[Outcome], max_rows: int = MAX_RULE_ROWS
) -> tuple[Predictor, OutOfFold | None]:
    """Return the model of `outcomes`, which must all have weights, and its out-of-fold scores.

    The calibration, decision rule and intervals use up to `max_rows` rows; 0 omits them.
    """
    model, out_of_fold = _build_predictor(setup, outcomes, max_rows)
    encoding, train = setup.architecture.encoding, setup.subsets["train"]
    model = setup.method.finalize_model(model, outcomes, encoding, train)
    loss_spec = model.loss_spec
    if (
        max_rows
        and not loss_spec.class_count
        and get_cost_definition(loss_spec.cost).estimates_target
    ):
        model = replace(model, interval_model=_fit_intervals(model, setup, out_of_fold, max_rows))
    return model, out_of_fold


def _fit_intervals(
    model: Predictor, setup: NetworkSetup, out_of_fold: OutOfFold | None, max_rows: int
) -> ResidualQuantiles | None:
    """Fit to the validation rows if there are any, and otherwise to the out-of-fold ones."""
    train = setup.subsets["train"]
    if validation := setup.subsets.get("validation"):
        examples, out_of_fold = validation.take_rows(slice(max_rows)), None
        scores = model.compute_scores(examples.inputs)
    elif out_of_fold:
        examples, scores = train.take_rows(out_of_fold.rows), out_of_fold.scores
    else:
        return None
    predictions = model.predict_values(scores, examples.cost_values)
    if not np.isfinite(predictions).all():
        return None
    bounds = infer_target_bounds(train.targets, model.needs_cost_values)
    quantiles = fit_residual_quantiles(predictions, examples.targets, examples.weights, bounds)
    scale = quantiles.compute_scale(predictions)

    def compute_variance(scores: np.ndarray) -> float:
        residuals = (examples.targets - model.predict_values(scores, examples.cost_values)) / scale
        return math.fsum(compute_weighted_mean(residuals * residuals, examples.weights))

    if not (out_of_fold and (variance := compute_variance(scores))):
        return quantiles
    # The model's residuals on new rows are smaller than those of a fold's networks.
    ratio = (
        out_of_fold.estimate_cost(compute_variance, model.compute_scores(examples.inputs))
        / variance
    )
    return replace(quantiles, scales=quantiles.scales * math.sqrt(ratio))


def _build_predictor(
    setup: NetworkSetup, outcomes: Sequence[Outcome], max_rows: int
) -> tuple[Predictor, OutOfFold | None]:
    architecture, train = setup.architecture, setup.subsets["train"]
    loss_spec = architecture.loss_spec
    networks = [outcome.network or architecture.network for outcome in outcomes]
    widest = max(networks, key=lambda network: network.weight_count)
    nodes = tuple(
        Ensemble(
            network.pad_weights(outcome.weights, widest),
            pooling=outcome.pooling,
            experts=outcome.experts,
        )
        for network, outcome in zip(networks, outcomes, strict=True)
    )
    model = Predictor(widest, loss_spec, nodes, architecture.splits, link=architecture.chosen_link)
    if not max_rows:
        return model, None
    if not loss_spec.class_count:
        return model, collect_out_of_fold(model, outcomes, train, max_rows)

    searched_cost = get_cost_definition(architecture.searched_loss_spec.cost)
    if not (searched_cost.outputs_log_odds and setup.method.minimizes_loss):
        model = _calibrate_model(model, train.take_rows(slice(max_rows)))
    out_of_fold = collect_out_of_fold(model, outcomes, train, max_rows)
    if architecture.searched_cost is None:
        return model, out_of_fold
    in_sample_scores = None
    if out_of_fold and _has_enough_rows_per_class(loss_spec, train.targets[out_of_fold.rows]):
        scores, examples = out_of_fold.scores, train.take_rows(out_of_fold.rows)
        if get_cost_definition(loss_spec.cost).find_threshold:
            in_sample_scores = model.compute_scores(examples.inputs)
    else:
        subsets = [setup.subsets[name] for name in ("validation", "train") if name in setup.subsets]
        rows = slice(max_rows // len(subsets))
        examples = concatenate_examples([subset.take_rows(rows) for subset in subsets])
        scores = model.compute_scores(examples.inputs)
    decision = fit_rule(loss_spec, model.decision, scores, examples, train, in_sample_scores)
    return replace(model, decision=decision), out_of_fold


def _has_enough_rows_per_class(loss_spec: LossSpec, targets: np.ndarray) -> bool:
    """With very few rows of a class, chains that held one out do not represent the ensemble."""
    minority_count = min(targets.sum(), (1 - targets).sum())
    return loss_spec.class_count != 2 or minority_count >= _MIN_ROWS_PER_CLASS


def _calibrate_model(model: Predictor, train: Examples) -> Predictor:
    def calibrate_node(node: Ensemble, examples: Examples, shifts: bool) -> Decision:
        examples = examples.take_rows(slice(calibration.MAX_CALIBRATION_ROWS))
        outputs = node.compute_outputs(model.network, examples.inputs)
        return calibration.fit_calibration(outputs, examples, shifts)

    if not model.splits:
        # A cost that favours a class biases the outputs toward it.
        cost = get_cost_definition(model.loss_spec.cost)
        is_biased = cost.rule != "likeliest" or bool(cost.compute_class_weights)
        calibrated = replace(model, decision=calibrate_node(model.nodes[0], train, is_biased))
        if isinstance(model.loss_spec.cost, str):
            return calibrated
        # A custom cost treats the outputs as probabilities, so they may be calibrated already.
        train = train.take_rows(slice(calibration.MAX_CALIBRATION_ROWS))
        scores, loss = model.compute_scores(train.inputs), make_default_loss_spec(model.loss_spec)
        before, after = (
            evaluate_scores(loss, candidate.decision.compute_log_odds(scores), train)
            for candidate in (model, calibrated)
        )
        return calibrated if after < before - _MIN_CALIBRATION_IMPROVEMENT else model
    nodes = []
    for node, split in zip(model.nodes, model.splits, strict=True):
        if len(examples := train.select_node_rows(split.get_sides(model.loss_spec.class_count))):
            decision = calibrate_node(node, examples, True)
            node = replace(node, logit_scale=decision.logit_scale, shift=decision.shifts[0])
        nodes.append(node)
    return replace(model, nodes=tuple(nodes))


def collect_out_of_fold(
    model: Predictor, outcomes: Sequence[Outcome], train: Examples, max_rows: int
) -> OutOfFold | None:
    """Return out-of-fold scores for up to `max_rows` rows of `train`, if `outcomes` have any.

    A cascade node never trains on rows of other classes, so it predicts those directly.
    """
    tables = [item.out_of_fold_outputs for item in outcomes if item.out_of_fold_outputs is not None]
    if len(tables) < len(outcomes):
        return None

    def get_node_mask(node_index: int) -> np.ndarray:
        if not model.splits:
            return np.ones(len(train), bool)
        sides = model.splits[node_index].get_sides(model.loss_spec.class_count)
        return sides[train.targets[:, 0].astype(int)] >= 0

    def find_known_rows(tables: list[np.ndarray]) -> np.ndarray:
        is_known = np.ones(len(train), bool)
        for node_index, table in enumerate(tables):
            is_known[get_node_mask(node_index)] &= np.isfinite(table).all(axis=1)
        return is_known

    def combine_scores(tables: list[np.ndarray]) -> np.ndarray:
        return model.combine_outputs(map(get_outputs, range(len(tables)), tables))

    def get_outputs(node_index: int, table: np.ndarray) -> np.ndarray:
        is_in_node = get_node_mask(node_index)
        outputs = table[np.cumsum(is_in_node)[rows] - 1].astype(np.float32)
        if not (has_output := is_in_node[rows]).all():
            other_inputs = train.inputs[rows[~has_output]]
            outputs[~has_output] = model.nodes[node_index].compute_outputs(
                model.network, other_inputs
            )
        return outputs

    rows = np.flatnonzero(find_known_rows(tables))[:max_rows]
    if not len(rows):
        return None
    in_sample = [item.in_sample_outputs for item in outcomes if item.in_sample_outputs is not None]
    if len(in_sample) < len(outcomes) or not find_known_rows(in_sample)[rows].all():
        return OutOfFold(rows, combine_scores(tables))
    fraction = min(outcome.training_fraction for outcome in outcomes)
    return OutOfFold(rows, combine_scores(tables), combine_scores(in_sample), fraction)
