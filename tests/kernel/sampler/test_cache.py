import numpy as np
import pytest
from scipy import stats

from mcdist import per_row
from mcdist.kernel import variates
from mcdist.kernel.compiling import jit_entry
from mcdist.kernel.sampler import cache, sparse
from mcdist.methods.samplers.data import SamplerData, view_matrices
from mcdist.model.costs import LossSpec
from mcdist.model.network import Network
from mcdist.model.user_function import UserFunction
from tests import oracle
from tests.support import make_nonnegative, make_random_examples

STEP = 0.375
ROWS = 1100  # more than one chunk of blocks, and some padding


@jit_entry("UniTuple(f8, 2)(i8, f8[:, ::1], f8[:, ::1])")
def evaluate_two_moves(address, hidden, output):
    """Return the loss after a move of unit 1, and its increase from a move of the last output."""
    record, last = cache.view_cache(address), len(output) - 1
    cache.refresh_cache(address, hidden, output)
    preactivations = cache.open_unit(address, 1, output[:, 2])
    cache.evaluate_move(address, record.unit_pass, preactivations, record.inputs, 1.0)
    cache.undo_move(address, preactivations, record.inputs)
    column = cache.get_column(address, record.inputs, 2)
    loss = cache.evaluate_move(address, record.unit_pass, preactivations, column, STEP)
    cache.close_unit(address, 1, output[:, 2])
    cache.begin_outputs(address, last)
    scores = cache.open_output(address, last)
    column = cache.get_column(address, record.activations, 2)
    before = cache.evaluate_move(address, record.output_pass, scores, column, 0.0)
    return loss, cache.evaluate_move(address, record.output_pass, scores, column, STEP) - before


@jit_entry("UniTuple(f8, 3)(i8, f8[:, ::1], f8[:, ::1])")
def compare_sparse_move(address, hidden, output):
    """Return the loss before a sparse move of input 2, its predicted change, and the loss after."""
    record = cache.view_cache(address)
    cache.refresh_cache(address, hidden, output)
    preactivations = cache.open_unit(address, 1, output[:, 2])
    before = cache.evaluate_move(address, record.unit_pass, preactivations, record.inputs, 0.0)
    change = sparse.evaluate_sparse_move(address, preactivations, 2, 3.0)
    sparse.apply_sparse_move(address, preactivations, 2)
    after = cache.evaluate_move(address, record.unit_pass, preactivations, record.inputs, 0.0)
    return before, change, after


@jit_entry("f8[:, ::1](i8[::1], i8)")
def draw_variates(generator, count):
    values = np.empty((3, count))
    for index in range(count):
        values[0, index] = variates.draw_normal(generator)
        values[1, index] = variates.draw_exponential(generator)
        values[2, index] = variates.draw_gamma(generator, 1.5)
    return values


def softsign(z):
    return z / (1 + abs(z))


@per_row
def compute_absolute_error(truth, prediction):
    return abs(truth - prediction)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("activation", "loss_spec"),
    [
        ("tanh", LossSpec("mse", 0, (0.0, 0.0), (1.0, 1.0))),
        ("tanh", LossSpec("log-loss", 2)),
        ("tanh", LossSpec("log-loss", 5)),
        ("relu", LossSpec("mae")),
        ("logistic", LossSpec("pinball", options={"quantile": 0.8})),
        ("tanh", LossSpec("poisson")),
        ("tanh", LossSpec("gamma", 0, (0.0, 0.0), (1.0, 1.0))),
        ("tanh", LossSpec("tweedie", options={"tweedie_power": 1.2})),
        ("step", LossSpec("log-loss", 2)),
        ("sign", LossSpec("mse")),
        ("identity", LossSpec("log-loss", 3)),
        (softsign, LossSpec(UserFunction.from_spec(compute_absolute_error))),
    ],
)
def test_move_loss_matches_oracle(activation, loss_spec, weighted):
    class_count, output_count = loss_spec.class_count, loss_spec.output_count
    target_count = 1 if class_count else output_count
    examples = make_random_examples(ROWS, 3, class_count, target_count, weighted)
    if loss_spec.cost in oracle.DEVIANCE_POWERS:
        examples = make_nonnegative(examples, has_zeros=loss_spec.cost != "gamma")
    function = activation if isinstance(activation, str) else UserFunction.from_spec(activation)
    network, data = Network((3, 4, output_count), function), SamplerData(examples, loss_spec)
    batch = data.create_batch(network, data.scaling, np.arange(ROWS), np.zeros(output_count))
    weights = np.random.default_rng(1).normal(size=network.weight_count)
    hidden, output = view_matrices(network, weights)
    loss, increase = evaluate_two_moves(batch.cache.address, hidden, output)

    def compute_summed_loss():
        raw = data.scaling.to_problem_units(network, weights)
        outputs = oracle.compute_outputs(network.sizes, activation, raw, examples.inputs)
        if class_count:
            mean = oracle.compute_cost(loss_spec, outputs, examples.targets, examples.weights)
            return mean * batch.total_weight
        named = loss_spec if isinstance(loss_spec.cost, str) else LossSpec("mae")
        scale = data.scaling.output_scale
        mean = oracle.compute_cost(
            named, outputs / scale, examples.targets / scale, examples.weights
        )
        unit = 1.0 if named is loss_spec else scale[0] / data.likelihood.loss_unit
        return mean * batch.total_weight * output_count * unit

    hidden[1, 2] += STEP
    expected = compute_summed_loss()
    assert loss == pytest.approx(expected, rel=1e-5)
    output[-1, 2] += STEP
    assert increase == pytest.approx(compute_summed_loss() - expected, abs=1e-5 * expected)


@pytest.mark.parametrize(
    ("activation", "cost", "class_count"),
    [("relu", "mae", 0), ("tanh", "poisson", 0), ("step", "log-loss", 2)],
)
def test_sparse_move_matches_pass_over_all_weighted_rows(activation, cost, class_count):
    examples = make_random_examples(ROWS, 3, class_count, 1, True)
    if cost == "poisson":
        examples = make_nonnegative(examples, has_zeros=True)
    examples.inputs[:, 1] = np.arange(ROWS) % 30 == 7
    data = SamplerData(examples, LossSpec(cost, class_count), max_sparse_fraction=0.05)
    network = Network((3, 4, 1), activation)
    batch = data.create_batch(network, data.scaling, np.arange(ROWS), np.zeros(1))
    weights = view_matrices(network, np.random.default_rng(1).normal(size=network.weight_count))
    before, change, after = compare_sparse_move(batch.cache.address, *weights)
    assert abs(change) > 1e-4 * before
    assert change == pytest.approx(after - before, abs=1e-6 * before)


def test_variates_follow_their_distributions():
    samples = draw_variates(np.array([1, 2, 0]), 20_000)
    for values, distribution in zip(
        samples, (stats.norm(), stats.expon(), stats.gamma(1.5)), strict=True
    ):
        assert stats.kstest(values, distribution.cdf).pvalue > 0.001
    assert variates.log(1e-200) == pytest.approx(np.log(1e-200), rel=1e-12)
