import numpy as np
import pytest
from scipy.special import softmax

from mcdist.kernel.ensemble import POOL_PROBABILITIES
from mcdist.model.ensemble import Ensemble, pool_members
from mcdist.model.network import Network
from mcdist.model.objective import run_network
from mcdist.model.user_function import UserFunction
from tests import oracle


def make_members_and_inputs(network, members=5, rows=333):
    random = np.random.default_rng(0)
    weights = random.normal(size=(members, network.weight_count)).astype(np.float32)
    return weights, random.normal(size=(rows, network.sizes[0])).astype(np.float32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        Network((5, 7, 3, 2), "tanh"),
        Network((3, 1)),
        Network((3, 2, 1), UserFunction.from_spec(np.sin)),
    ],
)
def test_pooled_outputs_equal_search_kernel_bitwise(network):
    members, inputs = make_members_and_inputs(network)
    outputs = [run_network(network, weights, inputs) for weights in members]
    expected = sum(outputs[1:], outputs[0]) / np.float32(len(members))
    assert Ensemble(members).compute_outputs(network, inputs).tobytes() == expected.tobytes()


def test_every_layer_width_matches_numpy():
    for width in range(1, 21):
        network = Network((5, width, 21 - width), "tanh")
        members, inputs = make_members_and_inputs(network)
        expected = oracle.compute_outputs(network.sizes, "tanh", members, inputs).mean(axis=0)
        np.testing.assert_allclose(pool_members(network, members, inputs), expected, atol=3e-5)


@pytest.mark.parametrize("outputs", [1, 6])
def test_probability_pooling_averages_square_roots(outputs):
    network = Network((4, 9, outputs), "tanh")
    members, inputs = make_members_and_inputs(network)
    scores = oracle.compute_outputs(network.sizes, "tanh", members, inputs)
    if outputs == 1:
        scores = np.concatenate([0 * scores, scores], axis=2)
    expected = 2 * np.log(np.sqrt(softmax(scores, axis=2)).mean(axis=0))
    expected = np.diff(expected) if outputs == 1 else expected
    actual = Ensemble(members, pooling="probabilities").compute_outputs(network, inputs)
    np.testing.assert_allclose(actual, expected, atol=3e-5)
    arithmetic_mean = np.log(softmax(scores, axis=2).mean(axis=0))
    actual = pool_members(network, members, inputs, POOL_PROBABILITIES)
    np.testing.assert_allclose(
        actual, np.diff(arithmetic_mean) if outputs == 1 else arithmetic_mean, atol=3e-5
    )
