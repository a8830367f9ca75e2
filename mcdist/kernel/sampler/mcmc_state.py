"""The state and the configuration of the mcmc sweep."""

from dataclasses import dataclass

import numpy as np

from mcdist.kernel.sampler.records import Buffer, create_record_type

# The rows of `noise`. The likelihood is exp(-noise rate * loss), and the curvature is the second
# derivative of one row's term in it.
NOISE_RATE, CURVATURE, MEAN_LOSS = range(3)
STEP_JITTER = 0  # the index in `hyperparameters` of the factor on a trajectory's step sizes


@dataclass(frozen=True)
class McmcSweepState:
    generator: np.ndarray  # int64 [seed, stream, index]
    integrator: np.ndarray  # (3, weights); see `batch`
    hyperparameters: np.ndarray  # the step jitter, the hidden layer's, the output layer's
    noise: np.ndarray  # (3, outputs)
    move_index: int  # from the chain's start; a sweep counts every weight once
    proposal_count: int = 0  # made by the call that returned this state


@dataclass
class McmcConfig:
    trajectory_length: int  # sweeps between momentum refreshes
    momentum_scale: float  # the mean magnitude of a fresh momentum
    inverse_temperature: float  # multiplies the loss
    moves_per_unit: float  # in a sweep, on average
    bounds: np.ndarray | None  # float64 (2, weights): lower, then upper
    # A unit moves on `surrogate` if all its outgoing weights are below this magnitude; 0 for none.
    max_surrogate_weight: float

    target_rejection_rate: float
    unit_adaptation: float  # the rate at which hidden units' step sizes adapt
    output_adaptation: float
    mean_squared_gradient: float  # of the activation

    samples_noise: bool
    has_common_noise: bool  # whether all outputs have one noise rate
    dispersion_shape: float  # 0 for classes; this and the next two are fields of `Dispersion`
    tempering: float
    max_row_loss: float
    min_noise_rates: np.ndarray  # float64 (outputs,)

    prior_means: np.ndarray | None  # float64 (weights,); None means zeros
    samples_priors: bool
    input_kinds: np.ndarray  # int64, the prior group of each input of the hidden layer
    input_shape: float  # this and the next are parameters of `priors.sample_hyperparameters`
    input_rate: float
    output_kinds: np.ndarray  # likewise for the output layer
    output_shape: float
    output_rate: float


@dataclass
class McmcContext(McmcConfig):
    """The record that compiled code receives, in which every array is an address."""

    cache: int
    total_weight: float
    hidden_columns: Buffer  # for each direction, the change of a unit's pre-activations
    output_columns: Buffer  # likewise of an output's
    proposal_count: int = 0


MCMC_RECORD = create_record_type(McmcContext)
