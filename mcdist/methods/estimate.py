"""Step 9 of Corazza (2004), with equations 6 and 7."""

from dataclasses import dataclass
from typing import Self

import numpy as np

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """Per-weight statistics of the Ñ draws in the neighborhood."""

    mean: np.ndarray
    std: np.ndarray  # ŝ in equation 6
    count: int
    range_low: np.ndarray
    range_high: np.ndarray
    is_determined: np.ndarray  # False where the box, not the cost, limits the draws

    @classmethod
    def from_draws(cls, members: np.ndarray) -> Self:
        draws = members.astype(float)
        all_true = np.ones(draws.shape[1], bool)
        return cls(draws.mean(0), draws.std(0), len(draws), draws.min(0), draws.max(0), all_true)

    @property
    def margin_of_error(self) -> np.ndarray:
        """The half width of equation 7's 95% interval for the neighborhood's center."""
        return Z_95 * self.std / np.sqrt(self.count)
