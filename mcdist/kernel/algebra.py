"""Linear algebra that is bitwise reproducible across processors, which BLAS is not."""

import operator

import numpy as np

from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.lanes import F64, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import define_intrinsic

VECTOR_PADDING = 16  # the length of each float32 vector and matrix row is a multiple of this


def sum_in_order(values: np.ndarray) -> np.ndarray:
    """Sum `values` over axis 0. Unlike `sum`, `cumsum` uses one order on every processor."""
    return np.cumsum(values, axis=0, dtype=float)[-1]


def average_in_order(values: np.ndarray) -> np.ndarray:
    return sum_in_order(values) / len(values)


def pad_size(size: int) -> int:
    return -(-size // VECTOR_PADDING) * VECTOR_PADDING


@define_intrinsic
def multiply_matrices(
    out: Lanes,
    left: Lanes,
    row_stride: Lanes,
    term_stride: Lanes,
    right: Lanes,
    row_count: Lanes,
    term_count: Lanes,
    size: Lanes,
    triangular_mask: Lanes,
) -> None:
    """Compute `out` = `left` @ `right`, where `right` has shape (`term_count`, `size`).

    `left` has strides `row_stride` and `term_stride`, and `row_count` is a multiple of 4.
    `triangular_mask` is -1 if `right` is upper triangular, and otherwise 0.
    """
    builder = out.builder
    zero = Memory.from_address(right).load(0, VECTOR_PADDING).coerce(0.0)
    for strip in emit_loop(builder, size // VECTOR_PADDING):
        offset = strip * VECTOR_PADDING
        skipped = size - VECTOR_PADDING - offset
        for tile in emit_loop(builder, row_count // 4):
            totals = [Variable(zero) for _ in range(4)]
            for term in emit_loop(builder, term_count - (skipped & triangular_mask)):
                vector = Memory.from_address(right).load(size * term + offset, VECTOR_PADDING)
                factors = Memory.from_address(left) + row_stride * tile * 4 + term_stride * term
                for row, total in enumerate(totals):
                    total.set(vector.fma(factors.load(row_stride * row), total.get()))
            for row, total in enumerate(totals):
                Memory.from_address(out).store(size * (tile * 4 + row) + offset, total.get())


@define_intrinsic
def transform_draw(out: Lanes, unit: Lanes, frame: Lanes, size: Lanes, norm: Lanes) -> None:
    """Compute `out` = clip(centre + scale * `unit`) and `norm` = sum(penalty * `out`²).

    `frame` has five rows of length `size`: centre, scale, low, high and penalty.
    """
    total = Variable(Memory.from_address(unit).load(0, VECTOR_PADDING).coerce(0.0))
    for strip in emit_loop(out.builder, size // VECTOR_PADDING):
        offset = strip * VECTOR_PADDING
        centre, scale, low, high, penalty = (
            Memory.from_address(frame).load(size * row + offset, VECTOR_PADDING) for row in range(5)
        )
        draw = Memory.from_address(unit).load(offset, VECTOR_PADDING)
        weight = draw.fma(scale, centre).clamp_min(low).clamp_max(high)
        Memory.from_address(out).store(offset, weight)
        total.set((weight * penalty).fma(weight, total.get()))
    Memory.from_address(norm, F64).store(0, total.get().reduce(operator.add).cast("fpext", F64))


@jit_inner
def factorize_cholesky(matrix: np.ndarray, size: int, min_pivot: float) -> None:
    """Overwrite `matrix` with the upper triangular U such that U'U = `matrix`.

    Only the leading `size` rows and columns are used. Pivots are clipped at `min_pivot`.
    """
    for pivot in range(size):
        row = matrix[pivot, pivot:size]
        root = np.sqrt(max(row[0], min_pivot))
        inverse_root = np.float32(1 / root if row[0] > min_pivot else 0.0)
        for column in range(len(row)):
            row[column] *= inverse_root
        row[0] = root
        for offset in range(1, len(row)):
            factor, source = row[offset], row[offset:]
            target = matrix[pivot + offset, pivot + offset : size]
            for column in range(len(target)):
                target[column] -= factor * source[column]
            matrix[pivot + offset, pivot] = 0.0


@jit_entry("void(f8[:, ::1], f8[:, ::1], f8[:, ::1])")
def _add_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for term in range(len(left)):
        for row in range(left.shape[1]):
            factor = left[term, row]
            for column in range(right.shape[1]):
                out[row, column] += factor * right[term, column]


def compute_cross_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left`.T @ `right` in float64."""
    out = np.zeros((left.shape[1], right.shape[1]))
    _add_products(np.array(left, float, order="C"), np.array(right, float, order="C"), out)
    return out


def solve_system(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return x such that `matrix` @ x = `right`, for a positive definite `matrix`."""
    size = len(matrix)
    system = np.hstack([matrix, right]).astype(float)
    for pivot in range(size):
        row = system[pivot, pivot:] / system[pivot, pivot]
        system[:, pivot:] -= system[:, pivot, None] * row
        system[pivot, pivot:] = row
    return system[:, size:]
