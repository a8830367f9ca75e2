"""The interface of a likelihood: pointwise loss, link, dispersion and intercept-only fit."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from mcdist.kernel.sampler.cache import ActivationCache
from mcdist.kernel.sampler.proposal_loss import Loss
from mcdist.kernel.scorer import Scorer
from mcdist.model.examples import Examples
from mcdist.model.loss_spec import LossSpec
from mcdist.options import Option


@dataclass(frozen=True)
class Dispersion:
    """The Gibbs update of the noise rate, from the sum S of a statistic over n rows.

    noise_rate = `tempering` * Gamma(`shape` * n + 1/2) / S

    The statistic is the loss, unless the likelihood's `Loss` has a `dispersion_statistic`.
    """

    shape: float  # 1/2 for a loss that is quadratic near its minimum, 1 for a linear one
    tempering: float = 1.0
    max_row_loss: float = np.inf  # caps noise_rate * statistic in each row
    is_shared: bool = False  # whether all outputs have one noise rate


@dataclass(frozen=True)
class KernelTargets:
    """The arguments of a pointwise loss, for some rows."""

    offsets: np.ndarray  # (rows, outputs), added to the network's outputs
    columns: list[np.ndarray] = field(default_factory=list)  # each (rows, outputs)
    constants: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Likelihood:
    """A likelihood for network outputs in the units of `goal`."""

    loss_spec: LossSpec

    options: ClassVar[tuple[Option, ...]] = ()
    link: ClassVar[str] = ""  # a key of `links.LINKS`; empty for the identity
    # The time of one row's loss in a move, in nominal nanoseconds beyond that of a squared error.
    extra_nanoseconds: ClassVar[float] = 0.0

    @property
    def loss(self) -> Loss:
        """The pointwise loss, for the kernel."""
        raise NotImplementedError

    @property
    def dispersion(self) -> Dispersion | None:
        """None if the noise rate is always 1."""
        return None

    def fit_intercept(self, examples: Examples) -> np.ndarray:
        """Return the constant outputs, shape (outputs,), with the lowest loss on `examples`."""
        raise NotImplementedError

    def fit_min_noise_rate(self, examples: Examples) -> np.ndarray:
        """Return the lower limit of each output's noise rate, shape (outputs,)."""
        return np.zeros(self.loss_spec.output_count)

    def fit_units(self, examples: Examples) -> Self:
        """Return this likelihood in units in which the best outputs for `examples` are near ±1."""
        return self

    def describe_invalid_targets(self, targets: np.ndarray) -> str:
        """Return the requirement that `targets` violate, or an empty string."""
        return ""

    def prepare_targets(self, examples: Examples) -> KernelTargets:
        """Return the arguments of the pointwise loss for `examples`."""
        raise NotImplementedError

    def fill_cache(self, cache: ActivationCache, scorer: Scorer, examples: Examples) -> None:
        """Write the targets of `examples` to `cache`. `scorer` keeps custom functions alive."""
        targets = self.prepare_targets(examples)
        cache.arrays["offsets"][:, : len(examples)] = targets.offsets.T
        cache.set_targets([column.T for column in targets.columns])
        cache.set_fields(constants=np.array([*targets.constants, 0.0]))

    def convert_loss_to_cost(self, mean_losses: np.ndarray) -> float:
        """Return the cost in the user's units, from each output's mean pointwise loss."""
        return float(mean_losses[-1])
