"""Copying a table's rows into the input columns of a cache."""

import numpy as np

from mcdist.kernel.columns import LANES, view_float32
from mcdist.kernel.compiling import jit_entry

_MAX_STANDARD_INPUT = np.float32(1e6)  # float32 must keep the digits of the other inputs


def gather_inputs(
    table: np.ndarray, rows: np.ndarray, center: np.ndarray, scale: np.ndarray, columns: np.ndarray
) -> None:
    """Write the transpose of (`table[rows]` - `center`) / `scale`, clipped, to `columns`."""
    table = np.asarray(table, np.float32)
    with np.errstate(over="ignore"):
        center, scale = center.astype(np.float32), scale.astype(np.float32)
    # Addresses, since `table` may be read-only and have any layout.
    addresses = table.ctypes.data + rows.astype(np.int64) * table.strides[0]
    gather_inputs_kernel(addresses, table.strides[1], center, scale, columns)


@jit_entry("void(i8[::1], i8, f4[::1], f4[::1], f4[:, ::1])")
def gather_inputs_kernel(
    row_addresses: np.ndarray,
    feature_stride: int,
    center: np.ndarray,
    scale: np.ndarray,
    columns: np.ndarray,
) -> None:
    for start in range(0, len(row_addresses), LANES):  # a block of rows stays in the L1 cache
        addresses = row_addresses[start : start + LANES]
        for feature in range(len(columns)):
            block, offset = columns[feature, start:], feature * feature_stride
            for row in range(len(addresses)):
                block[row] = view_float32(addresses[row] + offset, 1)[0]
            shift, divisor = center[feature], scale[feature]
            for row in range(len(addresses)):
                value = (block[row] - shift) / divisor
                block[row] = min(max(value, -_MAX_STANDARD_INPUT), _MAX_STANDARD_INPUT)
