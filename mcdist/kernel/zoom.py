"""The generations of a zoom chain: draw in a box, select the parents, and adapt the box.

The symbols are those of CMA-ES (Hansen 2016). A chain's `frame` is float32 (FRAME_ROWS, padded
weights). Its `rotation` is (2, padded, padded): the parents' correlation matrix and its Cholesky
factor; or (2, 0, 0) if the box stays axis-aligned.
"""

from typing import NamedTuple

import numba
import numpy as np

from mcdist.kernel.algebra import factorize_cholesky, multiply_matrices, pad_size, transform_draw
from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.context import BLOCK_ROWS
from mcdist.kernel.generator import GROUP_SIZE, draw_group, make_region
from mcdist.kernel.pointers import allocate_aligned, to_pointer
from mcdist.kernel.scorer import (
    COSTS,
    LIMITS,
    Scorer,
    relax_limit,
    score_batch,
    view_batch_buffer,
    view_context,
)

# Rows of the frame. `transform_draw` reads the first five. The paths are Hansen's p_σ and p_c.
CENTER, STD, LOW, HIGH, PENALTY_MASK, MAX_STD, STEP_PATH, SHAPE_PATH, BEST = range(FRAME_ROWS := 9)
MIN_STD = 1e-25  # also that of a fixed weight, since steps are divided by it
SQRT_3 = 3**0.5  # a uniform distribution's half width over its standard deviation


class AdaptationRates(NamedTuple):
    std_rate: float  # c_μ for the diagonal
    rank_mu_rate: float  # c_μ for the rotation; 0 for an axis-aligned box
    rank_one_rate: float  # c_1
    path_rate: float  # c_σ and c_c
    step_size_rate: float  # c_σ / d_σ
    contrast: float  # the multiple of the population's mean that is subtracted from the parents'


class GenerationResult(NamedTuple):
    row_offset: int  # where the next row subsample starts
    invalid_count: int  # costs that were NaN or infinite
    best_cost: float  # of the frame's BEST row, which is not written if this is inf
    parent_cost: float  # the rank-weighted mean over the parents of all the generations


_PARAMETERS = np.dtype(
    [
        ("seed", np.int64),
        ("stream", np.int64),
        ("weight_count", np.int64),
        ("free_count", np.int64),  # weights that the bounds do not fix
        ("population_size", np.int64),
        ("subsample_size", np.int64),
        ("draw_index", np.int64),
        ("factorize_interval", np.int64),  # in generations
        ("relative_penalty", np.float64),
        ("absolute_penalty", np.float64),
        *AdaptationRates.__annotations__.items(),
        *GenerationResult.__annotations__.items(),
    ]
)


class GenerationKernel:
    """The parameters and scratch buffers of one chain's generations."""

    def __init__(
        self,
        seed: int,
        stream: int,
        population_size: int,
        parent_count: int,
        rates: AdaptationRates,
        is_free: np.ndarray,
        bias_limits: np.ndarray,
    ) -> None:
        size, width = len(is_free), pad_size(len(is_free))
        self._params = np.zeros(1, _PARAMETERS)
        self._params[["seed", "stream", "population_size"]] = seed, stream, population_size
        self._params[["weight_count", "free_count"]] = size, max(1, is_free.sum())
        self._params["factorize_interval"] = 2 + size // 24  # amortizes O(n³) to O(n²)
        self._params[list(rates._fields)] = rates
        edge = np.pad(SQRT_3 * is_free, (0, width - size))
        utilities = 1 / np.sqrt(np.sqrt(np.arange(1.0, parent_count + 2)))
        rank_weights = utilities[:-1] - utilities[-1]
        self._arrays = (
            bias_limits,
            make_region(-edge, edge),
            (rank_weights / rank_weights.sum()).astype(np.float32),
            allocate_aligned(3 * GROUP_SIZE * width).reshape(3, GROUP_SIZE, width),
            allocate_aligned(2 * parent_count * width).reshape(2, parent_count, width),
        )

    def run_generations(
        self,
        scorer: Scorer,
        frame: np.ndarray,
        rotation: np.ndarray,
        log: np.ndarray,
        *,
        draw_index: int,
        row_offset: int,
        subsample_size: int,
        penalty: tuple[float, float],
    ) -> GenerationResult:
        """Run `len(log)` generations from `draw_index`, updating `frame` and `rotation` in place.

        `log` is (generations, population size) to receive every cost, or else (generations, 0).
        Each generation is scored on the next `subsample_size` rows, starting at `row_offset`.
        `penalty` is the relative and the absolute coefficient of the squared weights.
        """
        params = self._params
        params["draw_index"], params["row_offset"] = draw_index, row_offset
        params["subsample_size"] = subsample_size
        params["relative_penalty"], params["absolute_penalty"] = penalty
        _run_generations(scorer.address, params.ctypes.data, frame, rotation, *self._arrays, log)
        scorer.raise_failure()
        return GenerationResult(*(params[name].item() for name in GenerationResult._fields))


