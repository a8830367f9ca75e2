"""The built-in activations. To add one, add an entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mcdist.kernel.elementary import tanh
from mcdist.kernel.lanes import Lanes
from mcdist.model.user_function import UserFunction


@dataclass(frozen=True)
class Activation:
    """A function f, with the symmetries that alignment may use."""

    apply: Callable[[Lanes], Lanes] | None  # None for a custom one, which the kernel calls back
    mirror: float | None = None  # f(-z) = mirror - f(z)
    # For k > 0. "free": f(kz) = f(z). "linear": f(kz) = k f(z).
    scaling: Literal["free", "linear"] | None = None
    supports_integers: bool = False  # whether `model.quantization` can compute it in integers
    is_monotonic: bool = False  # whether it is non-decreasing

    @property
    def is_bounded(self) -> bool:
        return self.apply is not None and self.scaling != "linear"

    @property
    def is_piecewise_constant(self) -> bool:
        """Whether its gradient is zero almost everywhere, and hence that of every cost."""
        return self.scaling == "free"


def _define_threshold(low: float) -> Activation:
    """Return the activation that is 1 above zero, and `low` elsewhere."""
    return Activation(lambda z: z.coerce(1.0).where(z > 0.0, low), 1.0 + low, "free", True, True)


ACTIVATIONS = {
    "tanh": Activation(tanh, mirror=0.0, is_monotonic=True),
    "logistic": Activation(lambda z: tanh(z * 0.5).fma(0.5, 0.5), mirror=1.0, is_monotonic=True),
    "relu": Activation(
        lambda z: z.clamp_min(0.0), scaling="linear", supports_integers=True, is_monotonic=True
    ),
    "step": _define_threshold(0.0),
    "sign": _define_threshold(-1.0),
    "identity": Activation(lambda z: z, mirror=0.0, scaling="linear", is_monotonic=True),
}
DEFAULT_ACTIVATION = "tanh"


def get_activation(activation: str | UserFunction) -> Activation:
    """Return the definition of `activation`. A custom one has no known symmetry."""
    return ACTIVATIONS[activation] if isinstance(activation, str) else Activation(None)
