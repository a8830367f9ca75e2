"""The indicator of a missing value."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Branch, Branches, Transform, Transforms
from mcdist.serialization import stored

_MIN_MISSING_COUNT = 5  # fewer rows say too little about what a missing value means


@stored("transform.is_missing")
@dataclass(frozen=True)
class IsMissing(Transform):
    """`level` where the value is NaN, and otherwise 0."""

    level: Annotated[int, "level"] = 1  # at most 255

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        return [np.isnan(values) * np.uint8(self.level)]


def add_missing_indicator(transforms: Transforms, values: np.ndarray, level: int = 1) -> Transforms:
    """Return `transforms`, followed by an indicator if the training `values` need one."""
    missing_count = np.count_nonzero(np.isnan(values))
    is_constant = np.fmin.reduce(values, initial=np.inf) == np.fmax.reduce(values, initial=-np.inf)
    if not (1 if is_constant else _MIN_MISSING_COUNT) <= missing_count < len(values):
        return transforms
    return (Branches((Branch(transforms), Branch((IsMissing(level),), "~missing"))),)
