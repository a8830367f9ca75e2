"""Evaluates the cost of fixed scores on resamples of their rows."""

from collections.abc import Callable, Sequence

import numpy as np

from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.examples import Examples
from mcdist.model.objective import evaluate_score_tables
from mcdist.model.predictor import convert_to_predictions

# From the indices of the resampled rows, and their examples.
ResampledCosts = Callable[[np.ndarray | slice, Examples], list[float]]


def bind_costs(
    loss_spec: LossSpec, tables: Sequence[np.ndarray], examples: Examples
) -> ResampledCosts:
    """Return the cost of each of `tables`, which score `examples`, as a function of a resample.

    Terms that depend on earlier rows are computed first, in the original order. Otherwise a
    transaction cost would be charged wherever two blocks of a resample join.
    """
    if not (sequential := get_cost_definition(loss_spec.cost).sequential):
        return lambda rows, resample: evaluate_score_tables(
            loss_spec, [scores[rows] for scores in tables], resample
        )
    term_tables = [
        sequential.compute_row_terms(loss_spec, convert_to_predictions(loss_spec, scores), examples)
        for scores in tables
    ]
    return lambda rows, resample: [
        sequential.compute_cost(loss_spec, terms[rows], resample.weights) for terms in term_tables
    ]
