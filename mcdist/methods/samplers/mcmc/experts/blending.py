"""How much of the prediction the experts make, which out-of-fold loss decides."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdist.evaluation.out_of_fold import OutOfFold
from mcdist.methods.protocol import Outcome
from mcdist.methods.samplers.data import resize_network
from mcdist.methods.samplers.mcmc.chain import McmcChain
from mcdist.methods.samplers.mcmc.experts.forest import FittedLeaf, FittedTree, ForestFit
from mcdist.methods.samplers.mcmc.experts.partition import list_leaves
from mcdist.methods.samplers.mcmc.search import McmcSearch
from mcdist.methods.samplers.mcmc.summary import average_over_chains
from mcdist.model.ensemble import Ensemble
from mcdist.model.experts import Experts, blend_outputs
from mcdist.model.objective import create_score_evaluator, evaluate_score_tables

_WEIGHTS = tuple(step / 16 for step in range(17))
_MAX_ROWS = 20_000  # on which the weight is chosen


def evaluate_probe(root: McmcSearch, fit: ForestFit, outcome: Outcome) -> tuple[float, float]:
    """Return the best weight for the probed leaves of `fit`, and the relative fall in loss."""
    leaves = [leaf for plan in fit.plans for leaf in list_leaves(root, plan)]
    pairs = [
        (leaves[chain.index].rows[leaves[chain.index].held_out], chain.out_of_fold)
        for chain in fit.leaves.paused
    ]
    problem = root.problem
    local = average_over_chains(pairs, problem.row_count)
    if local is None or outcome.out_of_fold_outputs is None:
        return 0.0, 0.0
    rows = _find_known_rows(local)
    examples, outputs = problem.train.take_rows(rows), outcome.out_of_fold_outputs[rows]
    tables = (blend_outputs(outputs, local[rows], weight) for weight in _WEIGHTS)
    return _select_weight(evaluate_score_tables(problem.loss_spec, tables, examples))


def collect_trees(root: McmcSearch, fit: ForestFit) -> list[FittedTree]:
    """Return the trees of `fit` whose leaves are all finished."""
    finished, trees = {leaf.index: leaf for leaf in fit.leaves.finished}, []
    for plan, offset, end in zip(fit.plans, fit.offsets, fit.offsets[1:], strict=False):
        if not all(index in finished for index in range(offset, end)):
            continue
        fitted: Sequence[FittedLeaf | McmcChain] = [finished[i] for i in range(offset, end)]
        pairs = list(zip(list_leaves(root, plan), fitted, strict=True))
        held_out = [(leaf.rows[leaf.held_out], item.out_of_fold) for leaf, item in pairs]
        in_sample = [(leaf.rows[leaf.in_sample], item.in_sample) for leaf, item in pairs]
        out_of_fold = average_over_chains(held_out, root.problem.row_count)
        trained = average_over_chains(in_sample, root.problem.row_count)
        assert out_of_fold is not None
        order = np.argsort([leaf.index for leaf, _ in pairs])
        trees.append(
            FittedTree(
                plan,
                np.array([finished[offset + rank].members for rank in order]),
                out_of_fold[root.get_holdout_rows(plan.parent_index)],
                None if trained is None else trained[root.get_in_sample_rows(plan.parent_index)],
            )
        )
    return trees


def choose_weight(
    root: McmcSearch, trees: Sequence[FittedTree], outcome: Outcome
) -> tuple[float, float]:
    """Return the weight of `trees` with the lowest expected loss, and the relative improvement."""
    problem, local = root.problem, add_experts(root, trees, 1.0, outcome)
    held_out, trained = local.out_of_fold_outputs, local.in_sample_outputs
    assert held_out is not None and outcome.out_of_fold_outputs is not None
    rows, tables = _find_known_rows(held_out), [(outcome.out_of_fold_outputs, held_out)]
    if trained is not None and outcome.in_sample_outputs is not None:
        shared = _find_known_rows(held_out + trained)
        if len(shared):
            rows, tables = shared, [*tables, (outcome.in_sample_outputs, trained)]
    rows = rows[:_MAX_ROWS]
    examples, network = problem.train.take_rows(rows), outcome.network or problem.network
    final = [
        Ensemble(item.weights, pooling=item.pooling, experts=item.experts).compute_outputs(
            network, examples.inputs
        )
        for item in (outcome, local)
    ]
    compute_cost = create_score_evaluator(problem.loss_spec, examples)

    def estimate_cost(weight: float) -> float:
        scores = [blend_outputs(first[rows], second[rows], weight) for first, second in tables]
        in_sample = scores[1] if len(scores) > 1 else None
        fold = OutOfFold(rows, scores[0], in_sample, outcome.training_fraction)
        return fold.estimate_cost(compute_cost, blend_outputs(final[0], final[1], weight))

    return _select_weight([estimate_cost(weight) for weight in _WEIGHTS])


def add_experts(
    root: McmcSearch, trees: Sequence[FittedTree], weight: float, outcome: Outcome
) -> Outcome:
    """Return `outcome` with `trees` blended into its model and its out-of-fold outputs."""
    network = resize_network(root.problem.network, trees[0].plan.units)
    experts = Experts(
        network.sizes,
        tuple(tree.plan.tree for tree in trees),
        tuple(tree.members for tree in trees),
        weight,
    )

    def blend_table(outputs: np.ndarray | None, pairs: list) -> np.ndarray | None:
        local = average_over_chains(pairs, root.problem.row_count)
        return None if outputs is None or local is None else blend_outputs(outputs, local, weight)

    held_out = [(root.get_holdout_rows(tree.plan.parent_index), tree.out_of_fold) for tree in trees]
    trained = [(root.get_in_sample_rows(tree.plan.parent_index), tree.in_sample) for tree in trees]
    return replace(
        outcome,
        experts=experts,
        out_of_fold_outputs=blend_table(outcome.out_of_fold_outputs, held_out),
        in_sample_outputs=blend_table(outcome.in_sample_outputs, trained),
    )


def _find_known_rows(outputs: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isfinite(outputs).all(axis=1))


def _select_weight(costs: list[float]) -> tuple[float, float]:
    """Return the weight with the lowest of `costs`, and its relative improvement over weight 0."""
    best = min(
        range(len(costs)), key=lambda index: costs[index] if costs[index] < math.inf else math.inf
    )
    improvement = (costs[0] - costs[best]) / abs(costs[0]) if costs[0] else 0.0
    return _WEIGHTS[best], improvement if math.isfinite(improvement) else 0.0
