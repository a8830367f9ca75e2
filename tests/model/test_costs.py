import numpy as np
import pytest

from mcdist.kernel.generator import generate_draws, make_region
from mcdist.model.costs import COSTS, LossSpec
from mcdist.model.costs.matrix import CostMatrix
from mcdist.model.decision import select_top_class
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import Objective, evaluate_scores
from tests import oracle
from tests.support import make_nonnegative, make_random_examples


def generate_loss_specs():
    """Yield the costs that the kernel computes. tests/evaluation checks the ranking costs."""
    for name, cost in COSTS.items():
        if cost.compute_from_scores:
            continue
        if name in oracle.DEVIANCE_POWERS:
            options = {"tweedie_power": 1.3} if name == "tweedie" else {}
            yield LossSpec(name, 0, (0.0,), (2.0,), options=options)
            yield LossSpec(name, 0, (0.0, 0.0), (2.0, 0.5))
            continue
        if "regress" in cost.tasks:
            yield LossSpec(
                name, 0, (3.0,), (2.0,), options={"quantile": 0.8, "transaction_cost": 0.1}
            )
        if "regress" in cost.tasks and name != "sharpe":
            yield LossSpec(name, 0, (3.0, 1.0), (2.0, 0.5), options={"quantile": 0.3})
        for classes in (2, 4) if "classify" in cost.tasks else ():
            matrix = np.random.default_rng(0).integers(-2, 9, (classes, classes))
            yield LossSpec(
                name, classes, options={"beta": 2.0, "matrix": CostMatrix(matrix.tolist())}
            )


each_loss_spec = pytest.mark.parametrize(
    "loss_spec",
    list(generate_loss_specs()),
    ids=lambda spec: f"{spec.cost}-{spec.class_count}-{spec.output_count}",
)


def build_problem(loss_spec, rows, weighted):
    network = Network((3, loss_spec.output_count))
    examples = make_random_examples(
        rows, 3, loss_spec.class_count, loss_spec.output_count, weighted
    )
    if loss_spec.cost in oracle.DEVIANCE_POWERS:
        examples = make_nonnegative(examples, has_zeros=loss_spec.cost != "gamma")
    weights = np.random.default_rng(1).normal(size=(200, network.weight_count)).astype("f4")
    return network, examples, weights, Objective(network, loss_spec, examples).build_scorer()


@pytest.mark.slow
@each_loss_spec
def test_cost_matches_reference(loss_spec):
    for rows, weighted in [(8, False), (101, False), (150, True), (5000, False)]:
        network, examples, weights, scorer = build_problem(loss_spec, rows, weighted)
        outputs = oracle.compute_outputs(network.sizes, "identity", weights[:4], examples.inputs)
        expected = [
            oracle.compute_cost(loss_spec, output, examples.targets, examples.weights)
            for output in outputs
        ]
        np.testing.assert_allclose(scorer.compute_costs(weights[:4]), expected, 1e-5, 1e-6)


@each_loss_spec
def test_early_rejection_preserves_costs_within_limit(loss_spec):
    *_, weights, scorer = build_problem(loss_spec, 300, True)
    full = scorer.compute_costs(weights)
    for limit in np.sort(full)[[0, 20, 150]]:
        limited = scorer.compute_costs(weights, limit)
        assert limited[full <= limit].tolist() == full[full <= limit].tolist()
        assert (limited[full > limit] > limit).all() and np.isfinite(limited).all()


@pytest.mark.slow
@each_loss_spec
def test_filter_draws_keeps_exactly_draws_within_limit(loss_spec):
    for rows in (9, 101):
        network, *_, scorer = build_problem(loss_spec, rows, True)
        region = make_region(np.full(network.weight_count, -9), np.full(network.weight_count, 9))
        span = range(37, 5000)  # neither end is that of a group
        full = scorer.compute_costs(generate_draws(region, 3, 1, span))
        for limit in np.sort(full)[[0, 30, 3000]]:
            _, indices, costs, _ = scorer.filter_draws(region, 3, 1, span, limit, len(span))
            assert indices.tolist() == np.array(span)[full <= limit].tolist()
            assert costs.tolist() == full[full <= limit].tolist()


@pytest.mark.parametrize("name", ["auc", "median-ae", "error", "f1"])
@pytest.mark.parametrize("levels", [1, 3, 40])
def test_cost_of_tied_outputs_matches_reference(name, levels):
    loss_spec = LossSpec(name, 0 if name == "median-ae" else 2)
    for rows, weighted in [(30, False), (600, False), (601, True)]:
        examples = make_random_examples(rows, 1, loss_spec.class_count, weighted=weighted)
        examples = Examples(examples.inputs, examples.targets.round(), examples.weights)
        scores = np.random.default_rng(2).integers(levels, size=(rows, 1)) - levels // 2 + 0.0
        scores[0] = 1e6 * (levels == 40)  # an outlier crowds the others into one bucket
        expected = oracle.compute_cost(loss_spec, scores, examples.targets, examples.weights)
        assert evaluate_scores(loss_spec, scores, examples) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["auc", "median-ae"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda z: np.exp(15 * z),  # a tail over many orders of magnitude
        lambda z: np.sign(z) * np.exp(-20 * abs(z)),  # crowded about zero, down to subnormals
        lambda z: 1 + z * 1e-7,  # neighbouring floats
        lambda z: np.copysign(z > 1, z),  # zeros of both signs
        lambda z: z.round() + (z > 0) * z * 1e-4,  # ties beside near ties
    ],
)
def test_rank_cost_matches_reference_for_any_output_distribution(name, transform):
    loss_spec, random = LossSpec(name, 0 if name == "median-ae" else 2), np.random.default_rng(3)
    for rows, weighted in [(2, False), (67, True), (3000, False), (3001, True)]:
        examples = make_random_examples(rows, 1, loss_spec.class_count, weighted=weighted)
        examples = Examples(
            examples.inputs, examples.targets * bool(loss_spec.class_count), examples.weights
        )
        scores = (
            transform(random.normal(size=(rows, 1)) + examples.targets).astype("f4").astype(float)
        )
        expected = oracle.compute_cost(loss_spec, scores, examples.targets, examples.weights)
        assert evaluate_scores(loss_spec, scores, examples) == pytest.approx(expected, rel=1e-6)


def test_ties_select_first_class_in_cost_and_prediction():
    examples, scores = make_random_examples(90, 1, classes=3), np.ones((90, 3), "f4")
    assert not select_top_class(scores).any()
    assert evaluate_scores(LossSpec("error", 3), scores, examples) == 60 / 90
