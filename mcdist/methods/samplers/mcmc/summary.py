"""From the chains' draws to the model's members and diagnostics."""

from typing import Any

import numpy as np

from mcdist.methods.samplers.mcmc.batch import ChainBatch
from mcdist.methods.samplers.mcmc.chain import select_draw_segments
from mcdist.methods.samplers.mcmc.draws import MAX_COMPARED_CHAINS, Draws
from mcdist.methods.samplers.mcmc.tuning import McmcTuning
from mcdist.model.ensemble import Ensemble
from mcdist.model.network import Network

_MAX_CONVERGED_R_HAT = 1.1


def collect_draws(batch: ChainBatch, tuning: McmcTuning, cools: bool) -> list[Draws]:
    """Return each chain's draws for the model, or its latest network until any are retained."""
    by_chain = [chain.retained for chain in batch.chains if len(chain.retained)]
    if not by_chain:
        max_segment = max(chain.segment for chain in batch.chains)
        return [chain.latest for chain in batch.chains if 2 * chain.segment >= max_segment]
    if batch.config.is_extension:
        return by_chain
    required = select_draw_segments(batch.config, tuning, batch.draws_per_chain, cools)
    selected = [
        draws.select_draws(i for i, segment in enumerate(draws.segments) if segment in required)
        for draws in by_chain
    ]
    return [draws for draws in selected if len(draws)] or by_chain


def compute_r_hat(by_chain: list[Draws], network: Network, inputs: np.ndarray) -> float | None:
    """Return Gelman and Rubin's (1992) R-hat of the outputs on `inputs`, if it is defined."""
    chains = [draws.weights for draws in by_chain[:MAX_COMPARED_CHAINS] if len(draws) > 1]
    if len(chains) < 2:
        return None
    thinned = [Ensemble(weights[:: -(-len(weights) // 16)]) for weights in chains]
    outputs = [np.array(draws.compute_member_outputs(network, inputs), float) for draws in thinned]
    if network.sizes[-1] > 1:
        outputs = [values - values.mean(axis=2, keepdims=True) for values in outputs]
    within = np.mean([values.var(axis=0, ddof=1) for values in outputs])
    between = np.var([values.mean(axis=0) for values in outputs], axis=0, ddof=1).mean()
    if not 0 < within < np.inf:
        return None
    return round(float(np.sqrt(1 - 1 / len(outputs[0]) + between / within)), 3)


def describe_batch(batch: ChainBatch, row_count: int, r_hat: float | None) -> dict[str, Any]:
    """Return the fields of a node's summary. `row_count` is that of the training rows."""
    config = batch.config
    fields: dict[str, Any] = {
        "chains": len(batch.chains) if config.is_extension else batch.finished_count,
        "chains_begun": batch.chains[-1].index + 1,
        "sweeps": round(config.sweeps * batch.work / config.work),
        "rows_at_once": config.rows,
    }
    if r_hat is not None:
        is_converged = r_hat < _MAX_CONVERGED_R_HAT
        fields |= {"r_hat": r_hat, "chains_agree": is_converged}
        fields["more_would_help"] = not is_converged or config.rows < row_count
    return fields


def average_over_chains(
    predictions: list[tuple[np.ndarray, np.ndarray | None]], row_count: int
) -> np.ndarray | None:
    """Return each row's mean output, or NaN. `predictions` holds each chain's (rows, outputs)."""
    available = [(rows, outputs) for rows, outputs in predictions if outputs is not None]
    if not available:
        return None
    totals = np.zeros((row_count, available[0][1].shape[1]), np.float32)
    counts = np.zeros((row_count, 1), np.float32)
    for rows, outputs in available:
        totals[rows] += outputs
        counts[rows] += 1
    totals /= np.where(counts > 0, counts, np.float32(np.nan))
    return totals


def compute_weight_statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return the standard deviation and 95% credible interval of `weights`, (draws, weights)."""
    low, high = np.quantile(weights.astype(float), [0.025, 0.975], axis=0)
    return {"std": weights.std(axis=0, dtype=float), "credible_low": low, "credible_high": high}
