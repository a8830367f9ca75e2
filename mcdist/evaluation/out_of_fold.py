"""Out-of-fold predictions for training rows, and the generalisation cost that they estimate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class OutOfFold:
    """Each array of scores has shape (len(`rows`), outputs)."""

    rows: np.ndarray  # indices of training rows
    scores: np.ndarray  # from the networks of the fold that left each row out
    in_sample_scores: np.ndarray | None = None  # from those of a fold that had trained on it
    training_fraction: float = 1.0  # of all training rows, in one fold's training

    def estimate_cost(
        self, compute_cost: Callable[[np.ndarray], float], model_scores: np.ndarray
    ) -> float:
        """Return the cost to expect of the model on new rows, by Burman's (1989) correction.

        A fold's networks are fewer, and have fewer sweeps and rows than the model, so their
        cost is too high. Only their optimism is carried over, scaled to the model's row count, and
        added to the cost of `model_scores`, which are the model's for the same `rows`.
        """
        out_of_fold = compute_cost(self.scores)
        if self.in_sample_scores is None:
            return out_of_fold
        optimism = max(out_of_fold - compute_cost(self.in_sample_scores), 0.0)
        return compute_cost(model_scores) + self.training_fraction * optimism
