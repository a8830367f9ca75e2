"""Maps a value to the integer levels that a quantized network takes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.data.preprocessing.transform import Transform
from mcdist.model.quantization.quantizer import Quantizer
from mcdist.serialization import stored


@stored("transform.quantize")
@dataclass(frozen=True)
class Quantize(Transform):
    """One output for `quantizer`, and one for each of its extras."""

    quantizer: Annotated[Quantizer, "quantizer"]

    @property
    def suffixes(self) -> tuple[str, ...]:
        count = len(self.quantizer.parts)
        return tuple(f"~{index + 1}" if count > 1 else "" for index in range(count))

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        return [part.compute_levels(values) for part in self.quantizer.parts]
