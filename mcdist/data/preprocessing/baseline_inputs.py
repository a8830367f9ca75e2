"""Inputs for the baselines, which must not inherit a network's quantization or soft clipping."""

from dataclasses import replace

import numpy as np

from mcdist.data.preprocessing.basis import INVERSE_SOFT_CLIP
from mcdist.data.preprocessing.encoder import Encoding, RawRows


def fit_unquantized_encoding(encoding: Encoding, train: RawRows) -> Encoding:
    """Return the default method's encoding of the same columns, fitted to the rows `train`."""
    scaling = replace(encoding.scaling, scale=True, expand_features=True, input_bits=0)
    return replace(encoding, scaling=scaling).fit_transforms(train)


def undo_soft_clip(encoding: Encoding, inputs: np.ndarray) -> np.ndarray:
    """Return (rows, features) `inputs` with each expanded column's first feature linear again."""
    if not encoding.scaling.expand_features:
        return inputs
    inputs = inputs.copy()
    for column, features in zip(encoding.columns, encoding.feature_slices, strict=True):
        if column.reads_numbers and column.prior_groups[0]:
            inputs[:, features.start] = INVERSE_SOFT_CLIP(inputs[:, features.start])
    return inputs
