"""The unit of the run store: JSON attributes and named numeric arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class LabelledArray:
    """An array with named axes. Within a record, axes of one name have one length."""

    dims: tuple[str, ...]
    values: np.ndarray


@dataclass(frozen=True)
class Record:
    attrs: dict[str, Any]  # strict JSON: no NaN, no infinity
    arrays: dict[str, LabelledArray] = field(default_factory=dict)
