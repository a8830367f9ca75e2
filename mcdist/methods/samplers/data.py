"""The training rows as the samplers use them: standardized, and in batches for the kernel."""

import copy
import functools
from dataclasses import dataclass, replace

import numpy as np

from mcdist.kernel.algebra import average_in_order, sum_in_order
from mcdist.kernel.sampler.batch import RowBatch
from mcdist.kernel.sampler.cache import ActivationCache
from mcdist.kernel.sampler.inputs import gather_inputs
from mcdist.kernel.sampler.sparse import index_sparse_inputs
from mcdist.kernel.scorer import Scorer
from mcdist.methods.problem import NetworkProblem
from mcdist.methods.samplers.design_effect import DesignEffect
from mcdist.methods.samplers.passes import compile_passes, compile_sparse_pass
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.selection import select_likelihood
from mcdist.model.network import Network
from mcdist.model.statistics import compute_clipped_moments

_SAMPLED_CELLS = 2**21  # from which the inputs' centers and scales are estimated
_SUBSET_SAMPLED_ROWS = 1024


@dataclass(frozen=True)
class SamplerScaling:
    """From the problem's inputs and outputs to a chain's: (value - center) / scale."""

    input_center: np.ndarray
    input_scale: np.ndarray
    output_center: np.ndarray
    output_scale: np.ndarray

    def to_problem_units(self, network: Network, weights: np.ndarray) -> np.ndarray:
        """Return a chain's `weights` as float32, in the problem's units and `network`'s layout."""
        result = to_network_layout(network, weights)
        layers = network.split_layers(result)
        first, last = layers[0], layers[-1]
        first[:, :-1] /= self.input_scale
        first[:, -1] = sum_in_order((first * np.append(-self.input_center, 1.0)).T)
        last *= self.output_scale[:, None]
        last[:, -1] += self.output_center
        return result.astype(np.float32)

    def to_chain_units(self, network: Network, weights: np.ndarray) -> np.ndarray:
        """Invert `to_problem_units` where `input_center` is zero, so that a box stays a box."""
        layers = [np.roll(layer, 1, 1) for layer in network.split_layers(weights.astype(float))]
        layers[0][:, 1:] *= self.input_scale
        layers[-1][:, 0] -= self.output_center
        layers[-1] /= self.output_scale[:, None]
        return np.concatenate([layer.ravel() for layer in layers])


def count_hidden_units(network: Network) -> int:
    return network.sizes[1] if len(network.sizes) > 2 else 0


def resize_network(network: Network, units: int) -> Network:
    """Return `network` with one hidden layer of `units`, or with none if that is 0."""
    features, *_, outputs = network.sizes
    return replace(network, sizes=(features, units, outputs) if units else (features, outputs))


