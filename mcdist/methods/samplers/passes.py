"""The compiled passes over the rows that a likelihood and an activation need."""

import functools
from dataclasses import replace

from mcdist.kernel import variates
from mcdist.kernel.ensemble import run_ensemble_kernel
from mcdist.kernel.sampler.inputs import gather_inputs_kernel
from mcdist.kernel.sampler.proposal_loss import (
    Loss,
    compile_dispersion_statistic,
    compile_output_loss,
    compile_unit_loss,
)
from mcdist.kernel.sampler.sparse import compile_sparse_loss
from mcdist.kernel.sampler.surrogate import compile_surrogate_loss
from mcdist.kernel.scorer import Scorer
from mcdist.model import callbacks
from mcdist.model.activations import get_activation
from mcdist.model.costs import LossSpec
from mcdist.model.likelihoods.selection import select_likelihood
from mcdist.model.network import Network


def compile_passes(network: Network, loss_spec: LossSpec, scorer: Scorer) -> dict[str, int]:
    """Return the function fields of a cache. A custom activation lives as long as `scorer`."""
    network = network if len(network.sizes) > 2 else replace(network, activation="identity")
    name = network.activation if isinstance(network.activation, str) else None
    return _compile_loss_passes(select_likelihood(loss_spec).loss, name) | {
        "activation": callbacks.get_activation_address(scorer, network),
        "scoring_context": scorer.address,
    }


def can_move_sparsely(network: Network, loss_spec: LossSpec) -> bool:
    """Return whether `network` has hidden units, and no custom function that needs all rows."""
    is_builtin = isinstance(network.activation, str)
    return (
        len(network.sizes) > 2 and is_builtin and select_likelihood(loss_spec).loss.kind != "custom"
    )


def compile_sparse_pass(network: Network, loss_spec: LossSpec) -> int:
    """Return the `sparse_pass` of a cache, for a `network` that `can_move_sparsely`."""
    return _compile_sparse_pass(select_likelihood(loss_spec).loss, network.activation)


@functools.cache
def _compile_sparse_pass(loss: Loss, activation: str) -> int:
    apply = get_activation(activation).apply
    assert apply
    return compile_sparse_loss(loss, activation, apply)


def compile_shared_kernels(network: Network, loss_spec: LossSpec) -> None:
    """Compile or load everything that a sampler of `network` needs besides its sweep."""
    _ = variates.draw_normals.dispatcher, variates.log.dispatcher, run_ensemble_kernel.dispatcher
    _ = gather_inputs_kernel.dispatcher
    compile_passes(network, loss_spec, Scorer())


@functools.cache
def _compile_loss_passes(loss: Loss, activation: str | None) -> dict[str, int]:
    apply = get_activation(activation).apply if activation else None
    passes = {
        "unit_pass": compile_unit_loss(loss, activation or "custom", apply),
        "output_pass": compile_output_loss(loss),
        "dispersion_pass": compile_dispersion_statistic(loss),
    }
    if loss.kind == "multiclass" and activation and apply and get_activation(activation).is_bounded:
        passes["surrogate_pass"] = compile_surrogate_loss(activation, apply)
    return passes
