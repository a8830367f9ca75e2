"""The weight space W, and equations 1 and 2 of Corazza (2004)."""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Self

import numpy as np

from mcdist.errors import InputError
from mcdist.kernel.generator import make_region
from mcdist.serialization import stored

MAX_BOUND = 1e30


@stored("box")
@dataclass(frozen=True)
class Box:
    low: Annotated[np.ndarray, "low"]  # the paper's a(i), float64
    high: Annotated[np.ndarray, "high"]  # b(i)

    @classmethod
    def from_bounds(cls, low: np.ndarray, high: np.ndarray, names: list[str]) -> Self:
        """Validate the bounds of the weights called `names`. Equal bounds fix a weight."""
        for name, a, b in zip(names, low, high, strict=True):
            if not (abs(a) <= MAX_BOUND and abs(b) <= MAX_BOUND):
                raise InputError(f"the bounds of {name} must be numbers within ±{MAX_BOUND:g}")
            if a > b:
                raise InputError(
                    f"the bounds of {name} are empty: the lower ({a:.15g}) is above "
                    f"the upper ({b:.15g})"
                )
        return cls(low, high)

    @property
    def center(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def half_width(self) -> np.ndarray:
        return (self.high - self.low) / 2

    @property
    def is_fixed(self) -> np.ndarray:
        """Per weight, whether `low` equals `high` in float32, the kernel's precision."""
        return self.low.astype(np.float32) == self.high.astype(np.float32)

    def is_near_bound(self, weights: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """Return a mask of the `weights` that are not fixed and within `tolerance` of a bound."""
        distance = np.minimum(weights - self.low.astype("f4"), self.high.astype("f4") - weights)
        return (distance <= tolerance) & ~self.is_fixed

    def to_region(self) -> np.ndarray:
        return make_region(self.low, self.high)

    def intersect_neighborhood(self, center: np.ndarray, half_width: np.ndarray) -> Self:
        """Return the intersection of this box with `center` ± `half_width`."""
        low, high = np.clip([center - half_width, center + half_width], self.low, self.high)
        return type(self)(low, high)


def to_exact_fraction(number: float) -> Fraction:
    """Return `number` as the decimal that it prints as: 0.3 is exactly 3/10."""
    return Fraction(repr(float(number)))


def count_required_draws(samples: int, box: Box, below: np.ndarray, above: np.ndarray) -> int:
    """Return ⌊Np⌋ (equation 1) for N = `samples`, ε⁻ = `below` and ε⁺ = `above`."""
    numerator = denominator = 1
    is_free = ~box.is_fixed  # a fixed weight is in the neighborhood with probability 1
    for a, b, minus, plus in np.column_stack([box.low, box.high, below, above])[is_free]:
        if not (0 < minus < math.inf and 0 < plus < math.inf):
            raise InputError("epsilon must be a number above zero")
        width = to_exact_fraction(b) - to_exact_fraction(a)
        fraction = (to_exact_fraction(plus) + to_exact_fraction(minus)) / width  # equation 2
        if fraction >= 1:
            raise InputError(
                f"epsilon is as wide as the box: {minus:g} + {plus:g} must be less than "
                f"the box's width, {b - a:g}"
            )
        numerator, denominator = numerator * fraction.numerator, denominator * fraction.denominator
    required = samples * numerator // denominator
    if not is_free.any():
        raise InputError("the bounds fix every weight, so epsilon has no meaning (use --keep)")
    if required < 2:
        min_samples = -(-2 * denominator // numerator)
        min_text = str(min_samples) if min_samples < 10**15 else f"{Decimal(min_samples):.2e}"
        raise InputError(
            f"⌊Np⌋ is {required}, but at least 2 draws must be kept: with this epsilon and "
            f"{is_free.sum()} weights, --samples must be {min_text} or more (or use --keep)"
        )
    return required