def view_matrices(network: Network, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the hidden and output matrices in a chain's `weights`, biases first."""
    units, fan_in = count_hidden_units(network), network.sizes[0] + 1
    hidden, output = weights[: units * fan_in], weights[units * fan_in :]
    return hidden.reshape(units, fan_in), output.reshape(network.sizes[-1], -1)


def to_network_layout(network: Network, weights: np.ndarray) -> np.ndarray:
    """Return a copy of a chain's `weights` with each unit's bias last, as `network` has it."""
    result = np.zeros(network.weight_count)
    layers = network.split_layers(result)
    for layer, matrix in zip(layers, view_matrices(network, weights)[-len(layers) :], strict=True):
        layer[:, :-1], layer[:, -1] = matrix[:, 1:], matrix[:, 0]
    return result


class SamplerData:
    def __init__(
        self,
        examples: Examples,
        loss_spec: LossSpec,
        is_ordered: bool = False,
        centers_inputs: bool = True,
        max_sparse_fraction: float = 0.0,
    ) -> None:
        """An indicator is sparse, and not centered, if its mean is below `max_sparse_fraction`."""
        self.examples, self.is_ordered = examples, is_ordered
        size = max(4096, _SAMPLED_CELLS // max(1, examples.inputs.shape[1]))
        sample = examples.inputs[:: -(-len(examples) // size)]
        center, scale = compute_clipped_moments(sample, 0.01)
        # Indicators are not scaled: a rare category's weight has the same prior as a common one's.
        is_indicator = ((sample == 0) | (sample == 1)).all(axis=0)
        scale = np.where(is_indicator, 1.0, scale)
        self._sparse_limits = np.where(is_indicator, max_sparse_fraction, -np.inf)
        center = self._mark_sparse_inputs(sample, center if centers_inputs else 0.0)
        self.likelihood = select_likelihood(loss_spec).fit_units(examples)
        fitted, zeros = self.likelihood.loss_spec, np.zeros(loss_spec.output_count)
        output_center = loss_spec.standardize_targets(np.array(fitted.target_mean)) + zeros
        output_scale = np.array(fitted.target_scale) / loss_spec.target_scale + zeros
        self.scaling = SamplerScaling(center, scale, output_center, output_scale)

    @property
    def is_sparse(self) -> np.ndarray:
        return self.densities < self._sparse_limits

    @property
    def may_be_sparse(self) -> bool:
        """Whether any input can be sparse in a subset of the rows."""
        return bool((self._sparse_limits > 0).any())

    def _mark_sparse_inputs(self, sample: np.ndarray, center: np.ndarray | float) -> np.ndarray:
        """Set `densities` from the rows `sample`. Return `center`, with 0 for each sparse input."""
        self.densities = np.count_nonzero(sample, axis=0) / len(sample)
        return np.where(self.is_sparse, 0.0, center)

    def copy_without_rows(self) -> "SamplerData":
        """Return a copy that has the statistics of the rows, but no rows."""
        data = copy.copy(self)
        data.examples = self.examples.take_rows(np.zeros(0, int))
        data.intercept, data.min_noise_rates = self.intercept, self.min_noise_rates
        data.design_effect = self.design_effect  # a subset may hold whole groups
        return data

    def adapt_to_subset(self, examples: Examples, min_scale: float) -> "SamplerData":
        """After `copy_without_rows`, return the data of `examples`, in the same output units.

        The inputs are centered anew, and their scales shrink by a factor of `min_scale` at most.
        """
        data, scale = copy.copy(self), self.scaling.input_scale
        data.examples = examples
        sample = examples.inputs[:: -(-len(examples) // _SUBSET_SAMPLED_ROWS)].astype(float)
        center = average_in_order(sample)
        std = np.sqrt(average_in_order((sample - center) * (sample - center)))
        scale = std.clip(min_scale * scale, scale)
        center = data._mark_sparse_inputs(sample, center)
        data.scaling = replace(self.scaling, input_center=center, input_scale=scale)
        return data

    @functools.cached_property
    def intercept(self) -> np.ndarray:
        """The best constant outputs, in a chain's units."""
        return self.likelihood.fit_intercept(self.examples)

    @functools.cached_property
    def min_noise_rates(self) -> np.ndarray:
        return self.likelihood.fit_min_noise_rate(self.examples)

    @functools.cached_property
    def design_effect(self) -> DesignEffect:
        return DesignEffect.from_examples(self.examples, self.likelihood.loss_spec.class_count)

    def create_batch(
        self, network: Network, scaling: SamplerScaling, rows: np.ndarray, offsets: np.ndarray
    ) -> RowBatch:
        """Return the batch of the indices `rows`, with `offsets` added to the outputs."""
        loss_spec, table = self.likelihood.loss_spec, self.examples.inputs
        examples = replace(self.examples, inputs=table[:, :0]).take_rows(rows)
        units, outputs = count_hidden_units(network), loss_spec.output_count
        cache = ActivationCache(len(rows), network.sizes[0], units, outputs, self.likelihood.loss)
        columns = cache.arrays["inputs"][1:]
        gather_inputs(table, rows, scaling.input_center, scaling.input_scale, columns)
        # Only the ratios of row weights matter: they sum to the effective row count (Kish 1965).
        weights = examples.weights / examples.weights.max()
        weights *= sum_in_order(weights) / sum_in_order(weights * weights)
        weights /= self.design_effect.compute_factor(len(rows) / len(self.examples))
        scorer = Scorer()
        cache.set_fields(**compile_passes(network, loss_spec, scorer))
        if self.is_sparse.any():
            index_sparse_inputs(cache, self.is_sparse)
            cache.set_fields(sparse_pass=compile_sparse_pass(network, loss_spec))
        cache.set_weights(weights)
        self.likelihood.fill_cache(cache, scorer, replace(examples, weights=weights))
        cache.arrays["offsets"] += offsets[:, None]
        return RowBatch(cache, scorer, float(sum_in_order(weights)))


def get_sampler_data(
    problem: NetworkProblem, centers_inputs: bool = True, max_sparse_fraction: float = 0.0
) -> SamplerData:
    """Return the data of `problem`, which each worker prepares once."""
    return problem.get_cached(
        "sampler data",
        lambda: SamplerData(
            problem.get_examples(),
            problem.loss_spec,
            problem.ordered,
            centers_inputs,
            max_sparse_fraction,
        ),
    )
