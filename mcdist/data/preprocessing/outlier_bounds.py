"""Replaces values far beyond the training range, and warns of outliers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback, format_count, format_list
from mcdist.data.preprocessing.transform import Transform
from mcdist.serialization import stored


@stored("transform.outlier_bounds")
@dataclass(frozen=True)
class OutlierBounds(Transform):
    """A value under `low` becomes `below`, and one over `high` becomes `above`."""

    low: Annotated[float, "low"]
    high: Annotated[float, "high"]
    below: Annotated[float, "below"]
    above: Annotated[float, "above"]
    # The (low, high) beyond which later transforms give outlier features, if they do.
    thresholds: Annotated[tuple[float, float] | None, "thresholds"] = None

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        if len(outliers := values[(values < self.low) | (values > self.high)]):
            distinct = np.unique(outliers)
            examples = ", ".join(
                f"{value:g} as {self.below if value < self.low else self.above:.4g}"
                for value in distinct[:3]
            )
            on_warning(
                f"has {format_count(len(outliers), 'value')} far beyond its training values: "
                f"took {examples}{' and so on' if len(distinct) > 3 else ''}"
            )
            capped = np.where(values > self.high, self.above, values)
            values = np.where(values < self.low, self.below, capped)
        if self.thresholds:
            low, high = self.thresholds
            if len(outliers := values[(values < low) | (values > high)]):
                examples = format_list([f"{value:g}" for value in np.unique(outliers)], 3)
                on_warning(
                    f"has {format_count(len(outliers), 'value')} far beyond the others, "
                    f"encoded in separate outlier features: {examples}"
                )
        return [values]
