"""Checks that pandas objects whose rows are paired by position agree on the row order."""

from itertools import combinations
from typing import Any

import numpy as np

from mcdist.errors import InputError


def check_index_order(**arguments: Any) -> None:
    """Reject two of the named `arguments` whose indexes hold the same labels in different orders.

    Indexes with different labels say nothing about the pairing, so they pass.
    """
    indexes = {name: value.index for name, value in arguments.items() if _is_pandas(value)}
    for (first_name, first), (name, index) in combinations(indexes.items(), 2):
        if _is_permutation(first, index):
            raise InputError(
                f"{first_name} and {name} have the same index labels in different orders, but rows "
                f"are paired by position: pass {name}.loc[{first_name}.index] to pair them by "
                f"label (if the labels are unique), or {name}.to_numpy() to keep this order"
            )


def _is_pandas(value: Any) -> bool:
    if not hasattr(value, "iloc"):  # avoids importing pandas for other inputs
        return False
    import pandas as pd

    return isinstance(value, pd.DataFrame | pd.Series)


def _is_permutation(first: Any, second: Any) -> bool:
    if len(first) != len(second) or first.equals(second):
        return False
    # Labels may repeat or have no order, so their codes are compared.
    codes, _ = first.to_flat_index().append(second.to_flat_index()).factorize()
    first_codes, second_codes = np.split(codes, 2)
    is_reordered = not np.array_equal(first_codes, second_codes)
    return is_reordered and np.array_equal(np.sort(first_codes), np.sort(second_codes))