def load_kernels() -> None:
    _ = _run_generations.dispatcher, _project_rows.dispatcher


@jit_inner
def project_biases(point: np.ndarray, frame: np.ndarray, bias_limits: np.ndarray) -> None:
    """Move a standardized `point` in place so that its unscaled first-layer biases are in bounds.

    Each unit has a row of `bias_limits`: the inputs' shifts, then the lower and the upper bound on
    bias - weights · shifts.
    """
    inputs = bias_limits.shape[1] - 2
    for unit in range(len(bias_limits)):
        limits, first = bias_limits[unit], unit * (inputs + 1)
        # Project orthogonally, then correct with the bias alone for any clipped weights.
        for is_last in (False, True):
            bias, length = np.float64(point[first + inputs]), 1.0
            for source in range(inputs):
                bias -= np.float64(limits[source]) * point[first + source]
            excess = bias - min(max(bias, limits[inputs]), limits[inputs + 1])
            if excess == 0:
                break
            for source in range(0 if is_last else inputs):
                if frame[LOW, first + source] < frame[HIGH, first + source]:
                    length += np.float64(limits[source]) * limits[source]
            for source in range(0 if is_last else inputs):
                index = first + source
                moved = point[index] + excess / length * limits[source]
                point[index] = min(max(moved, frame[LOW, index]), frame[HIGH, index])
            point[first + inputs] -= excess / length


@jit_entry("void(f4[:, ::1], f4[:, ::1], f4[:, ::1])")
def _project_rows(points: np.ndarray, frame: np.ndarray, bias_limits: np.ndarray) -> None:
    for point in points:
        for index in range(len(point)):
            point[index] = min(max(point[index], frame[LOW, index]), frame[HIGH, index])
        project_biases(point, frame, bias_limits)


def project_points(
    points: np.ndarray, low: np.ndarray, high: np.ndarray, bias_limits: np.ndarray
) -> np.ndarray:
    """Return a float32 copy of the rows of `points`, within `low`, `high` and `bias_limits`."""
    points = np.array(points, np.float32, order="C")
    frame = np.zeros((HIGH + 1, points.shape[1]), np.float32)
    frame[LOW], frame[HIGH] = low, high
    _project_rows(points, frame, bias_limits)
    return points


@jit_inner
def _accumulate_draws(
    units: np.ndarray, weights: np.ndarray, center: np.ndarray, totals: np.ndarray
) -> None:
    unit_total, point_total = totals[0], totals[1]
    for draw in range(len(units)):
        unit, point = units[draw], weights[draw]
        for weight in range(len(center)):
            unit_total[weight] += unit[weight]
        for weight in range(len(center)):
            point_total[weight] += point[weight] - center[weight]


