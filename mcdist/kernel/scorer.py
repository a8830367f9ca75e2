"""Scores batches of candidates, from compiled code and from Python."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.context import BATCH_SIZE, BUFFER_STRIDE, SCORING_CONTEXT
from mcdist.kernel.generator import GROUP_SIZE, REGION_PADDING, draw_group
from mcdist.kernel.numba_internals import trailing_zeros
from mcdist.kernel.pointers import allocate_aligned, call_address, to_pointer

MEASURE_SIGNATURE = "f8(i8, i8, i8, i8, i8)"
"""measure(context, address of the values, first row, last row, address of the limit) -> cost.

If the cost exceeds the limit, it may return any finite number above the limit.
"""
_LIMIT_TOLERANCE = 1e-9  # relative; rounding may raise a lower bound above the final cost
_MAX_FULL_BATCH_WEIGHTS = 48  # with more, half a batch fits the L1 cache better
_PREFILTER_BACKOFF = 64  # batches that skip the prefilter after it rejects too few draws
LIMITS, COSTS = 0, 1  # rows of the batch buffer


@jit_inner
def view_context(address: int) -> Any:
    return numba.carray(to_pointer(address), 1, SCORING_CONTEXT)[0]


@jit_inner
def view_batch_buffer(address: int) -> np.ndarray:
    context = view_context(address)
    shape = (3 + context.sums, BUFFER_STRIDE)
    return numba.carray(to_pointer(context.batch_buffer), shape, np.float64)


@jit_inner
def relax_limit(limit: float) -> float:
    return limit + abs(limit) * _LIMIT_TOLERANCE


@jit_inner
def score_batch(address: int, weights: int, stride: int, count: int, first: int, last: int) -> None:
    """Score `count` candidates, `stride` floats apart at `weights`, on rows `first` to `last`.

    `address` is the context's. Reads the LIMITS row of its batch buffer and writes the COSTS row.
    """
    context, buffer = view_context(address), view_batch_buffer(address)
    context.row_scale = context.rows / (last - first)
    if not context.measure:
        for row in range(3, len(buffer)):
            for slot in range(count):
                buffer[row, slot] = 0.0
        call_address(
            context.forward, (address, weights, stride, count, first, last, context.batch_buffer)
        )
        return
    # Every candidate is scored in slot 0, so the candidate of slot 0 must come last.
    first_limit = buffer[LIMITS, 0]
    for slot in range(count - 1, -1, -1):
        values, limit = weights + 4 * stride * slot, buffer[LIMITS, slot] if slot else first_limit
        buffer[LIMITS, 0], buffer[COSTS, 0] = limit, -np.inf
        for row in range(3, len(buffer)):
            buffer[row, 0] = 0.0
        if context.forward:
            call_address(
                context.forward, (address, values, stride, 1, first, last, context.batch_buffer)
            )
            values = context.values
        buffer[COSTS, slot] = buffer[COSTS, 0]
        if buffer[COSTS, 0] <= limit and not context.failed:
            buffer[COSTS, slot] = call_address(
                context.measure, (address, values, first, last, context.batch_buffer)
            )


@jit_entry("void(i8, i8, i8, i8, f8, f8[::1])")
def _score_candidates(
    address: int, row_count: int, weights: int, stride: int, limit: float, costs: np.ndarray
) -> None:
    buffer, last = view_batch_buffer(address), row_count or view_context(address).rows
    for start in range(0, len(costs), BATCH_SIZE):
        count = min(BATCH_SIZE, len(costs) - start)
        for slot in range(count):
            buffer[LIMITS, slot] = relax_limit(limit)
        score_batch(address, weights + 4 * stride * start, stride, count, 0, last)
        for slot in range(count):
            cost = buffer[COSTS, slot]
            costs[start + slot] = cost if abs(cost) < np.inf else np.inf


@jit_inner
def _prefilter_draws(
    address: int,
    draws: int,
    size: int,
    skipped: int,
    count: int,
    survivors: int,
    indices: np.ndarray,
) -> int:
    """Copy the `draws` that pass the prefilter to `survivors`, and return their number.

    `count` draws after the first `skipped` are tested. `indices` receives the survivors' indices
    among them.
    """
    source = numba.carray(to_pointer(draws), (BATCH_SIZE, size), np.float32)
    target, survivor_count = numba.carray(to_pointer(survivors), (BATCH_SIZE, size), np.float32), 0
    for first in range(0, skipped + count, GROUP_SIZE):
        call_address(view_context(address).prefilter, (address, draws + 4 * size * first))
        mask = view_context(address).survivor_mask
        while mask:
            index = first + trailing_zeros(mask)  # type: ignore[call-arg]
            mask &= mask - 1
            if skipped <= index < skipped + count:
                for weight in range(size):
                    target[np.uint64(survivor_count), weight] = source[np.uint64(index), weight]
                indices[survivor_count] = index - skipped
                survivor_count += 1
    return survivor_count


@jit_entry("UniTuple(i8, 3)(i8, i8, f4[:, ::1], i8, i8, i8, i8, f8, i8[::1], f8[::1])")
def _filter_draws(
    address: int,
    draws: int,
    region: np.ndarray,
    seed: int,
    stream: int,
    start: int,
    stop: int,
    limit: float,
    indices: np.ndarray,
    accepted_costs: np.ndarray,
) -> tuple[int, int, int]:
    context, buffer = view_context(address), view_batch_buffer(address)
    size, costs = region.shape[1] - REGION_PADDING, buffer[COSTS]
    groups = BATCH_SIZE // GROUP_SIZE if size <= _MAX_FULL_BATCH_WEIGHTS else 1
    survivors, survivor_indices = draws + 4 * size * BATCH_SIZE, np.empty(BATCH_SIZE, np.int64)
    for slot in range(BATCH_SIZE):
        buffer[LIMITS, slot] = relax_limit(limit)
    accepted_count = invalid_count = backoff = 0
    if context.prefilter:
        call_address(context.prefilter, (address, 0))
    while start < stop and accepted_count + BATCH_SIZE <= len(indices) and not context.failed:
        first_group, skipped = divmod(start, GROUP_SIZE)
        count = scored_count = min(groups * GROUP_SIZE - skipped, stop - start)
        for group in range(-(-(skipped + count) // GROUP_SIZE)):
            draw_group(
                draws + 4 * size * GROUP_SIZE * group, region, seed, stream, first_group + group
            )
        use_prefilter = context.prefilter != 0 and backoff <= 0 and limit < np.inf
        backoff -= 1
        if use_prefilter:
            scored_count = _prefilter_draws(
                address, draws, size, skipped, count, survivors, survivor_indices
            )
            backoff = _PREFILTER_BACKOFF if 3 * scored_count > count else 0
        if scored_count:
            weights = survivors if use_prefilter else draws + 4 * size * skipped
            score_batch(address, weights, size, scored_count, 0, context.rows)
        for slot in range(scored_count):
            if not abs(costs[slot]) < np.inf:
                invalid_count += 1
            elif costs[slot] <= limit:
                offset = survivor_indices[slot] if use_prefilter else slot
                indices[accepted_count] = start + offset
                accepted_costs[accepted_count] = costs[slot]
                accepted_count += 1
        start += count
    return start, accepted_count, invalid_count


class Scorer:
    """One compiled cost on one set of rows. It owns buffers, so it is not thread-safe."""

    def __init__(self, sums: int = 0, **fields: Any) -> None:
        self.error: BaseException | None = None
        self.compile_prefilter: Callable[[], int] = lambda: 0
        self._context = np.zeros(1, SCORING_CONTEXT)
        self._references: list[Any] = []
        self.address = self._context.ctypes.data
        self.set_fields(batch_buffer=np.zeros((3 + sums, BUFFER_STRIDE)), sums=sums, **fields)

    def set_fields(self, **fields: Any) -> None:
        """Set `fields` of the context to numbers, arrays or objects with an `address`."""
        for name, value in fields.items():
            self._references.append(value)
            number = value.ctypes.data if isinstance(value, np.ndarray) else value
            self._context[name] = getattr(value, "address", number)

    def record_failure(self, error: BaseException) -> None:
        """Store `error` and stop the compiled loop, through which an exception cannot propagate."""
        self.error = self.error or error
        self._context["failed"] = 1

    def raise_failure(self) -> None:
        if self.error:
            raise self.error

    def compute_costs(
        self, weights: np.ndarray, limit: float = np.inf, rows: int = 0
    ) -> np.ndarray:
        """Return the cost of each row of `weights`: exact up to `limit`, and inf if not finite.

        A nonzero `rows`, a multiple of `BLOCK_ROWS`, estimates the cost from that many leading
        rows.
        """
        weights = np.ascontiguousarray(weights, np.float32)
        costs = np.empty(len(weights))
        _score_candidates(self.address, rows, weights.ctypes.data, weights.shape[1], limit, costs)
        self.raise_failure()
        return costs

    def filter_draws(
        self, region: np.ndarray, seed: int, stream: int, span: range, limit: float, capacity: int
    ) -> tuple[int, np.ndarray, np.ndarray, int]:
        """Score the draws with indices in `span`, until about `capacity` cost at most `limit`.

        Returns the next index, the accepted draws' indices and costs, and the number of non-finite
        costs.
        """
        self._context["prefilter"] = self.compile_prefilter()
        indices, costs = np.empty(capacity + BATCH_SIZE, np.int64), np.empty(capacity + BATCH_SIZE)
        weights = allocate_aligned(2 * BATCH_SIZE * region.shape[1])
        next_index, count, invalid_count = _filter_draws(
            self.address,
            weights.ctypes.data,
            np.array(region),
            seed,
            stream,
            span.start,
            span.stop,
            limit,
            indices,
            costs,
        )
        self.raise_failure()
        return next_index, indices[:count], costs[:count], invalid_count
