import numpy as np
import pytest

from mcdist.model.network import Network
from mcdist.model.symmetry import align_draws
from tests import oracle

INPUTS = np.random.default_rng(0).normal(size=(50, 3))


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
@pytest.mark.parametrize("sizes", [(3, 4, 2), (3, 3, 3, 1)])
@pytest.mark.parametrize("is_asymmetric", [False, True])
def test_alignment_preserves_function_and_bounds(activation, sizes, is_asymmetric):
    network, random = Network(sizes, activation), np.random.default_rng(1)
    low, high = -np.full(network.weight_count, 3.0), np.full(network.weight_count, 3.0)
    if is_asymmetric:
        low, high = low * random.uniform(-0.2, 1, len(low)), high * random.uniform(0.7, 1, len(low))
    draws = random.uniform(low, high, (300, len(low))).astype("f4")
    aligned = align_draws(network, draws, draws[0], low, high)
    before, after = (
        oracle.compute_outputs(sizes, activation, weights, INPUTS) for weights in (draws, aligned)
    )
    np.testing.assert_allclose(after, before, 1e-4, 1e-4)
    assert ((aligned >= low.astype("f4")) & (aligned <= high.astype("f4"))).all()
    assert np.square(aligned - draws[0]).mean() < np.square(draws - draws[0]).mean()


@pytest.mark.parametrize("activation", oracle.ACTIVATIONS)
def test_alignment_recovers_original_from_equivalent_network(activation):
    network = Network((3, 4, 2), activation)
    reference = np.random.default_rng(2).uniform(-1, 1, network.weight_count).astype("f4")
    copy = reference.copy()
    hidden, output = network.split_layers(copy)
    hidden[:], output[:, :4] = hidden[[2, 0, 3, 1]], output[:, [2, 0, 3, 1]]
    if activation != "relu":
        output[:, -1] += output[:, 0] * (activation in ("logistic", "step"))
        hidden[0], output[:, 0] = -hidden[0], -output[:, 0]
    if activation not in ("tanh", "logistic"):
        hidden[1] *= 2
        output[:, 1] /= 2 if activation in ("relu", "identity") else 1
    bound = np.full(len(reference), 5.0)
    np.testing.assert_allclose(
        align_draws(network, copy[None], reference, -bound, bound)[0], reference, atol=1e-5
    )