@jit_inner
def _select_parents(
    context: int,
    params: np.record,
    frame: np.ndarray,
    bias_limits: np.ndarray,
    region: np.ndarray,
    rotation: np.ndarray,
    batch: np.ndarray,
    parents: np.ndarray,
    fitness: np.ndarray,
    slots: np.ndarray,
    norms: np.ndarray,
    totals: np.ndarray,
    log: np.ndarray,
) -> int:
    """Draw and score one generation, and return the number of parents with a finite cost.

    `parents[:, slots[r]]` receives the draw of rank r as a unit draw and as a point, and
    `fitness[r]` its penalized cost. `totals` receives the sums of all the unit draws and of all the
    points' offsets from the center.
    """
    size, parent_count, count = frame.shape[1], len(fitness), 0
    units, rotated, weights = batch[0], batch[1] if rotation.size else batch[0], batch[2]
    limits, costs = view_batch_buffer(context)[LIMITS], view_batch_buffer(context)[COSTS]
    rows = view_context(context).rows
    first, length = params.row_offset, params.subsample_size
    if first + length > rows:
        first = (rows - length) // BLOCK_ROWS * BLOCK_ROWS
    last = first + length if first + length + BLOCK_ROWS <= rows else rows
    params.row_offset = last % rows
    for weight in range(size):
        totals[0, weight] = totals[1, weight] = 0
    for drawn in range(0, params.population_size, GROUP_SIZE):
        group = params.draw_index // GROUP_SIZE
        draw_group(units.ctypes.data, region, params.seed, params.stream, group)
        if rotation.size:
            factor = rotation[1].ctypes.data
            multiply_matrices(
                rotated.ctypes.data, units.ctypes.data, size, 1, factor, GROUP_SIZE, size, size, -1
            )
        # Small batches at first lower the early-rejection limit sooner.
        step = GROUP_SIZE if drawn else GROUP_SIZE // 4
        for start in range(0, GROUP_SIZE, step):
            threshold = (
                fitness[parent_count - 1] if count == parent_count and not len(log) else np.inf
            )
            for slot in range(step):
                offset, norm = 4 * size * (start + slot), np.int64(norms.ctypes.data) + 8 * slot
                out, unit = np.int64(weights.ctypes.data), np.int64(rotated.ctypes.data)
                transform_draw(out + offset, unit + offset, frame.ctypes.data, size, norm)
                if len(bias_limits):
                    project_biases(weights[start + slot], frame, bias_limits)
                limits[slot] = relax_limit(threshold) - params.absolute_penalty * norms[slot]
                limits[slot] /= 1 + params.relative_penalty * norms[slot]
            address = np.int64(weights[start].ctypes.data)
            score_batch(context, address, size, step, first, last)
            for slot in range(step):
                cost = costs[slot]
                if len(log):
                    log[drawn + start + slot] = cost
                if not abs(cost) < np.inf:
                    params.invalid_count += 1
                    continue
                if cost > limits[slot]:
                    continue
                penalized = cost * (1 + params.relative_penalty * norms[slot])
                penalized += params.absolute_penalty * norms[slot]
                if count == parent_count and penalized >= fitness[parent_count - 1]:
                    continue
                index = min(count, parent_count - 1)
                free_slot, count = slots[index], index + 1
                while index and fitness[index - 1] > penalized:
                    fitness[index], slots[index] = fitness[index - 1], slots[index - 1]
                    index -= 1
                fitness[index], slots[index] = penalized, free_slot
                for weight in range(size):
                    parents[0, free_slot, weight] = units[start + slot, weight]
                    parents[1, free_slot, weight] = weights[start + slot, weight]
        _accumulate_draws(units, weights, frame[CENTER], totals)
        params.draw_index += GROUP_SIZE
    return count


@jit_inner
def _repeat_parents(
    count: int, parents: np.ndarray, fitness: np.ndarray, slots: np.ndarray
) -> None:
    """Fill every rank by repeating the `count` parents that have a finite cost."""
    for rank in range(len(fitness) - 1, 0, -1):
        source = rank * count // len(fitness)
        fitness[rank] = fitness[source]
        for weight in range(parents.shape[2]):
            parents[0, slots[rank], weight] = parents[0, slots[source], weight]
            parents[1, slots[rank], weight] = parents[1, slots[source], weight]


