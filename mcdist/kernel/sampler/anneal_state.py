"""The state and the configuration of the anneal sweep."""

from dataclasses import dataclass

import numpy as np

from mcdist.kernel.sampler.records import Buffer, create_record_type

OUTPUT_SCALE, MEAN_LOSS = range(2)  # indices in `scale_and_loss`


@dataclass(frozen=True)
class AnnealSweepState:
    generator: np.ndarray  # int64 [seed, stream, index]
    integrator: np.ndarray  # (3, weights); see `batch`
    scale_and_loss: np.ndarray  # the factor on all output weights, and a row's mean loss


@dataclass
class AnnealConfig:
    trajectory_length: int  # sweeps between momentum refreshes
    momentum_scale: float  # the mean magnitude of a fresh momentum
    inverse_temperature: float  # multiplies the loss
    pair_moves: int  # moves of two weights, for each hidden unit in a sweep
    target_rejection_rate: float
    adaptation: float  # the rate at which step sizes adapt

    max_weight: float
    weight_signs: np.ndarray  # float64 (weights,): the sign that each must have, or 0 for either
    max_output_scale: float
    unit_tolerance: float  # a hidden unit's weight is rounded once it is this near an integer
    output_tolerance: float

    prior_std: float  # of the weights
    precision: float  # of the weights' prior
    bias_precision: float  # of hidden units, whose thresholds would otherwise leave the data
    input_shape: float  # the lower, the more the inputs' precisions differ
    dispersion_shape: float  # 0 for classes; this and the next are fields of `Dispersion`
    tempering: float

    # For sign units only.
    loss_delta_pass: int  # from `compile_loss_deltas`; 0 for other units
    loss_delta_decay: float  # the weight of the past in a unit's moving average of loss deltas
    noise: float  # the width of the noise on a pre-activation, over the norm of the unit's weights


@dataclass
class AnnealContext(AnnealConfig):
    """The record that compiled code receives, in which every array is an address."""

    cache: int
    total_weight: float
    scratch: Buffer  # one column
    zeros: Buffer  # one column
    jitter: Buffer  # two columns of uniform numbers within ±0.5
    move: Buffer  # float32; see `loss_deltas`
    centered: Buffer  # a column for each input of the output layer
    loss_deltas: Buffer  # a column for each hidden unit
    open_loss_deltas: int = 0  # the open unit's column among those


ANNEAL_RECORD = create_record_type(AnnealContext)
