"""The record that compiled code reads to score one cost on one set of rows, and the row layout."""

import math

import numpy as np

from mcdist.kernel.pointers import allocate_aligned

BLOCK_ROWS = 32  # rows that pass through the network together
BATCH_SIZE = 128  # maximum number of candidates in one call
# The batch buffer has one column per candidate. Its rows are the limits, the costs, the indices of
# the survivors (with padding), and then each of the cost's running sums.
BUFFER_STRIDE = BATCH_SIZE + 16

SCORING_CONTEXT = np.dtype(
    [
        # Addresses of functions, or 0.
        ("forward", np.int64),  # the forward pass with the cost's running sums
        ("prefilter", np.int64),  # early rejection of uniform draws
        ("measure", np.int64),  # a cost that needs all rows' values at once
        ("activation", np.int64),  # a custom activation
        ("measure_in_python", np.int64),  # called when a compiled custom function raises
        ("activation_in_python", np.int64),
        # Addresses of arrays.
        ("inputs", np.int64),  # float32 (blocks, inputs, BLOCK_ROWS)
        ("targets", np.int64),  # float32 (blocks, columns, BLOCK_ROWS), the row's weight last
        ("truth", np.int64),  # float64 (columns, rows), the weights last, for `measure`
        ("constants", np.int64),  # float64, defined by the cost
        ("batch_buffer", np.int64),
        ("values", np.int64),  # float32 (values, padded_rows), of the last candidate
        ("scratch", np.int64),  # for `measure`
        ("rows", np.int64),
        ("padded_rows", np.int64),
        ("sums", np.int64),
        ("value_count", np.int64),
        ("failed", np.int64),  # set when a custom function raises
        ("row_scale", np.float64),  # total rows divided by the rows being scored
        ("max_sum", np.float64),  # the largest partial sum that the prefilter accepts
        ("survivor_mask", np.int64),  # one bit for each draw that the prefilter accepted
    ]
)


def to_blocks(table: np.ndarray) -> np.ndarray:
    """Reorder `table` from (rows, columns) to (blocks, columns, BLOCK_ROWS).

    The last block is padded with copies of the last row.
    """
    row_count, column_count = table.shape
    full_count, remainder = divmod(row_count, BLOCK_ROWS)
    block_count = full_count + bool(remainder)
    shape = (block_count, column_count, BLOCK_ROWS)
    blocks, end = allocate_aligned(math.prod(shape)).reshape(shape), full_count * BLOCK_ROWS
    blocks[:full_count] = table[:end].reshape(full_count, BLOCK_ROWS, column_count).swapaxes(1, 2)
    if remainder:
        blocks[full_count] = table[np.minimum(end + np.arange(BLOCK_ROWS), row_count - 1)].T
    return blocks