@jit_inner
def _adapt_box(
    params: np.record,
    frame: np.ndarray,
    rank_weights: np.ndarray,
    parents: np.ndarray,
    slots: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Move the box to the parents' mean, and adapt its std to theirs about the old center."""
    size, square_sum = frame.shape[1], 0.0
    center, std = frame[CENTER], frame[STD]
    step_path, shape_path = frame[STEP_PATH], frame[SHAPE_PATH]
    mean_unit, mean, square = sums[0], sums[1], sums[2]
    for weight in range(size):
        mean_unit[weight] = mean[weight] = square[weight] = 0
    for rank in range(len(rank_weights)):
        rank_weight = rank_weights[rank]
        unit, offset = parents[0, slots[rank]], parents[1, slots[rank]]
        square_sum += rank_weight * rank_weight
        root = np.sqrt(rank_weight)
        for weight in range(size):
            mean_unit[weight] += rank_weight * unit[weight]
        for weight in range(size):
            step = (offset[weight] - center[weight]) / std[weight]
            mean[weight] += rank_weight * step
            square[weight] += rank_weight * step * step
            offset[weight] = root * step
    # Subtract the population's mean, which is sampling noise (a control variate).
    baseline = np.float32(params.contrast / params.population_size)
    square_sum += (params.contrast - 2) * baseline  # Σ (rank weight - baseline)²
    for weight in range(size):
        mean_unit[weight] -= baseline * totals[0, weight]
        mean[weight] -= baseline * totals[1, weight] / std[weight]
    # Cumulative step-size adaptation: correlated steps grow the box, opposed ones shrink it.
    decay = np.float32(1 - params.path_rate)
    path_scale = np.float32(np.sqrt((1 - decay * decay) / square_sum))
    path_length = 0.0
    for weight in range(params.weight_count):
        step_path[weight] = decay * step_path[weight] + path_scale * mean_unit[weight]
        shape_path[weight] = decay * shape_path[weight] + path_scale * mean[weight]
        path_length += step_path[weight] * step_path[weight]
    growth = np.float32(1 + params.step_size_rate * min(1.0, path_length / params.free_count - 1))
    rate, one = np.float32(params.std_rate), np.float32(1)
    for weight in range(params.weight_count):
        moved = center[weight] + std[weight] * mean[weight]
        center[weight] = min(max(moved, frame[LOW, weight]), frame[HIGH, weight])
        resized = std[weight] * growth * np.sqrt(one + rate * (square[weight] - one))
        min_std = abs(center[weight]) * np.float32(1e-9) + np.float32(MIN_STD)
        std[weight] = min(max(resized, min_std), frame[MAX_STD, weight])


@jit_inner
def _adapt_rotation(
    params: np.record,
    frame: np.ndarray,
    rotation: np.ndarray,
    offsets: np.ndarray,
    covariance: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Update `rotation` from the parents' weighted `offsets`. The last two arrays are scratch."""
    size, correlation = frame.shape[1], rotation[0]
    out, address = covariance.ctypes.data, offsets.ctypes.data
    multiply_matrices(out, address, 1, size, address, size, len(offsets), size, 0)
    rank_mu, rank_one = np.float32(params.rank_mu_rate), np.float32(params.rank_one_rate)
    retention, path = np.float32(1) - rank_mu - rank_one, frame[SHAPE_PATH]
    for row in range(size):
        diagonal = retention * correlation[row, row] + rank_mu * covariance[row, row]
        diagonal += rank_one * path[row] * path[row]
        scale[row] = 1 / np.sqrt(diagonal)
    for row in range(params.weight_count):
        path_term, row_scale = rank_one * path[row], scale[row]
        target, source = correlation[row], covariance[row]
        for column in range(size):
            mixed = retention * target[column] + rank_mu * source[column] + path_term * path[column]
            target[column] = mixed * row_scale * scale[column]
    if params.draw_index // params.population_size % params.factorize_interval == 0:
        for row in range(size):
            for column in range(size):
                rotation[1, row, column] = correlation[row, column]
        factorize_cholesky(rotation[1], params.weight_count, 1e-7)


@jit_entry(
    "void(i8, i8, f4[:, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, ::1],"
    " f4[::1], f4[:, :, ::1], f4[:, :, ::1], f8[:, ::1])"
)
def _run_generations(
    context: int,
    params_address: int,
    frame: np.ndarray,
    rotation: np.ndarray,
    bias_limits: np.ndarray,
    region: np.ndarray,
    rank_weights: np.ndarray,
    batch: np.ndarray,
    parents: np.ndarray,
    log: np.ndarray,
) -> None:
    params = numba.carray(to_pointer(params_address), 1, _PARAMETERS)[0]
    generations, parent_count = len(log), len(rank_weights)
    fitness, norms = np.empty(parent_count), np.empty(GROUP_SIZE)
    slots = np.empty(parent_count, np.int64)
    for slot in range(parent_count):
        slots[slot] = slot
    params.best_cost, params.parent_cost, params.invalid_count = np.inf, 0.0, 0
    covariance = np.empty(rotation.shape[1:], np.float32)
    totals = np.empty((2, frame.shape[1]), np.float32)
    for generation in range(generations):
        count = _select_parents(
            context,
            params,
            frame,
            bias_limits,
            region,
            rotation,
            batch,
            parents,
            fitness,
            slots,
            norms,
            totals,
            log[generation],
        )
        if count and fitness[0] < params.best_cost:
            params.best_cost = fitness[0]
            for weight in range(frame.shape[1]):
                frame[BEST, weight] = parents[1, slots[0], weight]
        if not count:  # no cost was finite, so widen the box
            params.parent_cost = np.inf
            for weight in range(params.weight_count):
                frame[STD, weight] = min(1.5 * frame[STD, weight], frame[MAX_STD, weight])
            continue
        if count < parent_count:
            _repeat_parents(count, parents, fitness, slots)
        for rank in range(parent_count):
            params.parent_cost += rank_weights[rank] * fitness[rank] / generations
        _adapt_box(params, frame, rank_weights, parents, slots, totals, batch[0])
        project_biases(frame[CENTER], frame, bias_limits)
        if rotation.size:
            _adapt_rotation(params, frame, rotation, parents[1], covariance, batch[0, 0])
