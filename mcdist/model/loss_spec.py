"""A cost together with its options and the units of the targets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcdist.model.user_function import UserFunction
from mcdist.options import Option

EXPOSURE = Option(
    "exposure", "A column that multiplies the predicted mean.", "COLUMN", lambda _, name: str(name)
)


@dataclass(frozen=True)
class LossSpec:
    """A cost with its options, and the relation of the outputs to the targets."""

    cost: str | UserFunction
    class_count: int = 0  # 0 for regression
    target_mean: tuple[float, ...] = (0.0,)
    target_scale: tuple[float, ...] = (1.0,)
    class_weights: tuple[float, ...] | None = None  # factors on the row weights
    options: dict[str, Any] = field(default_factory=dict)  # the cost's options that were set
    cost_column_names: tuple[str, ...] = ()  # of the columns in `Examples.cost_values`
    mean_exposure: float = 1.0  # of the training rows

    @property
    def output_count(self) -> int:
        return {0: len(self.target_mean), 2: 1}.get(self.class_count, self.class_count)

    def standardize_targets(self, targets: np.ndarray) -> np.ndarray:
        """Convert `targets` from the table's units to those of the outputs."""
        return (targets - self.target_mean) / self.target_scale

    def get_exposure(self, cost_values: np.ndarray | None) -> np.ndarray:
        """Return the factor on the predictions: shape (rows, 1), or (1, 1) without an exposure."""
        if self[EXPOSURE] is None:
            return np.ones((1, 1))
        assert cost_values is not None
        return cost_values[:, :1]

    def __getitem__(self, option: Option) -> Any:
        return self.options.get(option.name, option.default)
