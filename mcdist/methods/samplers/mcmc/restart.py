"""Chains that begin at sampled weights: those of a pilot, an earlier ensemble or another chain."""

from dataclasses import replace

import numpy as np

from mcdist.kernel.algebra import sum_in_order
from mcdist.kernel.sampler.batch import STEP_SIZES, WEIGHTS
from mcdist.methods.samplers.data import SamplerScaling, resize_network, view_matrices
from mcdist.methods.samplers.mcmc.chain import McmcChain, McmcRunner
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.model.network import Network

_RETRAINING_WORK_FRACTION = 0.3  # of the work that made the ensemble
_WARM_START_WARMUP_END = 0.1
_WARM_START_TEMPERATURE = 4  # at the beginning of the warm-up
_GIBBS_SWEEPS, _GIBBS_ROWS = 5, 1024  # that fit the priors and the noise to a member
# On a new chain's small outgoing weights, so that added units barely change a trained network.
_NEW_UNIT_FACTOR = 0.1


def adapt_to_warm_start(tuning: McmcTuning, row_count: int) -> McmcTuning:
    """Return the tuning of chains on `row_count` rows that begin at trained weights.

    The warm-up is only mildly tempered: it erases the weights' fit to the noise of rows that are
    now held out, and preserves the hidden units.
    """
    return replace(
        tuning,
        priors_start=0.0,
        warmup_end=_WARM_START_WARMUP_END,
        large_warmup_end=_WARM_START_WARMUP_END,
        min_effective_rows=max(tuning.min_effective_rows, row_count / _WARM_START_TEMPERATURE),
    )


def adapt_to_retraining(tuning: McmcTuning, row_count: int) -> McmcTuning:
    """Return the tuning of chains that continue an ensemble: fewer sweeps, of as many rows."""
    return replace(
        adapt_to_warm_start(tuning, row_count),
        retraining_fraction=_RETRAINING_WORK_FRACTION,
        min_sweeps=int(_RETRAINING_WORK_FRACTION * tuning.min_sweeps),
        segments=tuning.segments // 2,  # each copies a batch, which a few sweeps cannot amortize
    )


def widen_chain(runner: McmcRunner, pilot: McmcChain, units: int) -> McmcChain:
    """Return a new chain whose first `units` hidden units are those of `pilot`.

    They are from before `pilot` trained on its fold, so the new chain can hold that out again.
    """
    chain, network = runner.create_chain(), resize_network(runner.network, units)
    weights = pilot.latest.weights[0] if pilot.holdout_network is None else pilot.holdout_network
    weights = convert_to_chain_units(network, runner.data.scaling, weights)
    old_hidden, old_output = view_matrices(network, weights)
    hidden, output = view_matrices(runner.network, chain.integrator[WEIGHTS])
    output *= _NEW_UNIT_FACTOR
    hidden[:units], output[:, : units + 1] = old_hidden, old_output
    # The precisions of the outgoing weights come last, so those of the new units remain.
    chain.hyperparameters[: len(pilot.hyperparameters)] = pilot.hyperparameters
    if runner.bounds is not None:
        chain.integrator[WEIGHTS] = chain.integrator[WEIGHTS].clip(*runner.bounds)
    return replace(chain, noise=pilot.noise)


def create_warm_chain(runner: McmcRunner, member: np.ndarray) -> McmcChain:
    """Return a new chain at the weights `member`, with priors and noise sampled given them."""
    chain = set_weights(runner, runner.create_chain(), member)
    # With step sizes of zero, a sweep makes only its Gibbs steps.
    frozen = chain.integrator.copy()
    frozen[STEP_SIZES] = 0
    rows = min(runner.config.rows, _GIBBS_ROWS)
    config = replace(runner.config, rows=rows, sweeps=_GIBBS_SWEEPS, segments=1, is_extension=True)
    fitted = replace(runner, config=config, cools=False).advance_chain(
        replace(chain, integrator=frozen), np.inf
    )
    return replace(
        chain,
        random_index=fitted.random_index,
        hyperparameters=fitted.hyperparameters,
        noise=fitted.noise,
        latest=replace(chain.latest, weights=member[None]),
    )


def fork_chain(runner: McmcRunner, parent: McmcChain, draw_offset: int) -> McmcChain:
    """Return a chain that joins `parent` in its current segment, without a warm-up or a fold.

    It begins at the retained draw `draw_offset` from the end, if `parent` has any, so that the
    forks of one chain are as different as its draws.
    """
    no_draws = parent.retained.select_draws([])
    chain = replace(
        parent.restart_segment(),
        index=runner.index,
        segment=min(parent.segment, runner.config.segments - 1),
        retained=no_draws,
        holdout_draws=no_draws,
        out_of_fold=None,
        in_sample=None,
        holdout_network=None,
        is_fork=True,
    )
    draws = parent.retained.weights
    return set_weights(runner, chain, draws[-draw_offset % len(draws)]) if len(draws) else chain


def set_weights(runner: McmcRunner, chain: McmcChain, weights: np.ndarray) -> McmcChain:
    """Return `chain` at `weights`, which are in the problem's units."""
    integrator = chain.integrator.copy()
    integrator[WEIGHTS] = convert_to_chain_units(runner.network, runner.data.scaling, weights)
    return replace(chain, integrator=integrator)


def convert_to_chain_units(
    network: Network, scaling: SamplerScaling, weights: np.ndarray
) -> np.ndarray:
    """Invert `scaling.to_problem_units`."""
    centered = weights.astype(float)
    first = network.split_layers(centered)[0]
    first[:, -1] += sum_in_order((first[:, :-1] * scaling.input_center).T)
    return scaling.to_chain_units(network, centered)
