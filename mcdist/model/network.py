"""A network's shape, and the layout of its weight vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mcdist.kernel.program import count_weights
from mcdist.model.user_function import UserFunction


@dataclass(frozen=True)
class Network:
    """A multi-layer perceptron with linear outputs.

    Weights are ordered by layer, then by unit: a unit's input weights, then its bias. With a single
    size the network is the identity, which is used to evaluate precomputed scores.
    """

    sizes: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str | UserFunction = "identity"

    @property
    def weight_count(self) -> int:
        """The paper's M."""
        return count_weights(self.sizes)

    def split_layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return views of `weights` (..., M), one of shape (..., units, inputs + 1) per layer."""
        views, start = [], 0
        for inputs, units in pairwise(self.sizes):
            stop = start + units * (inputs + 1)
            views.append(weights[..., start:stop].reshape(*weights.shape[:-1], units, inputs + 1))
            start = stop
        return views

    def pad_weights(self, weights: np.ndarray, wider: "Network") -> np.ndarray:
        """Return `weights` (members, M) padded with zeros for the extra units of `wider`."""
        if wider.sizes == self.sizes:
            return weights
        padded = np.zeros((len(weights), wider.weight_count), weights.dtype)
        for old, new in zip(self.split_layers(weights), wider.split_layers(padded), strict=True):
            new[:, : old.shape[1], : old.shape[2] - 1] = old[..., :-1]
            new[:, : old.shape[1], -1] = old[..., -1]
        return padded

    def list_weight_names(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """Return each weight's name, such as `age->h1.2` or `bias->price`."""
        hidden = [
            [f"h{depth}.{unit}" for unit in range(1, size + 1)]
            for depth, size in enumerate(self.sizes[1:-1], start=1)
        ]
        return [
            f"{source}->{unit}"
            for sources, units in pairwise([inputs, *hidden, outputs])
            for unit in units
            for source in [*sources, "bias"]
        ]
