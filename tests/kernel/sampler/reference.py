"""The mcmc sweep in NumPy, in float64 and without a cache: every move runs the whole network.

It covers tanh units, unweighted rows, log loss and squared error, and layers of up to 63 inputs.
Only its random numbers come from the kernel.
"""

import copy
from dataclasses import replace

import numpy as np
from numpy.polynomial import polynomial
from scipy.special import logsumexp

from mcdist.kernel import variates
from mcdist.kernel.compiling import jit_entry
from mcdist.kernel.sampler.surrogate import NODES

KIND_COUNT = 3


@jit_entry("f8(i8[::1])")
def draw_uniform(generator):
    return variates.draw_uniform(generator)


@jit_entry("f8(i8[::1], f8)")
def draw_gamma(generator, shape):
    return variates.draw_gamma(generator, shape)


def prepend_ones(values):
    return np.column_stack([np.ones(len(values)), values])


class ReferenceSampler:
    """`targets` has shape (rows, outputs) for a regression, and holds class indices otherwise."""

    def __init__(self, state, config, inputs, targets, unit_count, is_sparse):
        self.is_sparse = np.append(False, is_sparse)
        self.state, self.config = copy.deepcopy(state), config
        self.inputs, self.targets, self.proposal_count = prepend_ones(inputs), targets, 0
        self.weights, self.momenta, self.step_sizes = self.state.integrator
        self.noise_rates, self.curvatures, self.mean_losses = self.state.noise
        fan_in, self.surrogate_rejection_count = self.inputs.shape[1], 0
        hidden, output = np.split(self.weights, [unit_count * fan_in])
        self.hidden = hidden.reshape(unit_count, fan_in)
        self.output = output.reshape(len(self.noise_rates), -1)
        priors = np.split(self.state.hyperparameters, [1, 1 + KIND_COUNT + fan_in])
        self.step_jitter, self.hidden_prior, self.output_prior = priors

    def run_sweeps(self, count):
        """Return the state after the first `count` sweeps of a chain, made as one stage."""
        config, (unit_count, fan_in) = self.config, self.hidden.shape
        squares = self.curvatures @ np.mean(self.output[:, 1:] ** 2, axis=1)
        curvature = config.mean_squared_gradient * squares
        hidden_directions = self.find_directions(
            self.inputs, curvature, self.hidden_prior, self.is_sparse
        )
        rates = self.compute_move_rates()
        for sweep in range(count):
            if sweep % config.trajectory_length == 0:
                self.refresh_momenta()
            phases = sweep * rates + np.arange(fan_in) * (5**0.5 - 1) / 2
            active = np.flatnonzero(np.floor(phases + rates) > np.floor(phases))
            for unit in range(unit_count):
                sparse, directions = (
                    {source: hidden_directions[source] for source in active[is_selected]}
                    for is_selected in (self.is_sparse[active], ~self.is_sparse[active])
                )
                self.move_weights(unit * fan_in, sparse, config.unit_adaptation)
                if np.abs(self.output[:, unit + 1]).max() < config.max_surrogate_weight:
                    self.move_on_surrogate(unit, directions)
                else:
                    self.move_weights(unit * fan_in, directions, config.unit_adaptation)
            if unit_count or sweep == 0:
                sources, curvature = self.compute_activations(), self.curvatures.mean()
                output_directions = self.find_directions(sources, curvature, self.output_prior)
            for output in range(len(self.output)):
                offset = self.hidden.size + output * self.output.shape[1]
                directions = dict(enumerate(output_directions))
                self.move_weights(offset, directions, config.output_adaptation)
                self.sample_noise(output)
            if config.samples_priors:
                self.sample_priors()
        self.mean_losses[:] = self.compute_losses() / len(self.inputs)
        move_index = count * len(self.weights)
        return replace(self.state, move_index=move_index, proposal_count=self.proposal_count)

    def compute_activations(self):
        has_units = len(self.hidden) > 0
        return prepend_ones(np.tanh(self.inputs @ self.hidden.T)) if has_units else self.inputs

    def compute_scores(self):
        scores = self.compute_activations() @ self.output.T
        is_binary = not self.config.dispersion_shape and len(self.output) == 1
        return np.column_stack([0 * scores, scores]) if is_binary else scores

    def compute_losses(self):
        """Return each output's summed squared error, or the summed log loss as one number."""
        scores = self.compute_scores()
        if self.config.dispersion_shape:
            return ((scores - self.targets) ** 2).sum(axis=0)
        return np.sum(logsumexp(scores, axis=1) - scores[np.arange(len(scores)), self.targets])

    def compute_deviations(self):
        """Return the hidden and output matrices minus their prior means."""
        means = 0.0 if self.config.prior_means is None else self.config.prior_means
        hidden, output = np.split(self.weights - means, [self.hidden.size])
        return hidden.reshape(self.hidden.shape), output.reshape(self.output.shape)

    def compute_potential(self):
        """Return the negative log posterior of the weights, up to a constant."""
        rates = self.noise_rates if self.config.dispersion_shape else 1.0
        hidden, output = self.compute_deviations()
        prior = np.sum(hidden**2 * self.hidden_prior[KIND_COUNT:])
        prior += np.sum(output**2 * self.output_prior[KIND_COUNT:])
        return self.config.inverse_temperature * np.sum(rates * self.compute_losses()) + prior / 2

    def find_directions(self, sources, curvature, prior, is_sparse=False):
        """Return rows that are conjugate under an estimate of the potential's Hessian."""
        hessian = self.config.inverse_temperature * curvature * sources.T @ sources
        hessian += np.diag(prior[KIND_COUNT:])
        moves_alone = np.broadcast_to(is_sparse | (self.config.bounds is not None), len(hessian))
        hessian[
            np.logical_or.outer(moves_alone, moves_alone) & ~np.eye(len(hessian), dtype=bool)
        ] = 0
        return np.tril(np.linalg.inv(np.linalg.cholesky(hessian)))

    def compute_move_rates(self):
        """Return min(1, c * precision ** -0.25), with c such that they sum to `moves_per_unit`."""
        priorities, rates = self.hidden_prior[KIND_COUNT + 1 :] ** -0.25, 0.0
        if self.config.moves_per_unit > len(priorities):
            return np.ones(len(priorities) + 1)
        for _ in priorities:
            is_capped = np.broadcast_to(rates == 1, priorities.shape)
            remaining = self.config.moves_per_unit - 1 - is_capped.sum()
            rates = np.minimum(1, priorities * remaining / priorities[~is_capped].sum())
        return np.minimum(1, np.append(1, rates) * np.where(self.is_sparse, 3, 1))

    def refresh_momenta(self):
        generator = self.state.generator
        self.step_jitter[0] = 0.6 + 0.8 * draw_uniform(generator)
        for index in range(len(self.momenta)):
            sign = 1 if draw_uniform(generator) < 0.5 else -1
            energy = -np.log(draw_uniform(generator))
            self.momenta[index] = sign * self.config.momentum_scale * energy

    def move_on_surrogate(self, unit, directions):
        """Move `unit` on a polynomial fit of each row's loss, and accept or reject all moves."""
        activations, losses = self.compute_activations(), []
        for node in NODES:
            activations[:, unit + 1] = node
            scores = activations @ self.output.T
            losses.append(logsumexp(scores, axis=1) - scores[np.arange(len(scores)), self.targets])
        coefficients = polynomial.polyfit(NODES, losses, len(NODES) - 1)

        def compute_error():
            activation = self.compute_activations()[:, unit + 1]
            surrogate = polynomial.polyval(activation, coefficients, tensor=False).sum()
            return self.config.inverse_temperature * (self.compute_losses() - surrogate)

        if draw_uniform(self.state.generator) < 0.5:
            directions = dict(reversed(directions.items()))
        weights, momenta, error = self.weights.copy(), self.momenta.copy(), compute_error()
        offset = unit * self.hidden.shape[1]
        self.move_weights(offset, directions, self.config.unit_adaptation, compute_error)
        if draw_uniform(self.state.generator) > np.exp(error - compute_error()):
            moved = offset + np.array(list(directions))
            self.weights[:], self.momenta[moved] = weights, -momenta[moved]
            self.surrogate_rejection_count += 1

    def move_weights(self, offset, directions, adaptation, compute_error=lambda: 0.0):
        """Move the weights from `offset` along each of `directions`, a dict by input index."""
        low, high = (-np.inf, np.inf) if self.config.bounds is None else self.config.bounds
        for source, direction in directions.items():
            index, previous = offset + source, self.weights.copy()
            sign = np.sign(self.momenta[index])
            energy = abs(self.momenta[index]) + self.compute_potential() - compute_error()
            step = sign * self.step_sizes[index] * self.step_jitter[0]
            self.weights[offset : offset + len(direction)] += step * direction
            energy -= self.compute_potential() - compute_error()
            is_accepted = energy > 0 and np.all((low <= self.weights) & (self.weights <= high))
            if is_accepted:
                self.momenta[index] = sign * min(energy, 100)
            else:
                self.weights[:], self.momenta[index] = previous, -self.momenta[index]
            excess_rejection = (not is_accepted) - self.config.target_rejection_rate
            self.step_sizes[index] *= 1 - adaptation * excess_rejection
            self.proposal_count += 1

    def sample_noise(self, output):
        row_count = len(self.inputs)
        if self.config.dispersion_shape:
            variate = draw_gamma(self.state.generator, (row_count + 1) / 2)
            self.noise_rates[output] = variate / self.compute_losses()[output]
            self.curvatures[output] = 2 * self.noise_rates[output]
            return
        # Classes have no noise rate. The curvature follows the log loss of one against the rest.
        scores, label = self.compute_scores(), output + (len(self.output) == 1)
        log_odds = scores[:, label] - logsumexp(np.delete(scores, label, axis=1), axis=1)
        loss = np.logaddexp(0, np.where(self.targets == label, -log_odds, log_odds)).sum()
        self.curvatures[output] = (loss / 2 + 1) / row_count

    def sample_priors(self):
        config, (hidden, output) = self.config, self.compute_deviations()
        prior = config.output_kinds, config.output_shape, config.output_rate
        self.sample_hyperparameters(output, self.output_prior, *prior)
        if len(self.hidden):
            prior = config.input_kinds, config.input_shape, config.input_rate
            self.sample_hyperparameters(hidden, self.hidden_prior, *prior)
            self.hidden_prior[KIND_COUNT] = self.sample_precision(hidden[:, 0], 1, 1)

    def sample_hyperparameters(self, layer, hyperparameters, kinds, shape, rate):
        variances, _, precisions = np.split(hyperparameters, [KIND_COUNT, KIND_COUNT + 1])
        for source, kind in enumerate(kinds):
            column = layer[:, source + 1]
            precisions[source] = self.sample_precision(column, shape, shape * variances[kind])
        for kind in np.unique(kinds):
            members = precisions[kinds == kind]
            variate = draw_gamma(self.state.generator, 1 + shape * len(members))
            variances[kind] = variate / (rate + shape * members.sum())

    def sample_precision(self, weights, shape, rate):
        variate = draw_gamma(self.state.generator, shape + len(weights) / 2)
        return variate / (rate + weights @ weights / 2)
